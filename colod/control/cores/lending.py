"""Decides which LSR groups are quiet enough for BE to borrow their cores."""

from collections.abc import Mapping

import msgspec

from colod.config.cores import Cores
from colod.config.groups import Qos
from colod.core.laws import remembered
from colod.model.layout import HostState
from colod.model.topology import CoreReservation

# However large the group, one busy thread has to count.
_MOST_QUIET_CORES = 0.5


class Lending(msgspec.Struct, frozen=True):
    busy_at: dict[str, float] = {}  # when each group was last seen busy
    lent: frozenset[str] = frozenset()


@remembered
def lenders(host: HostState) -> dict[str, CoreReservation]:
    """The LSR groups that have CPUs."""
    return {
        name: each
        for name, each in host.cores.reserved.items()
        if host.config.groups[name].qos is Qos.LSR and each.cpus
    }


def quiet_cores(config: Cores, reservation: CoreReservation) -> float:
    return min(_MOST_QUIET_CORES, len(reservation.cpus) * config.quiet_percent / 100)


def step(
    before: Lending,
    config: Cores,
    reserved: Mapping[str, CoreReservation],
    now: float,
    used: Mapping[str, float],
) -> Lending:
    """`reserved` are the LSR groups'. A group that is new, or whose use is unknown, counts as busy."""
    busy_at = {}
    for name, reservation in reserved.items():
        quiet = name in used and used[name] < quiet_cores(config, reservation)
        busy_at[name] = before.busy_at.get(name, now) if quiet else now
    return Lending(busy_at, frozenset(name for name, at in busy_at.items() if now - at >= config.quiet_for))
