"""Forecasts what all but BE will need, from decaying histograms of its peaks."""

import math
from typing import Annotated, NamedTuple

import msgspec

from colod.config.capacity import Capacity

FORMAT_VERSION = 1
# Part of the stored format: bucket n holds the peaks up to first x RATIO^n.
RATIO = 1.05
FIRST_CORES, FIRST_BYTES = 0.01, float(1 << 20)
# Running short of CPU slows a job, but running short of memory ends it.
CPU_QUANTILE, MEMORY_QUANTILE = 0.95, 0.98
_FORGOTTEN = 1e-6  # of the newest peak's weight

Histogram = dict[Annotated[int, msgspec.Meta(ge=0, le=1000)], Annotated[float, msgspec.Meta(gt=0, le=1e12)]]


class Peaks(msgspec.Struct, frozen=True):
    version: Annotated[int, msgspec.Meta(ge=1, le=FORMAT_VERSION)]
    seconds: Annotated[float, msgspec.Meta(ge=0)]  # of history
    cpu: Histogram
    memory: Histogram


class Forecast(NamedTuple):
    cpu: float
    memory: int


NOTHING = Peaks(FORMAT_VERSION, 0.0, {}, {})


def learn(peaks: Peaks, config: Capacity, seconds: float, cpu: float, memory: float) -> Peaks:
    """Adds the peaks of one period. Only observed time ages the others, so downtime forgets nothing."""
    kept = 0.5 ** (seconds / config.half_life)
    return Peaks(
        FORMAT_VERSION,
        peaks.seconds + seconds,
        _added(peaks.cpu, kept, cpu / FIRST_CORES, seconds),
        _added(peaks.memory, kept, memory / FIRST_BYTES, seconds),
    )


def _added(histogram: Histogram, kept: float, value: float, weight: float) -> Histogram:
    aged = {bucket: old * kept for bucket, old in histogram.items() if old * kept > weight * _FORGOTTEN}
    bucket = bucket_of(value)
    return aged | {bucket: aged.get(bucket, 0.0) + weight}


def bucket_of(value: float) -> int:
    return math.ceil(math.log(max(value, 1.0), RATIO))


def forecast(peaks: Peaks, config: Capacity) -> Forecast | None:
    """None while there is too little history."""
    if peaks.seconds < config.forecast_after or not (peaks.cpu and peaks.memory):
        return None
    margin = 1 + config.margin_percent / 100
    return Forecast(
        FIRST_CORES * quantile(peaks.cpu, CPU_QUANTILE) * margin,
        int(FIRST_BYTES * quantile(peaks.memory, MEMORY_QUANTILE) * margin),
    )


def quantile(histogram: Histogram, share: float) -> float:
    """The upper edge of its bucket."""
    left = share * sum(histogram.values())
    for bucket in sorted(histogram):
        if (left := left - histogram[bucket]) <= 0:
            break
    return RATIO**bucket
