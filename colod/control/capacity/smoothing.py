"""Makes capacity shrink at once and grow after calm, by holding on to peaks of use."""

from typing import NamedTuple

# The kernel reports idle time in steps of 10 ms, so a single tick is too coarse.
_MEAN_SECONDS = 0.95


class Span(NamedTuple):
    """Cores in use, over the `seconds` that ended at `time`."""

    time: float
    seconds: float
    be: float
    busy: float
    exclusive: float = 0.0  # by LSE groups


Peak = tuple[tuple[float, float], ...]  # times and values, the highest first


def slid(spans: tuple[Span, ...], newest: Span) -> tuple[Span, ...]:
    """Those of the last second."""
    return (*(span for span in spans if span.time > newest.time - _MEAN_SECONDS), newest)


def mean(spans: tuple[Span, ...]) -> Span:
    seconds = sum(span.seconds for span in spans)
    be, busy, exclusive = (sum(span[field] * span.seconds for span in spans) / seconds for field in (2, 3, 4))
    return Span(spans[-1].time, seconds, be, busy, exclusive)


def with_value(peak: Peak, now: float, value: float, window: float) -> Peak:
    """Keeps what can still become the highest value of a sliding window."""
    return (*(old for old in peak if old[1] > value and old[0] >= now - window), (now, value))
