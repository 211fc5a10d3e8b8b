"""Compares the arms in short, shuffled turns. All processes live throughout, and those of other arms are stopped."""

import random
import signal
import statistics
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from bench.latency.rig import CPUS, Process, Rig, Span, send

SETTLE_SECONDS = 0.15
QUOTAS = (0.5, 0.85)  # of the CPUs


class Turn(NamedTuple):
    mean: float
    p99: float
    share: float  # of the spare CPU that batch work used


class Figure(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def median(values: Sequence[float]) -> Figure:
    """With its 95% interval, by the bootstrap."""
    dice = random.Random(0)
    drawn = sorted(statistics.median(dice.choices(values, k=len(values))) for _ in range(2000))
    return Figure(statistics.median(values), drawn[50], drawn[-51])


def p99(values: Sequence[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def compare(
    rig: Rig,
    managed: Sequence[Process],
    names: Sequence[str],
    rounds: int,
    seconds: float,
    quotas: Sequence[float],
) -> dict[str, list[Turn]]:
    """`managed` are the jobs under colod. The other arms get copies of them."""
    arms = {"alone": 0.0, "colod": 0.0, "cpu.idle": 0.0} | {
        f"cpu.idle, {share:.0%} quota": share for share in quotas
    }
    spans: dict[str, list[Span]] = {arm: [] for arm in arms}
    with rig.daemon_stopped():
        send(managed, signal.SIGSTOP)
        copies = rig.unmanaged(names)
        time.sleep(2)
        send(copies, signal.SIGSTOP)
        for number in range(rounds):
            for arm in random.Random(number).sample(list(arms), len(arms)):
                jobs = {"alone": [], "colod": managed}.get(arm, copies)
                rig.static.limit(arms[arm] * CPUS or None)
                send(jobs, signal.SIGCONT)
                with rig.daemon_running() if arm == "colod" else nullcontext():
                    time.sleep(SETTLE_SECONDS)
                    spans[arm].append(rig.measure(seconds))
                send(jobs, signal.SIGSTOP)
        send(managed, signal.SIGCONT)
    rig.colod.end(*copies)
    took = iter(rig.latencies([span for each in spans.values() for span in each]))
    return {
        arm: [Turn(statistics.fmean(t), p99(t), s.batch / s.spare) for s, t in zip(each, took, strict=False)]
        for arm, each in spans.items()
    }


def ratio(turns: dict[str, list[Turn]], arm: str, to: str, figure: str) -> Figure:
    """Each turn is compared with that of its own round."""
    return median(
        [getattr(a, figure) / getattr(b, figure) for a, b in zip(turns[arm], turns[to], strict=True)]
    )
