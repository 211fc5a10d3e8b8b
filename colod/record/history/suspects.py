"""Ranks who may have caused an incident. Measuring jobs reads cgroup files, so it is done off the loop."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from colod.config import Qos
from colod.host.cgroups.mounts import Cgroups
from colod.model.layout import SYSTEM, HostState
from colod.record.history.records import Suspect
from colod.text import printable

_MOST_SUSPECTS = 5
_LEAST_SHARE = 0.01
_MOST_MEASURED = 128


class Member(NamedTuple):
    group: str
    name: str


def census(cgroups: Cgroups, host: HostState, measure: Callable[[str], float | None]) -> dict[Member, float]:
    """One figure for each job, BE's first, and for each of the system's units that no group claims."""
    groups = sorted(host.layout.groups.values(), key=lambda group: group.qos is not Qos.BE)
    claimed = {job.cgroup.path: Member(g.name, job.name) for g in groups for job in g.jobs}
    units: dict[str, Member] = {}
    for parent in ("/system.slice", "/user.slice"):
        names = cgroups.primary.children(parent)
        units |= {path: Member(SYSTEM, name) for name in names if (path := f"{parent}/{name}") not in claimed}
    chosen = (item for some in (claimed, units) for item in itertools.islice(some.items(), _MOST_MEASURED))
    return {member: value for path, member in chosen if (value := measure(path)) is not None}


def by_group(members: Mapping[Member, float]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for member, value in members.items():
        sums[member.group] += value
    return sums


def rank(
    host: HostState,
    service: str,
    amounts: Mapping[str, float],
    before: Mapping[str, float] | None,
    members: Mapping[Member, float],
    blame: Mapping[str, float] | None = None,
) -> list[Suspect]:
    """`blame` divides the suspicion among batch, the service itself and the rest; `amounts` do within each."""

    def qos(name: str) -> Qos:
        return host.layout.groups[name].qos if name in host.layout.groups else Qos.SYSTEM

    def side(name: str) -> str:
        if blame is None:
            return "all"
        return "itself" if name == service else "batch" if qos(name) is Qos.BE else "other"

    totals: dict[str, float] = defaultdict(float)
    for name, amount in amounts.items():
        totals[side(name)] += amount
    suspects = []
    for name, amount in amounts.items():
        share = amount / totals[side(name)] * (blame[side(name)] if blame else 1.0) if amount > 0 else 0.0
        if share >= _LEAST_SHARE:
            own = (
                (value, member.name)
                for member, value in members.items()
                if member.group == name and value > 0
            )
            job = printable(max(own, default=(0.0, ""))[1]) or None
            earlier = None if before is None else round(before.get(name, 0.0), 3)
            suspects.append(Suspect(name, str(qos(name)), round(share, 3), round(amount, 3), earlier, job))
    return sorted(suspects, key=lambda suspect: -suspect.share)[:_MOST_SUSPECTS]
