"""Follows one job's size, and guesses how much more it is about to take."""

import math
from typing import NamedTuple

# Of memory. A job that shrinks by less than this and grows again has not grown.
_CHURN = 0.01
# Growth counts in steps of the lesser of these: a share of memory, and of the job.
_STEP, _OWN_STEP, _LEAST_STEP = 0.0025, 0.02, 1 << 20
# A job has stopped growing after twice its longest pause so far, within these seconds.
_LEAST_PAUSE, _LONGEST_PAUSE = 0.6, 10.0
_RATE_HALF_LIFE = 2.0
# A job is expected to take at most this many times again what it holds beyond its known peak, or in all without one.
_MOST_GROWTH = 2.0


class Size(NamedTuple):
    bytes: int  # in memory and in swap, without cache
    mark: float  # from here on, more is growth
    grew_at: float = -math.inf
    pause: float = 0.0  # the longest between two steps
    rate: float = 0.0  # bytes a second
    growing_for: float = 0.0  # seconds, without those in which it was held

    def is_growing(self, now: float) -> bool:
        return now - self.grew_at <= min(max(2 * self.pause, _LEAST_PAUSE), _LONGEST_PAUSE)


def step_of(size: float, usable: int) -> float:
    return max(_LEAST_STEP, min(usable * _STEP, size * _OWN_STEP))


def follow(before: Size, size: int, usable: int, now: float, seconds: float, held: bool) -> Size:
    """`seconds` have passed since `before`. A job that is `held` goes on where it was."""
    if held:
        return before._replace(bytes=size, grew_at=now)
    if size < before.mark + step_of(size, usable):
        return before._replace(bytes=size, mark=min(before.mark, size + usable * _CHURN))
    if (pause := now - before.grew_at) > max(_LONGEST_PAUSE, seconds):
        return Size(size, size, now, 0.0, max(0, size - before.bytes) / seconds, min(seconds, _LEAST_PAUSE))
    rate = max((size - before.mark) / pause, before.rate * 0.5 ** (pause / _RATE_HALF_LIFE))
    return Size(size, size, now, max(before.pause, pause - seconds), rate, before.growing_for + pause)


def claim(size: Size, peak: int | None, seconds: float) -> float:
    """The rest of its `peak`, if that is known and still ahead; else what it would take in `seconds`."""
    unexpected = size.bytes - (peak or 0)
    return -unexpected if unexpected < 0 else min(unexpected * _MOST_GROWTH, size.rate * seconds)
