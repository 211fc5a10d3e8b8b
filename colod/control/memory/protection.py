"""How much of the services' memory is kept from reclaim.

A large fixed `memory.low` would also shield a service's cold cache, and the kernel would then take the
system's busy pages instead. So the standing default is small, and the loop raises it to the working set.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from colod.config import Config, Group
from colod.core.laws import remembered
from colod.core.readings.memory import CgroupMemory, MemoryUse
from colod.model.layout import Cgroup, GroupLayout, HostState, Layout, lineage
from colod.model.settings import MEMORY_LOW, MEMORY_MIN, Want

# Covers what a service grows by between two samples.
_MARGIN = 1.1
_REASON = "services keep their memory"


class Protected(NamedTuple):
    cache: int = 0  # available to the kernel, but not to BE
    lows: dict[str, float] = {}  # by path, for services that name no amount


def _named(group: Group, usable: int) -> float | None:
    return max((amount.of(usable) for amount in (group.memory_min, group.memory_low) if amount), default=None)


def _standing_low(config: Config, groups: Iterable[str], usable: int) -> float:
    """Groups that name no amount share the default."""
    named = [_named(config.groups[name], usable) for name in groups]
    default = config.memory.default_low.of(usable) if None in named else 0.0
    return min(usable, sum(filter(None, named)) + default)


@remembered
def _ancestry(layout: Layout) -> list[tuple[Cgroup, list[str]]]:
    """A cgroup is protected only as far as every ancestor is. Gives each of them, with the groups below it."""
    known = {layout.ls.path: layout.ls} if layout.ls else {}
    below: dict[str, dict[str, None]] = defaultdict(dict)
    for group in layout.service_groups():
        for cgroup in (*group.cgroups, *(job.cgroup for job in group.jobs)):
            known[cgroup.path] = cgroup
            for path in lineage(cgroup.path):
                below[path][group.name] = None
    found = []
    for path, groups in below.items():
        unit = path.rpartition("/")[2].removeprefix("_") if path.endswith(".slice") else None
        found.append((known.get(path) or Cgroup(path, unit), list(groups)))
    return found


def standing_wants(host: HostState) -> Iterator[Want]:
    config, usable = host.config, host.machine.usable_memory
    for cgroup, groups in _ancestry(host.layout):
        if low := _standing_low(config, groups, usable):
            yield Want(cgroup, MEMORY_LOW, low, _REASON)
        minimums = (config.groups[name].memory_min for name in groups)
        if least := sum(amount.of(usable) for amount in minimums if amount):
            yield Want(cgroup, MEMORY_MIN, least, _REASON)


def protect(
    host: HostState, uses: Mapping[str, CgroupMemory], available: int, v1: bool, unowned: int = 0
) -> Protected:
    """`uses` holds the services' cgroups. v1 protects nothing, so there only hot cache is kept from BE.

    `unowned` is hot cache that is charged to no cgroup. It is taken to be theirs.
    """
    config, usable = host.config.memory, host.machine.usable_memory
    cache = 0.0
    following: dict[str, CgroupMemory] = {}
    for group in host.layout.service_groups():
        own = _uses_of(group, uses)
        if (named := _named(host.config.groups[group.name], usable)) is None:
            following |= own
        else:
            cache += _cache_under(named, own, v1)
    fixed, hot = sum(use.fixed for use in following.values()), sum(use.hot for use in following.values())
    hot += unowned if uses else 0
    most = usable * config.max_low_percent / 100
    # Half the reserve always stays unprotected, for the system's own cache.
    kept = max(0.0, min(hot, most - fixed, available - cache - usable * config.reserve_percent / 200))
    lows = {
        path: use.fixed * min(_MARGIN, most / max(fixed, 1)) + use.hot * kept / max(hot, 1)
        for path, use in following.items()
    }
    lows |= {path: lows.get(path, 0.0) + use.huge for path, use in uses.items() if use.huge}
    return Protected(int(cache + max(kept, _cache_under(config.default_low.of(usable), following, v1))), lows)


def protected_service(host: HostState, use: MemoryUse) -> str | None:
    """The service for whose sake memory is kept from the jobs: one that is harmed, or else the largest."""
    sizes = {
        group.name: sum(each.used for each in _uses_of(group, use.services).values())
        for group in host.layout.service_groups()
        if group.jobs
    }
    return use.harm.group if use.harm else max(sizes, key=lambda name: sizes[name], default=None)


def _uses_of(group: GroupLayout, uses: Mapping[str, CgroupMemory]) -> dict[str, CgroupMemory]:
    return {cgroup.path: uses[cgroup.path] for cgroup in group.cgroups if cgroup.path in uses}


def _cache_under(low: float, uses: Mapping[str, CgroupMemory], v1: bool) -> float:
    cache = sum(use.hot if v1 else use.cache for use in uses.values())
    return max(0.0, min(cache, low - sum(use.fixed for use in uses.values())))


def moving_wants(host: HostState, lows: Mapping[str, float]) -> Iterator[Want]:
    """Only where they are above the standing value. A group's jobs each get what the group does."""
    config, usable = host.config, host.machine.usable_memory
    sums: dict[str, float] = defaultdict(float)
    for path, low in lows.items():
        for level in lineage(path):
            sums[level] += low
    for cgroup, groups in _ancestry(host.layout) if lows else ():
        named = sum(_named(config.groups[name], usable) or 0.0 for name in groups)
        above = next((lows[level] for level in lineage(cgroup.path) if level in lows), 0.0)
        low = named + sums.get(cgroup.path, above)
        if low > _standing_low(config, groups, usable):
            yield Want(cgroup, MEMORY_LOW, low, _REASON)
