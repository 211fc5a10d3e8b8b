"""What both strategies know about BE's memory ceiling: its room, its floor, and what it does to BE."""

import math
from collections.abc import Mapping
from enum import IntEnum

import msgspec

from colod.config.memory import Memory
from colod.core.readings.memory import CgroupMemory, MemoryUse

# Smaller moves of the ceiling are noise. It is also the cache that a cut leaves BE for its programs.
BAND_PERCENT = 1.0
# The kernel lets a throttled job run for a moment now and then, which does not end its stall.
_GAP_SECONDS = 2.0
_EASE_SECONDS = 2.0
_OVER = 1.005  # less over `memory.high` costs a job no noticeable time
_SOME_STALL, _HEAVY_STALL = 0.01, 0.5


class Level(IntEnum):
    NONE = 0
    SOFT = 1
    RECLAIM = 2
    HARD = 3


class MemoryCeiling(msgspec.Struct, frozen=True):
    time: float
    limit: float | None  # None: only the backstop holds BE
    reason: str
    troubled_at: float = -math.inf  # when calm last ended
    level: Level = Level.NONE  # dynlevel's
    hard: float | None = None


class Strain(msgspec.Struct, frozen=True):
    """What the ceiling is doing to BE."""

    stalled_since: float | None = None
    stalled_at: float = -math.inf
    refaulted_at: float = -math.inf
    released_until: float = -math.inf
    held_at: float = -math.inf
    overrun: float = 0.0  # on v1, which cannot stall a job: the bytes by which BE has outgrown the ceiling

    def stalled_for(self, now: float) -> float:
        return 0.0 if self.stalled_since is None else now - self.stalled_since

    def needs_room(self, config: Memory, now: float) -> bool:
        """BE has stalled for long enough to get all the room that there is, without waiting for calm."""
        return self.stalled_for(now) >= min(_EASE_SECONDS, config.max_stall / 4)

    def refaulting(self, config: Memory, now: float) -> bool:
        """BE has lately read back what was taken from it, so taking more would only load the disk."""
        return now - self.refaulted_at <= max(config.calm, _GAP_SECONDS)


def room(config: Memory, sample: MemoryUse) -> float:
    """What BE can hold, cache included, with the reserve still available."""
    return sample.be_used + sample.headroom - sample.share(config.reserve_percent)


def bounded(config: Memory, sample: MemoryUse, wanted: float, before: float | None) -> float:
    """Stops a cut where reclaim has nothing more to take: below that, jobs stall and no page comes free.

    That point never raises the ceiling, or it would follow a leak upwards.
    """
    useful = sample.be_fixed - sample.swap_free + sample.share(BAND_PERCENT)
    return max(wanted, min(useful, math.inf if before is None else before), sample.share(config.min_percent))


def strain(
    before: Strain, config: Memory, sample: MemoryUse, highs: Mapping[str, float], holding: bool
) -> Strain:
    """`highs` holds the `memory.high` that has been in force, by path. If `holding`, a job is held for room."""
    now, band = sample.time, sample.share(BAND_PERCENT)
    refaulted_at = now if sample.be_refaults >= config.refault_mark(sample.usable) else before.refaulted_at
    stalled = any(_stalled(use, highs[path], band) for path, use in sample.be.items() if path in highs)
    if not (stalled or holding):
        since = before.stalled_since if now - before.stalled_at <= _GAP_SECONDS else None
        return Strain(since, before.stalled_at, refaulted_at, before.released_until, before.held_at)
    if (
        not holding
        and before.stalled_for(now) >= config.max_stall
        and now - before.held_at > config.max_stall
    ):
        return Strain(None, now, refaulted_at, now + config.max_stall)
    since = now if before.stalled_since is None else before.stalled_since
    return Strain(since, now, refaulted_at, before.released_until, now if holding else before.held_at)


def _stalled(use: CgroupMemory, high: float, band: float) -> bool:
    """A job that streams files sits at the ceiling too, but reclaim finds it pages and it goes on."""
    if use.fixed > high * _OVER and (use.stall is None or use.stall > _SOME_STALL):
        return True
    heavy = use.stall is not None and use.stall >= _HEAVY_STALL
    return heavy and use.used > high - band and (use.thrash > 0 or use.cache < band)
