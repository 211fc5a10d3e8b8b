"""Runs in a guest: what the other loops, the systemd driver and the bcc back end add."""

import subprocess
import sys
import time
from contextlib import closing

from bench.cost import meter
from bench.cost.scene import Scene
from bench.results import emit
from tests.lab.guests import current
from tests.support.colod import Colod
from tests.support.feedback_cases import following_probes
from tests.support.waiting import until

SCENE = Scene(20, 100, busy=False)
SETTLE_SECONDS = 12  # by then the loops have found that nothing moves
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


def _measure(colod: Colod, reference: Colod, seconds: float) -> tuple[float, float]:
    """colod's CPU time and PID 1's, as multiples of the reference's. Emulation runs at no steady speed."""
    time.sleep(SETTLE_SECONDS)
    pids = colod.process.pid, 1, reference.process.pid
    before = list(map(meter.own_seconds, pids))
    time.sleep(seconds)
    used, init, base = (meter.own_seconds(pid) - then for pid, then in zip(pids, before, strict=True))
    return used / base, init / base


def _await_loop(colod: Colod, name: str) -> None:
    def works() -> bool:
        status = colod.feature(name)
        assert status["state"] == "active" and (name != "net" or LINK in str(status)), status
        return True

    until(works, timeout=60, every=1)


def _load_bcc(colod: Colod) -> None:
    colod.reload(_config(colod, backend="bcc"))
    while (probes := colod.feature("probes"))["loading"] or probes["backend"] == "libbpf":
        time.sleep(4)
    if probes["backend"] != "bcc":
        raise SystemExit(f"bcc did not load: {probes['reason']}")


def main(seconds: float) -> None:
    if current() is None:
        sys.exit("This part changes the whole host, so it runs only in a guest.")
    subprocess.run(f"ip link add {LINK} up type veth && ip link set veth0 up", shell=True, check=True)
    with (
        closing(Colod('driver = "systemd"\n')) as colod,
        closing(Colod('driver = "cgroupfs"\n')) as reference,
    ):

        def row(name: str) -> None:
            used, init = _measure(colod, reference, seconds)
            emit(arm=name, times_the_cpu_loop=used, pid_1=init, megabytes=meter.megabytes(colod.process.pid))

        _fill(colod)
        _fill(reference)
        for name, loops in ARMS.items():
            colod.reload(_config(colod, loops))
            for loop in loops:
                _await_loop(colod, loop)
            row(name)
        _load_bcc(colod)
        row("CPU loop and probes, through bcc")


if __name__ == "__main__":
    main(float(sys.argv[1]))
