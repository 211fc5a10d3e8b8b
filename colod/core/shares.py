"""Divides BE's ceiling among its cgroups, `mid` first, then `batch`, then `free`.

Weights order the priorities only where they meet on one CPU. Under a quota they often do not meet, and
the quota goes to whoever has more threads; a unit managed in place is not under that quota at all.

Amounts are in cores. Any other supply is divided by calling it 1.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

LEAST = 0.01  # the smallest quota that the kernel takes in its default period
# Use says only what a cgroup got, so each is offered a little more, and can grow tick by tick.
_HEADROOM = 1.1
_HEADROOM_CORES = 0.02
# One that used this share of its cap was held back by it, and is offered this many times as much.
_HELD_BACK, _GROWTH = 0.95, 3.0
_ACTIVE = 0.005


class Claimant(NamedTuple):
    path: str
    rank: int  # 0 is served first
    used: float
    most: float = math.inf
    cap: float = math.inf  # the one that it has had
    reserves: bool = True  # False if it is empty or a parent's limit holds it, so that nothing is set aside

    @property
    def demand(self) -> float:
        factor = _GROWTH if self.used >= self.cap * _HELD_BACK else _HEADROOM
        return min(self.most, self.used * factor + _HEADROOM_CORES) if self.used > _ACTIVE else 0.0

    @property
    def counts(self) -> bool:
        return self.reserves or self.used > _ACTIVE


def divide(supply: float, claimants: Sequence[Claimant], least: float = LEAST) -> dict[str, float]:
    """A cap of at least `least` for each path.

    The caps of those that count add up to the supply at most, so it holds even if all of them wake at once.
    Each of the others gets what it would if it woke.
    """
    counted = [claimant for claimant in claimants if claimant.counts]
    caps: dict[str, float] = {}
    left = max(0.0, supply - least * len(counted))
    for rank in sorted({claimant.rank for claimant in claimants}):
        peers = [claimant for claimant in claimants if claimant.rank == rank]
        asked = {peer.path: max(0.0, peer.demand - least) for peer in peers if peer.counts}
        level = _level(left, list(asked.values()))
        caps |= {peer.path: left / (len(asked) + 1) for peer in peers if not peer.counts}
        caps |= {path: least + min(extra, level) for path, extra in asked.items()}
        left = max(0.0, left - sum(asked.values()))
    if _still_fit(supply, counted, least):
        caps |= {claimant.path: claimant.cap for claimant in counted}
    else:
        # What nobody asks for goes mostly to the busiest, which are the likeliest to want it.
        total = sum(claimant.used + _ACTIVE for claimant in counted)
        for claimant in counted:
            caps[claimant.path] += left * (claimant.used + _ACTIVE) / total
    return {claimant.path: max(least, min(claimant.most, caps[claimant.path])) for claimant in claimants}


def _still_fit(supply: float, claimants: Sequence[Claimant], least: float) -> bool:
    """Whether the old caps satisfy everyone, so that none has to be written."""
    enough = all(claimant.cap >= max(least, claimant.demand) for claimant in claimants)
    return enough and supply / _HEADROOM <= sum(claimant.cap for claimant in claimants) <= supply * 1.001


def _level(supply: float, demands: list[float]) -> float:
    """The equal share that uses up the supply, once those who want less have had their fill."""
    for index, demand in enumerate(sorted(demands)):
        share = supply / (len(demands) - index)
        if demand >= share:
            return share
        supply -= demand
    return math.inf


def steadied(caps: Mapping[str, float], before: Mapping[str, float]) -> dict[str, float]:
    """Keeps each old cap that is within 3% of the new: every write of a quota also refills it."""
    return {
        path: before[path] if abs(before.get(path, math.inf) - cap) <= 0.03 * cap else cap
        for path, cap in caps.items()
    }
