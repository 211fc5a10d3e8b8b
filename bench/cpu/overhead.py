"""What the probes add to each wake-up and switch: two watched processes pass a byte back and forth."""

import multiprocessing
import os
import select
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from multiprocessing.connection import Connection
from pathlib import Path

from bench.cpu.static import cgroup, hierarchies
from colod.core.readings.probes import Watch
from colod.host.probes.monitor import Monitor

ROUND_TRIPS = 10_000


def _ping_pong(cgroups: list[Path], result: Connection) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    (ping_out, ping_in), (pong_out, pong_in) = os.pipe(), os.pipe()
    echo = os.fork() == 0
    (cgroups[echo] / "cgroup.procs").write_text("0")
    if echo:
        for _ in range(ROUND_TRIPS + 1):
            os.write(pong_in, os.read(ping_out, 1))
        os._exit(0)
    os.write(ping_in, b".")
    os.read(pong_out, 1)
    began = time.perf_counter_ns()
    for _ in range(ROUND_TRIPS):
        os.write(ping_in, b".")
        os.read(pong_out, 1)
    result.send((time.perf_counter_ns() - began) / (2 * ROUND_TRIPS))
    os.wait()


def _switch_ns(cgroups: list[Path]) -> float:
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe()
    process = fork.Process(target=_ping_pong, args=(cgroups, theirs))
    process.start()
    theirs.close()
    process.join()
    return float(ours.recv())


@contextmanager
def _probed(cgroups: list[Path]) -> Iterator[None]:
    with closing(Monitor("libbpf", by_cpu_cgroup=hierarchies()[1] is None)) as monitor:
        monitor.watch([Watch(path.name, 1000, (str(path),)) for path in cgroups], time.monotonic())
        while monitor.loading:
            select.select([monitor], [], [])
            monitor.alarms()
        if monitor.backend != "libbpf":
            raise SystemExit(f"the probes did not load: {monitor.failures}")
        yield
        monitor.read([path.name for path in cgroups], time.monotonic())
        seen = sum(sum(r.waits.total().counts) for (r,) in monitor.recent.values() if r.waits)
        if seen < 2 * ROUND_TRIPS:
            raise SystemExit(f"the probes saw only {seen} of {2 * ROUND_TRIPS} waits")


def measure(rounds: int) -> dict[str, list[float]]:
    """Nanoseconds for one wake-up and switch. Each switch changes group, which is the dearer kind."""
    times: dict[str, list[float]] = {"bare": [], "probed": []}
    with cgroup("ping") as ping, cgroup("pong") as pong:
        cgroups = [ping.paths[-1], pong.paths[-1]]
        for _ in range(rounds):
            for name, took in times.items():
                with _probed(cgroups) if name == "probed" else nullcontext():
                    took.append(_switch_ns(cgroups))
    return times
