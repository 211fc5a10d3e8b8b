"""Runs one day on a stage: starts the service and its users, keeps every slot busy, and takes notes."""

import array
import itertools
import math
import os
import socket
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from signal import SIGKILL
from typing import Any, Protocol

import psutil

from bench.day import shape
from bench.day.shape import SERVICE_PORT, SINK_PORT, WARM_UP, Host
from tests.support.network import HOST, PEER, Network
from tests.support.waiting import until

PROGRAMS = Path(__file__).resolve().parents[2] / "build/lab"
_BUCKET_SECONDS = 0.001


class Stage(Protocol):
    """One arm on one kind of host."""

    folder: Path
    drive: str
    slots: dict[str, int]

    def start_service(self, command: list[str]) -> None: ...

    def add_slots(self, commands: dict[str, list[str]]) -> None: ...

    def start_slots(self, names: list[str]) -> None: ...

    def is_busy(self, name: str) -> bool: ...

    def elsewhere(self, command: list[str]) -> list[str]:
        """For what stands in for other machines: the command, made to run in a top-level cgroup of its own."""

    def notes(self) -> dict[str, Any]:
        """What else is worth keeping when the day is over."""


def connect(stack: ExitStack, host: Host) -> Network:
    network = Network()
    stack.callback(network.close)
    return network.connect_through(host.link, _BUCKET_SECONDS)


def run(stage: Stage, network: Network, host: Host, seconds: int, seed: int) -> dict[str, Any]:
    log, schedule, answers = (stage.folder / name for name in ("jobs.log", "schedule", "answers"))
    log.touch()
    due = list(shape.arrivals(host, seconds, seed))
    schedule.write_bytes(array.array("d", itertools.chain.from_iterable(due)))
    slots = {
        f"{kind}{number}": [f"{PROGRAMS}/jobs", str(log), kind, *map(str, _sizes(stage, host)[kind])]
        for kind, count in stage.slots.items()
        for number in range(count)
    }
    stage.add_slots(slots)
    _start_redis(stage, network, host)
    with ExitStack() as stack:

        def on_peer(*command: object) -> subprocess.Popen[bytes]:
            words = stage.elsewhere([*network.peer.enter, *map(str, command)])
            process = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, process_group=0))
            stack.callback(_end, process)
            return process

        on_peer(PROGRAMS / "jobs", log, "sink", SINK_PORT)
        until(lambda: network.peer.output("ss", "-Hltn", "sport", str(SINK_PORT)))
        kinds = [(_resp("EVAL", script, "0"), size) for script, size in shape.requests(host)]
        client = on_peer(PROGRAMS / "client", HOST, SERVICE_PORT, schedule, answers, *sum(kinds, ()))
        # Memory jobs are long, so their slots open one after another.
        late = [name for name in slots if name.startswith("memory")]
        opening = {name: n * shape.TABLE_SECONDS / len(late) for n, name in enumerate(late)}
        stage.start_slots([name for name in slots if name not in opening])
        midnight = time.monotonic() + WARM_UP + 0.5
        os.write(client.stdin.fileno(), f"{midnight}\n".encode())
        watched = _watch(stage, list(slots), opening, midnight, seconds)
        if client.wait(30):
            raise SystemExit("the service's client failed")
    done: dict[str, list[float]] = {kind: [] for kind in host.slots}
    for kind, moment in map(str.split, log.read_text().splitlines()):
        if 0 <= (at := round(float(moment) - midnight, 2)) < seconds:
            done[kind].append(at)
    waits = zip(due, array.array("d", answers.read_bytes()), strict=True)
    return {
        "due": [round(at, 4) for at, _ in due if at >= 0],
        "took_ms": [
            round((end - at) * 1000, 3) if end < math.inf else None for (at, _), end in waits if at >= 0
        ],
        "done": done,
        **watched,
        **stage.notes(),
    }


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, SIGKILL)


def _sizes(stage: Stage, host: Host) -> dict[str, tuple[object, ...]]:
    return {
        "cpu": (host.hash_rounds,),
        "memory": (host.table_mib, shape.TABLE_SECONDS),
        "disk": (stage.drive, host.scan_reads),
        "net": (PEER, SINK_PORT, host.upload_bytes),
    }


def _resp(*words: str) -> str:
    return f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)


def _start_redis(stage: Stage, network: Network, host: Host) -> None:
    settings = [f"bind {HOST}", "protected-mode no", 'save ""', "loglevel warning", 'logfile "/dev/null"']
    settings += [
        f'dir "{stage.folder}/data"',
        "appendfsync always",
        f"appendonly {'yes' if host.writes else 'no'}",
    ]
    (stage.folder / "data").mkdir(exist_ok=True)
    (stage.folder / "redis.conf").write_text("\n".join(settings))
    stage.start_service(["/usr/bin/redis-server", str(stage.folder / "redis.conf")])

    def store_page() -> bool:
        with suppress(ConnectionError), network.peer.socket() as connection:
            connection.connect((HOST, SERVICE_PORT))
            connection.sendall(_resp("SET", "page", "x" * host.reply_bytes).encode())
            return connection.recv(5, socket.MSG_WAITALL) == b"+OK\r\n"
        return False

    until(store_page)


def _watch(
    stage: Stage, slots: list[str], resting: dict[str, float], midnight: float, seconds: int
) -> dict[str, Any]:
    """Once a second: reads the host's use, counts lost jobs, and opens slots that have rested."""
    busy, memory, lost, before = [], [], Counter[str](), None
    seen: set[str] = set()  # a unit takes a moment to start, which is not a loss
    for second in range(seconds + 1):
        time.sleep(max(0.0, midnight + second - time.monotonic()))
        times, moment = psutil.cpu_times(), time.monotonic()
        if before:
            busy.append(
                round(1 - (times.idle + times.iowait - before[1]) / (moment - before[0]) / os.cpu_count(), 3)
            )
            memory.append(psutil.virtual_memory().percent)
        before = moment, times.idle + times.iowait
        for name in slots:
            if name not in resting and stage.is_busy(name):
                seen.add(name)
            elif name in seen:
                seen.remove(name)
                lost[name.rstrip("0123456789")] += 1
                resting[name] = second + shape.RETRY_SECONDS
        if rested := [name for name, at in resting.items() if at <= second < seconds]:
            stage.start_slots(rested)
            resting = {name: at for name, at in resting.items() if name not in rested}
    return {"cpu_busy": busy, "memory_percent": memory, "lost": dict(lost)}
