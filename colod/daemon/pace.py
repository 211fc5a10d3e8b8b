"""Spaces out ticks that cost too much of a host with no CPU to spare. No I/O, no clock."""

import msgspec

from colod.config.schema import Daemon

_FULL = 0.9
_LONGEST_SECONDS = 1.0
_KEPT = 0.8  # of the mean, at each tick


class Pace(msgspec.Struct, frozen=True):
    seconds: float = 0.0  # from one tick to the next
    cost: float = 0.0  # the mean CPU time of a tick


def step(old: Pace, config: Daemon, cost: float, busy_share: float) -> Pace:
    mean = old.cost * _KEPT + cost * (1 - _KEPT)
    affordable = min(_LONGEST_SECONDS, mean * 100 / config.tick_cpu_percent) if busy_share >= _FULL else 0.0
    return Pace(max(config.tick, affordable), mean)
