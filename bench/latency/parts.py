"""The parts that run on this machine. Each returns the rows of its table."""

import random
import signal
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress

from bench.latency import turns
from bench.latency.programs import SERVERS, table
from bench.latency.rig import GROUPS, Load, Rig, rig, send
from tests.support import kernel
from tests.support.waiting import until

Rows = Iterator[tuple[object, ...]]
HARMLESS = ("spin", "sha256sum", "gzip", "spin")
MIXED = ("sha256sum", "gzip", "stream", "stress-ng")
_ARMS_HEAD = (
    "Service",
    "Arm",
    "Mean, x alone",
    "p99, x alone",
    "p99, x `cpu.idle`",
    "Of the spare CPU",
    "Held",
)


def _arms(name: str, load: Load, jobs: tuple[str, ...], seconds: float, options: Namespace) -> Rows:
    with rig() as scene:
        scene.serve(SERVERS[name], load)
        managed = scene.managed(jobs)
        time.sleep(options.learn)
        found = turns.compare(scene, managed, jobs, options.rounds, seconds, turns.QUOTAS)
        cgroups = {hold["cgroup"] for hold in scene.holds()}
        held = [
            job
            for job, process in zip(jobs, managed, strict=True)
            if kernel.cgroup_of(process.pid) in cgroups
        ]
    quotas = [arm for arm in found if "quota" in arm]
    best = min(quotas, key=lambda arm: turns.ratio(found, arm, "alone", "p99").value)
    for arm in ("cpu.idle", best, "colod"):
        ratios = (
            turns.ratio(found, arm, *to) for to in (("alone", "mean"), ("alone", "p99"), ("cpu.idle", "p99"))
        )
        share = statistics.fmean(turn.share for turn in found[arm])
        yield name, arm, *ratios, f"{share:.0%}", (", ".join(held) or "none") * (arm == "colod")


def mixed(options: Namespace) -> Rows:
    yield _ARMS_HEAD
    for name in options.servers:
        yield from _arms(name, Load(), MIXED, 0.85, options)


def bursts(options: Namespace) -> Rows:
    yield _ARMS_HEAD
    yield from _arms("compute", Load(4500, 8, (0.1, 0.3)), HARMLESS, 1.85, options)


def harmless(options: Namespace) -> Rows:
    yield "Minutes", "Of the spare CPU", "Pairs of turns", "Jobs held"
    with rig() as scene:
        scene.serve(SERVERS["table"], Load())
        scene.managed(HARMLESS)
        span = scene.measure(options.minutes * 60)
        pairs, holds = scene.colod.feature("latency")["trial_pairs"], scene.colod.events("latency.hold")
    yield options.minutes, f"{span.batch / span.spare:.1%}", pairs, len(holds)


def _time_to_hold(count: int, limit: float) -> tuple[float | None, int]:
    """Also the number of harmless jobs that were held."""
    with rig() as scene:
        scene.serve(SERVERS["table"], Load())
        scene.managed([HARMLESS[n % len(HARMLESS)] for n in range(count - 1)])
        time.sleep(5)
        began, took, cgroup = time.monotonic(), None, kernel.cgroup_of(scene.managed(["stream"])[0].pid)
        with suppress(AssertionError):
            until(lambda: any(hold["cgroup"] == cgroup for hold in scene.holds()), limit, every=0.25)
            took = time.monotonic() - began
        return took, sum(hold["cgroup"] != cgroup for hold in scene.holds())


def blame(options: Namespace) -> Rows:
    yield "Jobs", "Seconds to the hold, in each run", "Harmless jobs held"
    for count, limit in ((4, 30), (32, 45)):
        times, wrong = zip(*(_time_to_hold(count, limit) for _ in range(options.runs)), strict=True)
        yield count, ", ".join(f"{took:.1f}" if took else f"none in {limit}" for took in times), sum(wrong)


def _paired(scene: Rig, jobs: list[str], pairs: int) -> tuple[float, float]:
    """The client's mean with no batch work, and what batch work adds to it."""
    copies, spans = scene.unmanaged(jobs), []
    time.sleep(0.5)
    for number in range(pairs):
        both = {}
        for sign in random.Random(number).sample([signal.SIGSTOP, signal.SIGCONT], 2):
            send(copies, sign)
            time.sleep(0.02)
            both[sign] = scene.measure(0.05)
        spans += [both[signal.SIGSTOP], both[signal.SIGCONT]]
    scene.colod.end(*copies)
    means = [statistics.fmean(each) for each in scene.latencies(spans)]
    return statistics.fmean(means[::2]), statistics.fmean(means[1::2]) - statistics.fmean(means[::2])


def accuracy(options: Namespace) -> Rows:
    """The budget is so wide that nothing is held. The client measures just before colod does, and just after."""
    yield "Response time, us", "Added, by the client", "By colod", "Inside", "Range, of the response time"
    jobs = ["stream", "spin"]
    for _ in range(options.runs):
        with rig(GROUPS.replace('"LS"', '"LS"\nlatency_target = "1s"')) as scene:
            scene.serve(SERVERS["table"], Load(0, 1))
            before = _paired(scene, jobs, 25)
            managed = scene.managed(jobs)
            time.sleep(options.learn)
            low, high = scene.colod.group("web")["slowdown_us_range"]
            scene.colod.end(*managed)
            alone, added = map(statistics.fmean, zip(before, _paired(scene, jobs, 25), strict=True))
        inside, width = "yes" if low <= added <= high else "no", (high - low) / (alone + added)
        yield f"{alone + added:.0f}", f"{added:.0f}", f"{low:.0f} to {high:.0f}", inside, f"{width:.0%}"


def cost(options: Namespace) -> Rows:
    """A server that does no work, and a closed loop on one CPU, so that a request is little but the kernel's."""
    yield "A request, us", "Added by timing it, us"
    with rig("[probes]\nenabled = false\n" + GROUPS) as scene:
        scene.serve(table("compute", 0), Load(0, 1), pinned=True)
        spans = {}
        for number in range(3 * options.rounds):
            for enabled in random.Random(number).sample(["false", "true"], 2):
                scene.colod.reload(f"[probes]\nenabled = false\n[latency]\nenabled = {enabled}\n{GROUPS}")
                time.sleep(0.1)
                spans[number, enabled] = scene.measure(0.05)
        took = [statistics.median(each) for each in scene.latencies([spans[key] for key in sorted(spans)])]
    yield (
        f"{statistics.median(took[::2]):.1f}",
        turns.median([b - a for a, b in zip(took[::2], took[1::2], strict=True)]),
    )
