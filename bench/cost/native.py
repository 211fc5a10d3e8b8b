"""The parts that run on this machine, where colod may manage only CPU, and a link in a network namespace of its own."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from bench.cost import meter
from bench.cost.scene import Scene
from bench.results import Result
from tests.support import soak
from tests.support.colod import CPU_ONLY, SLEEP, Colod
from tests.support.feedback_cases import following_probes
from tests.support.network import NetColod, Network
from tests.support.waiting import until

SETTLE_SECONDS = 12  # by then the loops have found that nothing moves
_CPU_AND_NET = CPU_ONLY.replace("[net]\nenabled = false\n", "")
_LINK = '[net]\ninterfaces = [{ name = "eth0", egress = "1Gbit", ingress = "1Gbit" }]\n'
STORM_RATE = 1000
SOAK_ROWS = 8
ROUND_SECONDS = 0.5


class _Namespaced(NetColod):
    def command(self, *flags: str) -> list[str]:
        launcher = [sys.executable, "-m", "bench.cost.in_namespace", str(self.namespace.pid)]
        return [*launcher, "--config", str(self.config), *flags]


def _took(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def _require_libbpf(colod: Colod) -> None:
    following_probes(colod)
    if (probes := colod.feature("probes"))["backend"] != "libbpf":
        raise SystemExit(f"the libbpf probes did not load: {probes['reason']}")


def steady(scene: Scene, seconds: int) -> Result:
    with (
        closing(Network().connect()) as network,
        closing(_Namespaced(network.host, forced=_CPU_AND_NET)) as colod,
    ):
        start = _took(lambda: colod.start(_LINK + scene.config(colod)))
        pid = colod.process.pid
        scene.fill(colod)
        _require_libbpf(colod)
        until(colod.side)
        if problems := colod.status()["problems"]:
            raise SystemExit(f"colod has problems: {problems}")
        time.sleep(SETTLE_SECONDS)
        before = colod.feature("cpu")["alarm_cuts"]
        used = meter.percent(pid, seconds)
        peak, cuts = meter.megabytes(pid, "VmHWM"), colod.feature("cpu")["alarm_cuts"] - before
        resident = meter.megabytes(pid)
        runs = [_took(lambda: colod.ctl("run", "--group", "g0", "--", "true", check=True)) for _ in range(5)]
        return {
            "groups": scene.groups,
            "processes": scene.processes,
            "percent of a core": used,
            "cuts": cuts,
            "MB": resident,
            "peak MB": peak,
            "kernel maps MB": meter.map_megabytes(pid),
            "first start s": start,
            "colodctl run ms": statistics.median(runs) * 1e3,
        }


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def churn(seconds: int) -> None:
    """First the storm alone, for its cost. Then the storm and the churn together, with a row now and then."""
    with closing(Colod(forced=CPU_ONLY)) as colod:
        work = soak.Churn(colod)
        pid = colod.start(work.lasting).process.pid
        colod.run("web", SLEEP)
        _require_libbpf(colod)
        each = seconds / SOAK_ROWS
        storm = work.storm(each, STORM_RATE, subprocess.DEVNULL)
        began, used = time.monotonic(), meter.percent(pid, each)
        storm.wait()
        rate = each * STORM_RATE / (time.monotonic() - began)
        print(f"{rate:.0f} short processes a second, half of them claimed by a rule: {used:.1f}% of a core\n")

        work.storm(seconds + each, STORM_RATE, subprocess.DEVNULL)
        began = time.monotonic()
        for row in range(1, SOAK_ROWS + 1):
            while time.monotonic() < began + row * each:
                time.sleep(max(0.0, ROUND_SECONDS - _took(work.turn)))
            colod.get("history")
            state = colod.folder / "state"
            history = _bytes(state / "history")
            figures = {
                "seconds": round(time.monotonic() - began),
                "reloads": work.rounds,
                "MB": round(meter.megabytes(pid), 1),
                **soak.held(colod),
                "events, kB": (_bytes(state) - history) // 1000,
                "history, kB": history // 1000,
            }
            for cells in [figures, ["---"] * len(figures)] * (row == 1) + [figures.values()]:
                print("|", " | ".join(map(str, cells)), "|", flush=True)
