"""The benchmark's parts. Each returns the rows of its table."""

import json
import random
import signal
import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.latency import guest, turns
from bench.latency.programs import SERVERS, table
from bench.latency.rig import GROUPS, Load, Process, Rig, Span, rig, send
from tests.lab.command import run
from tests.support import kernel
from tests.support.waiting import until

Rows = Iterator[tuple[object, ...]]
HARMLESS = ("spin", "sha256sum", "gzip", "spin")
MIXED = ("sha256sum", "gzip", "stream", "stress-ng")
MIXED_SCENE, BURSTS_SCENE = (Load(), MIXED, 0.85), (Load(4500, 8, (0.1, 0.3)), HARMLESS, 1.85)
DISKS = {"fast": "100 us a request", "slow": "500 requests a second"}
_ARMS_HEAD = (
    "Service",
    "Arm",
    "Mean, x alone",
    "p99, x alone",
    "p99, x `cpu.idle`",
    "Of the spare CPU",
    "Held",
)


def compare_arms(
    name: str, load: Load, jobs: tuple[str, ...], seconds: float, options: Namespace
) -> tuple[dict[str, list[turns.Turn]], list[str]]:
    """Each arm's turns, and the jobs that colod held."""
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
    return found, held


def _arms(name: str, *scene: Any) -> Rows:
    found, held = compare_arms(name, *scene)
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
        yield from _arms(name, *MIXED_SCENE, options)


def bursts(options: Namespace) -> Rows:
    yield _ARMS_HEAD
    yield from _arms("compute", *BURSTS_SCENE, options)


def beside_harmless(minutes: float) -> tuple[float, int, int]:
    """Batch work's share of the spare CPU, the pairs of turns that colod tried, and its holds."""
    with rig() as scene:
        scene.serve(SERVERS["table"], Load())
        scene.managed(HARMLESS)
        span = scene.measure(minutes * 60)
        pairs, holds = scene.colod.feature("latency")["trial_pairs"], scene.colod.events("latency.hold")
    return span.batch / span.spare, pairs, len(holds)


def harmless(options: Namespace) -> Rows:
    yield "Minutes", "Of the spare CPU", "Pairs of turns", "Jobs held"
    share, *counts = beside_harmless(options.minutes)
    yield options.minutes, f"{share:.1%}", *counts


def time_to_hold(others: Sequence[str], limit: float) -> tuple[float | None, float, int]:
    """Also how many times slower the client finds the service with that job than without, and the wrong holds."""
    with rig() as scene:
        scene.serve(SERVERS["table"], Load())
        cgroups = {kernel.cgroup_of(each.pid) for each in scene.managed(others)}
        time.sleep(6)
        began, took, harmful = time.monotonic(), None, scene.managed(["stream"])
        cgroup = kernel.cgroup_of(harmful[0].pid)
        with suppress(AssertionError):
            until(lambda: any(hold["cgroup"] == cgroup for hold in scene.holds()), limit, every=0.5)
            took = time.monotonic() - began
        wrong = sum(hold["cgroup"] in cgroups for hold in scene.holds())
        scene.colod.post("pause")
        means = list(map(statistics.fmean, scene.latencies(_paired(scene, harmful, 8))))
    return took, sum(means[::2]) / sum(means[1::2]), wrong


def blame(options: Namespace) -> Rows:
    yield "Other jobs", "The job's harm, x the mean", "Seconds to the hold, in each run", "Harmless jobs held"
    for words, others in (
        ("3 greedy", HARMLESS[:3]),
        ("3 light", ("light",) * 3),
        ("31 light", ("light",) * 31),
    ):
        times, harms, wrong = zip(*(time_to_hold(others, 40) for _ in range(options.runs)), strict=True)
        seconds = ", ".join(f"{took:.1f}" if took else "none in 40" for took in times)
        yield words, f"{min(harms):.1f} to {max(harms):.1f}", seconds, sum(wrong)


def _paired(scene: Rig, copies: Sequence[Process], pairs: int) -> list[Span]:
    """Of each pair, first the turn with batch work. A cache takes longer to empty than to fill."""
    spans = []
    for _ in range(pairs):
        for sign, settles in ((signal.SIGCONT, 0.25), (signal.SIGSTOP, 0.08)):
            send(copies, sign)
            time.sleep(settles)
            spans.append(scene.measure(0.08))
    return spans


def accuracy(options: Namespace) -> Rows:
    """The budget is so wide that nothing is held. colod and the client take turns to measure, since the harm drifts."""
    yield "Response time, us", "Added, by the client", "By colod", "Inside", "Range, of the response time"
    jobs = ["stream", "stress-ng"]
    for _ in range(options.runs):
        with rig(GROUPS.replace('"LS"', '"LS"\nlatency_target = "1s"')) as scene:
            scene.serve(SERVERS["table"], Load(0, 1, (0.001, 0)))
            send(copies := scene.unmanaged(jobs), signal.SIGSTOP)
            managed, spans = scene.managed(jobs), []
            for _ in range(5):
                time.sleep(5)
                with scene.daemon_stopped():
                    send(managed, signal.SIGSTOP)
                    spans += _paired(scene, copies, 10)
                    send(managed, signal.SIGCONT)
            low, high = scene.colod.group("web")["slowdown_us_range"]
            means = [statistics.fmean(each) for each in scene.latencies(spans)]
        took = statistics.fmean(means[::2])
        added = took - statistics.fmean(means[1::2])
        inside = "yes" if low <= added <= high else "no"
        yield f"{took:.0f}", f"{added:.0f}", f"{low:.0f} to {high:.0f}", inside, f"{(high - low) / took:.0%}"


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


def on_disk(kind: str, options: Namespace) -> dict[str, Any]:
    command = ["python", "-m", "bench.latency.guest", kind, str(options.learn), str(options.rounds // 3)]
    with tempfile.TemporaryDirectory() as folder:
        if run("v2", command, fetch={str(guest.OUTPUT): folder}, timeout=1800):
            raise SystemExit(f"the {kind} disk's run failed")
        return json.loads(Path(folder, "result.json").read_text())


def disks(options: Namespace) -> Rows:
    yield "Disk", "Arm", "Mean, x alone", "p99, x alone", "Of the spare requests", "Held"
    for kind, words in DISKS.items():
        found = on_disk(kind, options)
        alone, means = statistics.median(found["tails"]["alone"]), found["means"]
        for arm in ("cpu.idle", "colod", "limits only"):
            tail = turns.median([each / alone for each in found["tails"][arm]])
            work = (
                (f"{found['share']:.0%}", "; ".join(found["holds"]) or "none") if arm == "colod" else ("", "")
            )
            yield words, arm, f"{means[arm] / means['alone']:.2f}", tail, *work
