"""Runs in a guest: what the other loops, the systemd driver and the bcc back end add."""

import subprocess
import sys
import time
from contextlib import closing

from bench.cost import meter
from bench.cost.scene import Scene
from tests.lab.guests import current
from tests.support.colod import Colod
from tests.support.feedback_cases import following_probes
from tests.support.waiting import until

SCENE = Scene(20, 100, busy=False)
SETTLE_SECONDS = 3
LINK = "cost0"
LOOPS = ("memory", "evict", "io", "net")
ARMS = {
    "CPU loop and probes": (),
    "with memory": ("memory",),
    "with memory and eviction": ("memory", "evict"),
    "with disk": ("io",),
    "with network": ("net",),
    "with all four": LOOPS,
}


def _config(colod: Colod, loops: tuple[str, ...] = (), backend: str = "libbpf") -> str:
    more = {"net": f'interfaces = [{{ name = "{LINK}", egress = "1Gbit", ingress = "1Gbit" }}]\n'}
    tables = (f"[{name}]\nenabled = {str(name in loops).lower()}\n{more.get(name, '')}" for name in LOOPS)
    return f'{"".join(tables)}[probes]\nbackend = "{backend}"\n{SCENE.config(colod)}'


def _fill(colod: Colod) -> None:
    colod.start(_config(colod))
    SCENE.fill(colod)
    following_probes(colod)


def _measure(name: str, colod: Colod, seconds: float, base: float | None) -> float:
    time.sleep(SETTLE_SECONDS)
    pid, init = colod.process.pid, meter.own_seconds(1)
    used = meter.percent(pid, seconds)
    init = 100 * (meter.own_seconds(1) - init) / seconds
    base = base or used
    print(f"| {name} | {used / base:.2f} | {init / base:.3f} | {meter.megabytes(pid):.1f} |", flush=True)
    return used


def _await_loop(colod: Colod, name: str) -> None:
    def works() -> bool:
        status = colod.feature(name)
        assert status["state"] == "active" and (name != "net" or LINK in str(status)), status
        return True

    until(works, timeout=60, every=1)


def loops(seconds: float) -> None:
    subprocess.run(f"ip link add {LINK} up type veth && ip link set veth0 up", shell=True, check=True)
    base = None
    with closing(Colod('driver = "systemd"\n')) as colod:
        _fill(colod)
        for name, some in ARMS.items():
            colod.reload(_config(colod, some))
            for loop in some:
                _await_loop(colod, loop)
            used = _measure(name, colod, seconds, base)
            base = base or used
    with closing(Colod('driver = "cgroupfs"\n')) as colod:
        _fill(colod)
        _measure("CPU loop and probes, cgroupfs driver", colod, seconds, base)


def bcc(seconds: float) -> None:
    with closing(Colod('driver = "cgroupfs"\n')) as colod:
        _fill(colod)
        base, pid = _measure("libbpf", colod, seconds, None), colod.process.pid
        helpers, peak = meter.cpu_seconds(pid) - meter.own_seconds(pid), 0.0
        colod.reload(_config(colod, backend="bcc"))
        while (probes := colod.feature("probes"))["loading"] or probes["backend"] == "libbpf":
            peak = max(peak, meter.megabytes(pid))
            time.sleep(1)
        if probes["backend"] != "bcc":
            raise SystemExit(f"bcc did not load: {probes['reason']}")
        helpers = meter.cpu_seconds(pid) - meter.own_seconds(pid) - helpers
        _measure("bcc", colod, seconds, base)
        print(f"Compiling took {helpers:.0f} s of emulated CPU, and {peak:.0f} MB with the daemon.")


if __name__ == "__main__":
    if current() is None:
        sys.exit("This part changes the whole host, so it runs only in a guest.")
    print("| Setup | colod's CPU | PID 1's CPU | Resident, MB |\n|---|---|---|---|")
    {"loops": loops, "bcc": bcc}[sys.argv[1]](float(sys.argv[2]))
