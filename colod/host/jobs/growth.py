"""Tells which jobs have caused a shortage of memory: those that took the last of it. No I/O, no clock.

A job that has been held back no longer grows, so this looks back over an amount of growth and not over a time.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

REST = ""  # the services and the system, as one
# Of memory: how far back growth counts, and how far a size has to fall before growing again is new growth.
_LOOK_BACK, _CHURN, _REST_CHURN = 0.04, 0.005, 0.02
_LEAST_SHARE = 0.1
_HALF_LIFE_SECONDS = 30.0


class Grown(NamedTuple):
    mark: float  # the size from which more counts as growth
    share: float = 0.0  # of the host's last growth
    lately: float = 0.0  # the same, fading with time


def step(
    before: Mapping[str, Grown], sizes: Mapping[str, int], usable: int, seconds: float
) -> dict[str, Grown]:
    """What is new since `before` has grown from nothing, unless this is the first step."""
    old = {name: before.get(name) or Grown(0 if before else size) for name, size in sizes.items()}
    gains = {name: max(0.0, size - old[name].mark) for name, size in sizes.items()}
    total = sum(gains.values())
    kept, faded = math.exp(-total / (usable * _LOOK_BACK)), 0.5 ** (seconds / _HALF_LIFE_SECONDS)
    found = {}
    for name, size in sizes.items():
        added = gains[name] / total * (1 - kept) if total else 0.0
        mark = min(max(old[name].mark, size), size + usable * (_REST_CHURN if name == REST else _CHURN))
        found[name] = Grown(mark, old[name].share * kept + added, old[name].lately * kept * faded + added)
    return found


def blame(growth: Mapping[str, Grown]) -> dict[str, float]:
    """The jobs that took more than the rest of the host did. The higher the figure, the more recently."""
    least = max(_LEAST_SHARE, growth[REST].share if REST in growth else 0.0)
    # A figure of 0 would mean no blame.
    return {
        name: max(each.lately, 1e-9) for name, each in growth.items() if name != REST and each.share >= least
    }
