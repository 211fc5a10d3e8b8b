"""Boils a day's requests and jobs down to what is stored."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from bench.day.shape import RESOURCES

SLICES = 48
NEVER_MS = 60_000.0  # what a request counts as if it was not answered


def percentile(values: Iterable[float], percent: float) -> float:
    ordered = sorted(values)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)] if ordered else 0.0


def service(due: Sequence[float], answered: Sequence[float], seconds: int) -> dict[str, Any]:
    """Both are seconds from midnight, for each request."""
    slices: list[list[float]] = [[] for _ in range(SLICES)]
    for at, end in zip(due, answered, strict=True):
        if at >= 0:
            slices[int(at / seconds * SLICES)].append(min(NEVER_MS, round((end - at) * 1000, 3)))
    took = sorted(each for part in slices for each in part)
    answers = Counter(math.floor(end) for end in answered if end < seconds)
    return {
        "p50_ms": percentile(took, 50),
        "p99_ms": percentile(took, 99),
        "unanswered": took.count(NEVER_MS),
        "p99s_ms": [percentile(part, 99) for part in slices],
        "answers": [answers[second] for second in range(seconds)],
    }


def batch(lines: Sequence[Sequence[str]], midnight: float, seconds: int) -> dict[str, Any]:
    """For each kind of job: how many ended in each second, and the sum of their sizes."""
    done: dict[str, list[int]] = {}
    sizes: dict[str, float] = {}
    for kind, moment, size in lines:
        if kind in RESOURCES and 0 <= (at := float(moment) - midnight) < seconds:
            done.setdefault(kind, [0] * seconds)[int(at)] += 1
            sizes[kind] = sizes.get(kind, 0.0) + float(size)
    return {"done": done, "sizes": {kind: round(size, 2) for kind, size in sizes.items()}}


def lost_shifts(lines: Sequence[Sequence[str]], busy: Collection[str]) -> int:
    """How often a worker came and never left, but for those that are still `busy`."""
    came, left = (Counter(name for word, _, name in lines if word == which) for which in ("came", "left"))
    return sum(count - (name in busy) for name, count in (came - left).items())
