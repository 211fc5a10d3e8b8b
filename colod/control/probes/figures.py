"""A group's recent readings, as the figures that status shows."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import msgspec

from colod.core.readings.probes import GroupReading, Histogram


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _sum(histograms: Sequence[Histogram]) -> Histogram:
    total: Histogram = reduce(operator.add, histograms)
    return total


def figures(recent: Sequence[GroupReading]) -> dict[str, Any]:
    """Histograms cover all of `recent`; the rest is from the newest. What is not known is None."""
    newest = recent[-1] if recent else GroupReading(0.0, 0.0)
    shown: dict[str, Any] = {
        "runq_p99_us": None,
        "runq_mean_us": _rounded(newest.mean_wait_us, 1),
        "runq_blame": None,
        "alloc_p99_us": None,
        "alloc_stalled": None,
        "pressure": {
            name: _rounded(part, 4) for name, part in msgspec.structs.asdict(newest.pressure).items()
        },
        "throttled": _rounded(newest.throttled, 4),
        "cpi": None,
        "cache_misses_per_second": None,
        "llc_misses_per_second": None,
    }
    if waits := [reading.waits for reading in recent if reading.waits]:
        parts = {
            "batch": _sum([some.by_batch for some in waits]),
            "itself": _sum([some.by_itself for some in waits]),
            "other": _sum([some.by_other for some in waits]),
        }
        total = _sum(list(parts.values()))
        shown["runq_p99_us"] = _rounded(total.percentile_us(99), 1)
        if total.seconds:
            shown["runq_blame"] = {
                name: round(part.seconds / total.seconds, 3) for name, part in parts.items()
            }
    if stalls := [(reading.stalls.latency, reading.seconds) for reading in recent if reading.stalls]:
        total = _sum([latency for latency, _ in stalls])
        shown["alloc_p99_us"] = _rounded(total.percentile_us(99), 1)
        shown["alloc_stalled"] = round(total.seconds / sum(seconds for _, seconds in stalls), 4)
    if counters := newest.counters:
        shown["cpi"] = _rounded(counters.cpi, 3)
        for name, count in (("cache_misses", counters.cache_misses), ("llc_misses", counters.llc_misses)):
            shown[f"{name}_per_second"] = None if count is None else round(count / counters.seconds)
    return shown
