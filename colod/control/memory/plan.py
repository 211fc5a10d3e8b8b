"""One step of the memory loop: from a sample to the limits that BE's cgroups should have."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from colod.config.memory import Memory, Strategy
from colod.control.memory import dynlevel, fssr
from colod.control.memory.ceiling import BAND_PERCENT, Level, MemoryCeiling, Strain, room, strain
from colod.core.readings.memory import MemoryUse

# The limit on all of BE stays this far above what BE cannot give back: while a job grows, and always on v1,
# whose only limit kills where `memory.high` would throttle.
_MARGIN_PERCENT = 5.0
# Cold cache is reclaimed while less than this many reserves are free, and this much of memory at a time.
_RECLAIM_BELOW_RESERVES = 1.5
_RECLAIM_PERCENT = 2.0


class MemoryPlan(msgspec.Struct, frozen=True):
    ceiling: MemoryCeiling | None = None
    strain: Strain = Strain()
    highs: dict[str, float] = {}  # `memory.high`, by path
    limits: dict[str, float] = {}  # the hard limit, by path
    lows: dict[str, float] = {}  # the services' `memory.low`, by path


class Circumstances(NamedTuple):
    v1: bool = False
    applied: bool = True  # if not, nothing that BE suffers is the plan's doing
    services: bool = True  # some are running
    holding: bool = False  # a job is held until there is room
    growing: bool = False  # a job is


def plan(before: MemoryPlan, config: Memory, sample: MemoryUse, given: Circumstances) -> MemoryPlan:
    now, band, v1 = sample.time, sample.share(BAND_PERCENT), given.v1
    strained = strain(before.strain, config, sample, before.highs if given.applied else {}, given.holding)
    lows = {} if v1 else _steadied(sample.lows, before.lows, band)
    if config.strategy is Strategy.NONE or not sample.be or now < strained.released_until:
        return MemoryPlan(strain=strained, lows=lows)
    step = fssr.step if config.strategy is Strategy.FSSR else dynlevel.step
    ceiling = step(before.ceiling, config, sample, strained)
    # All of BE together loses only cache. What a job cannot give back is a matter for its own allowance.
    least = sample.be_fixed + (sample.share(_MARGIN_PERCENT) if given.growing else band)
    highs = {} if ceiling.limit is None else divide(max(ceiling.limit, least), sample)
    limits = {} if ceiling.hard is None else divide(max(ceiling.hard, sample.be_fixed + band), sample)
    if v1 and ceiling.limit is not None:
        allowed = max(ceiling.limit, room(config, sample)) + sample.swap_free
        strained = msgspec.structs.replace(strained, overrun=max(0.0, sample.be_fixed - allowed))
    if v1 and not limits:
        limits = _v1_limits(config, sample, highs)
    highs = {} if v1 else _steadied(highs, before.highs, band)
    limits = _steadied(limits if given.services else {}, before.limits, band)
    return MemoryPlan(ceiling, strained, highs, limits, lows)


def _v1_limits(config: Memory, sample: MemoryUse, highs: dict[str, float]) -> dict[str, float]:
    """A job that outruns this limit is killed, so it is below the room only while there is cache to hold back."""
    least, spare = sample.share(_MARGIN_PERCENT), room(config, sample) - sample.be_fixed
    cache = sample.be_used - sample.be_fixed
    presses = cache > least / 2 and sample.be_used > sum(highs.values()) - least
    margin = max(least, spare / 2 if presses or sample.harm else spare)
    return {path: max(high, sample.be[path].fixed + margin) for path, high in highs.items()}


def divide(limit: float, sample: MemoryUse) -> dict[str, float]:
    """Units in place share no parent with the rest of BE, so each gets a part of the one ceiling.

    Each keeps what it cannot give back. Of the rest, half is shared equally and half by the cache in use.
    """
    spare, cache = limit - sample.be_fixed, sample.be_used - sample.be_fixed
    if spare < 0:
        return {path: limit * use.fixed / sample.be_fixed for path, use in sample.be.items()}
    equal = 1 / len(sample.be)
    return {
        path: use.fixed + spare * (equal + ((use.used - use.fixed) / cache if cache else equal)) / 2
        for path, use in sample.be.items()
    }


def _steadied(limits: Mapping[str, float], before: dict[str, float], band: float) -> dict[str, float]:
    """`before` itself, if nothing has moved far enough."""
    least = band / 2 / max(1, len(limits))
    after = {
        path: before[path] if path in before and abs(limit - before[path]) < least else limit
        for path, limit in limits.items()
    }
    return before if after == before else after


def cold_cache(planned: MemoryPlan, config: Memory, sample: MemoryUse) -> dict[str, int]:
    """How much to reclaim now from each of BE's cgroups, so that a growing service finds free pages."""
    if config.strategy is Strategy.NONE or planned.strain.refaulting(config, sample.time):
        return {}
    pressed = planned.ceiling is not None and planned.ceiling.level >= Level.RECLAIM
    short = sample.share(config.reserve_percent * _RECLAIM_BELOW_RESERVES) - sample.free
    cold = sum(use.cold for use in sample.be.values())
    amount = min(short, sample.share(_RECLAIM_PERCENT), cold - sample.share(BAND_PERCENT))
    if not config.reclaim or pressed or amount <= 0:
        return {}
    return {path: int(amount * use.cold / cold) for path, use in sample.be.items() if use.cold}
