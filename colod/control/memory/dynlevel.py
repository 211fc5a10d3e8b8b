"""Graded levels: a ceiling, then BE's cache, then a hard limit.

Every level acts on BE's cgroups alone, so none touches the services' cache.
"""

from colod.config.memory import Memory
from colod.control.memory.ceiling import BAND_PERCENT, Level, MemoryCeiling, Strain, bounded, room
from colod.core.readings.memory import MemoryUse

# A level is left only with this much more headroom than it takes to enter it.
_HYSTERESIS_PERCENT = 3.0


def step(state: MemoryCeiling | None, config: Memory, sample: MemoryUse, strain: Strain) -> MemoryCeiling:
    now, band = sample.time, sample.share(BAND_PERCENT)
    state = state or MemoryCeiling(now, None, "")
    level, troubled_at = state.level, state.troubled_at
    if (called_for := _level(config, sample, 0.0)) > level:
        level, troubled_at = called_for, now
    elif _level(config, sample, _HYSTERESIS_PERCENT) >= level:
        troubled_at = now
    elif now - troubled_at >= config.calm:
        level, troubled_at = Level(level - 1), now
    cause = f"service {sample.harm.group} is short of memory" if sample.harm else "headroom is low"
    if level is Level.NONE:
        return MemoryCeiling(now, None, "there is plenty of headroom", troubled_at)
    wanted = room(config, sample)
    if level >= Level.RECLAIM and not strain.refaulting(config, now) and not _eased(config, sample, strain):
        wanted = min(wanted, sample.be_fixed + band)
    limit = bounded(config, sample, wanted, state.limit)
    if state.limit is not None and abs(limit - state.limit) < band:
        limit = state.limit
    # The hard limit starts above what BE holds, so it ends only a job that goes on growing.
    hard = (state.hard or max(limit, sample.be_fixed) + 2 * band) if level is Level.HARD else None
    return MemoryCeiling(now, limit, f"level {level.name.lower()}: {cause}", troubled_at, level, hard)


def _eased(config: Memory, sample: MemoryUse, strain: Strain) -> bool:
    return sample.harm is None and strain.needs_room(config, sample.time)


def _level(config: Memory, sample: MemoryUse, margin: float) -> Level:
    marks = (config.soft_percent, config.reclaim_percent, config.hard_percent)
    level = Level(sum(sample.headroom < sample.share(mark + margin) for mark in marks))
    if sample.available >= sample.share(config.hard_percent + margin):
        level = min(level, Level.RECLAIM)  # what is missing is held as cache, and no job need die for that
    return max(level, Level.RECLAIM) if sample.harm else level
