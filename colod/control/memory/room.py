"""How much more memory the batch jobs may take, together."""

import math
from typing import NamedTuple

from colod.config.memory import Memory
from colod.control.memory.ceiling import room
from colod.core.readings.memory import MemoryUse

# What stays available while no service runs, in percent: as a rule, and for a job that has waited in vain.
_ALONE_PERCENT, _ALONE_LAST_PERCENT = 5.0, 2.0
# Beside a service, such a job leaves this much of the reserve. By default, what it overshoots then brings no eviction.
_LAST_OF_RESERVE = 0.8
_RISE_SECONDS = 20.0


class Room(NamedTuple):
    """In bytes; less than 0 if they hold too much already."""

    usual: float
    last: float  # for one job, when waiting has not helped
    withheld: float = 0.0  # taken off both by a ceiling that was cut, and will be given back


def room_left(config: Memory, use: MemoryUse, services: bool, ceiling: float | None = None) -> Room:
    """Their cache counts as room, since the kernel gives it up for them."""

    def leaving(percent: float) -> float:
        left = use.available - use.protected_cache - use.share(percent)
        return max(left, use.share(config.min_percent) - use.be_fixed)

    reserve = config.reserve_percent
    if not services:
        return Room(leaving(min(reserve, _ALONE_PERCENT)), leaving(min(reserve, _ALONE_LAST_PERCENT)))
    withheld = 0.0 if ceiling is None else max(0.0, room(config, use) - ceiling)
    return Room(leaving(reserve) - withheld, leaving(reserve * _LAST_OF_RESERVE) - withheld, withheld)


class Rise(NamedTuple):
    """How much more all but BE holds than it did lately. If it grows steadily, it will soon take as much again."""

    time: float
    mean: float
    size: float = 0.0


def rise(old: Rise | None, use: MemoryUse) -> Rise:
    held = use.usable - use.available - use.be_fixed
    mean = held + (old.mean - held) * math.exp((old.time - use.time) / _RISE_SECONDS) if old else held
    return Rise(use.time, mean, max(0.0, held - mean))


def most_ever(use: MemoryUse) -> float:
    """What one job could have on a host that held nothing else."""
    return use.share(100 - _ALONE_LAST_PERCENT)
