"""Lets promoted jobs, and groups with `guaranteed_cpu`, run beside busy services.

Priority counts only between siblings, so it is BE's top that has to leave the idle class. The other jobs below it
would gain too, and so they get a quota of what the CPUs have to spare.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from colod.config import Priority
from colod.control.cpu import standing
from colod.control.cpu.plan import CEILING, carriers
from colod.core import shares
from colod.core.laws import remembered
from colod.core.promotions import FIRST, ORDINARY, Promotion
from colod.core.readings.cpu import CpuUse
from colod.core.readings.jobs import JobFigures, JobUse
from colod.model.codecs import Quota
from colod.model.layout import Cgroup, HostState, Job, JobKind, is_within, lineage
from colod.model.settings import CPU_IDLE, CPU_MAX, CPU_WEIGHT, Want

BOOST = "a promotion, or guaranteed_cpu"  # the reason of its wants
_ORDINARY_WEIGHT, _HIGHEST_WEIGHT = 100.0, 10000.0
_LEAST_WEIGHT, _MOST_SHARE_WEIGHT = 2.0, 2000.0
_AT_WORK_CORES = 0.02
# The CPUs are full with less idle than these: cores, and a share of all. The others' quota then shrinks by this.
_IDLE_CORES, _IDLE_SHARE, _SHRINK = 0.08, 0.02, 0.7


class Target(NamedTuple):
    """A job, or a group."""

    group: str
    cgroups: tuple[Cgroup, ...]
    cores: float
    use: JobUse | None  # None until it is measured


class Boost(msgspec.Struct, frozen=True):
    weights: dict[Job | str, float] = {}  # of each target beside the services, unless it is still idle
    spare: float | None = None  # cores for the other jobs, while BE's top is not idle
    quotas: dict[str, float] = {}  # by path
    wants: tuple[Want, ...] = ()
    holds_ceiling: bool = False  # its quotas take the place of those that the ceiling would have


def guaranteed(host: HostState) -> dict[str, float]:
    """The cores of each group that has a guarantee and a job."""
    amounts = ((g.name, host.config.groups[g.name].guaranteed_cpu) for g in host.layout.be_groups() if g.jobs)
    return {name: each.of(len(host.machine.cpus)) for name, each in amounts if each and each.value}


def targets(
    host: HostState,
    promotions: Mapping[Job, Promotion],
    guarantees: Mapping[str, float],
    figures: JobFigures | None,
) -> dict[Job | str, Target]:
    uses, found = figures.jobs if figures else {}, dict[Job | str, Target]()
    for name, cores in guarantees.items():
        own = [use for job, use in uses.items() if job.group == name]
        total = JobUse(0.0, sum(u.cores or 0.0 for u in own), runnable=sum(u.runnable or 0.0 for u in own))
        found[name] = Target(name, host.layout.groups[name].occupied, cores, total)
    for job, promotion in promotions.items():
        found[job] = Target(job.group, _cgroups(host)[job], promotion.cores, uses.get(job))
    return found


@remembered
def _cgroups(host: HostState) -> dict[Job, tuple[Cgroup, ...]]:
    """Those by which each job is promoted, with its parts."""
    found = {}
    for group in host.layout.be_groups():
        in_place = {job.cgroup for job in group.jobs if job.kind is JobKind.CGROUP}.union(group.in_place)
        inside, parts = sum(job.cgroup not in in_place for job in group.jobs), dict[str, list[Cgroup]]()
        for job in group.jobs:
            parts.setdefault(job.part_of, []).append(job.cgroup)
        for job in group.jobs:
            whole = [job.cgroup, *parts.get(job.cgroup.path, ())]
            # A job that is alone in its group's cgroup need not have one of its own under the cpu controller.
            alone = sum(each not in in_place for each in whole) == inside
            cgroups = (group.own if alone and group.own and c not in in_place else c for c in whole)
            found[job] = tuple(dict.fromkeys(cgroups))
    return found


def weigh(before: Boost, found: Mapping[Job | str, Target], cpus: int, fresh: bool) -> dict[Job | str, float]:
    """`fresh` tells whether the targets' use is a new reading."""
    weights = {key: _weight(before.weights.get(key, 0.0), each, cpus, fresh) for key, each in found.items()}
    return {key: weight for key, weight in weights.items() if weight >= _LEAST_WEIGHT}


def _weight(before: float, target: Target, cpus: int, fresh: bool) -> float:
    got, runnable = (target.use.cores, target.use.runnable) if target.use else (None, None)
    if target.cores == ORDINARY:
        return _ORDINARY_WEIGHT if runnable != 0 or (got or 0.0) >= _AT_WORK_CORES else 0.0
    if target.cores == FIRST or not fresh or got is None:
        return before * bool(target.cores)
    if got > target.cores * 1.1 or not runnable:
        return before * max(0.5, min(0.9, target.cores / max(got, 0.01)))
    if got >= (wanted := min(target.cores, runnable)) * 0.95:
        return before
    # What would give it that share against one busy slice.
    first = _ORDINARY_WEIGHT * wanted / max(0.1, cpus - wanted)
    return min(
        _MOST_SHARE_WEIGHT,
        before * min(2.0, wanted / max(got, 0.01)) if before else max(first, _LEAST_WEIGHT),
    )


def step(
    before: Boost,
    host: HostState,
    use: CpuUse,
    fresh: bool,
    found: Mapping[Job | str, Target],
    weights: dict[Job | str, float],
    ceiling: float | None,
    figures: JobFigures | None,
) -> Boost:
    """`fresh` tells whether `use` is a new reading."""
    top, cpus = host.layout.be, len(host.machine.cpus)
    assert top
    tops = (top, *(parent for group in host.layout.be_groups() for parent in group.parents))
    shared, ordinary = dict[Cgroup, float](), set[Cgroup]()
    for key, weight in weights.items():
        for cgroup in {next((t for t in tops if is_within(c.path, t.path)), c) for c in found[key].cgroups}:
            shared[cgroup] = shared.get(cgroup, 0.0) + weight * (found[key].cores != ORDINARY)
            ordinary |= {cgroup} if found[key].cores == ORDINARY else set()
    # However many jobs have ordinary priority, together they count as one slice.
    raised = {c: min(_MOST_SHARE_WEIGHT, w + _ORDINARY_WEIGHT * (c in ordinary)) for c, w in shared.items()}
    wants = [want for cgroup, weight in raised.items() for want in _raise(host, cgroup, weight)]
    # A guarantee is no reason to come first while there is enough for all.
    wants += (
        w for key, each in found.items() if key in weights or isinstance(key, Job) for w in _first(host, each)
    )
    spare = None
    if top in raised:
        spare, idle = use.be_used if before.spare is None else before.spare, cpus - use.busy
        if fresh:
            full = idle < max(_IDLE_CORES, cpus * _IDLE_SHARE)
            spare = min(spare, use.be_used) * _SHRINK if full else min(cpus, spare + idle * _SHRINK)
    favoured = [each for each in found.values() if each.cores != FIRST]
    if not favoured or (spare is None and ceiling is None):
        return Boost(weights, wants=tuple(wants))
    others = dict(_others(host, favoured, use, figures, before))
    taken = sum(each.use.cores or 0.0 for each in favoured if each.use)
    supply = min(math.inf if spare is None else spare, math.inf if ceiling is None else ceiling - taken)
    quotas = shares.divide(max(0.0, supply), list(others.values()))
    if ceiling is not None:
        quotas = _with_favoured(quotas, favoured, ceiling, [each.used for each in others.values()])
    quotas = shares.steadied({path: cores for path, cores in quotas.items() if cores < cpus}, before.quotas)
    cgroups = {c.path: c for c in (*others, *(c for each in favoured for c in each.cgroups))}
    reason, period = CEILING if spare is None else BOOST, host.config.cpu.period
    wants += (Want(cgroups[path], CPU_MAX, Quota.of(cores, period), reason) for path, cores in quotas.items())
    return Boost(weights, spare, quotas, tuple(wants), holds_ceiling=True)


def _with_favoured(
    quotas: dict[str, float], favoured: Sequence[Target], ceiling: float, others: Sequence[float]
) -> dict[str, float]:
    """A target has its own cores, an equal part of the ceiling, or what the others leave: whichever is most."""
    part = max(
        ceiling - sum(others), ceiling / (len(favoured) + sum(used > _AT_WORK_CORES for used in others))
    )
    # A group's quota must not bind a job in it that has more.
    least = promised(favoured)
    return quotas | {c.path: max(part, least[c.path]) for each in favoured for c in each.cgroups}


def promised(found: Iterable[Target]) -> dict[str, float]:
    """The most cores of any target in or below each cgroup."""
    most: dict[str, float] = {}
    for each in found:
        for level in (level for cgroup in each.cgroups for level in lineage(cgroup.path)):
            most[level] = max(most.get(level, 0.0), each.cores)
    return most


def _raise(host: HostState, cgroup: Cgroup, weight: float) -> Iterator[Want]:
    if standing.idle_class(host) == "cpu.idle":
        yield Want(cgroup, CPU_IDLE, 0, BOOST, overrides=True)
    yield Want(cgroup, CPU_WEIGHT, float(round(weight)), BOOST, overrides=True)


def _first(host: HostState, target: Target) -> Iterator[Want]:
    group = host.layout.groups[target.group]
    inside = [cgroup for cgroup in target.cgroups if group.own and is_within(cgroup.path, group.own.path)]
    for cgroup in dict.fromkeys([group.own, *inside] if inside and group.own else ()):
        yield Want(cgroup, CPU_WEIGHT, _HIGHEST_WEIGHT, BOOST, overrides=True)


def _others(
    host: HostState, favoured: Sequence[Target], use: CpuUse, figures: JobFigures | None, before: Boost
) -> Iterator[tuple[Cgroup, shares.Claimant]]:
    """The largest cgroups that together hold the rest of BE."""
    paths, above = {cgroup.path for each in favoured for cgroup in each.cgroups}, promised(favoured)
    used = {
        job.cgroup.path: each.cores or 0.0 for job, each in (figures.jobs if figures else {}).items()
    } | use.used
    for group in (group for group in host.layout.be_groups() if group.jobs):
        for whole in carriers(host, group):
            inside = (job.cgroup for job in group.jobs if is_within(job.cgroup.path, whole.path))
            for cgroup in () if whole.path in paths else inside if whole.path in above else [whole]:
                if paths.isdisjoint(lineage(cgroup.path)):
                    rank, cap = (
                        (group.priority or Priority.BATCH).rank,
                        before.quotas.get(cgroup.path, math.inf),
                    )
                    yield cgroup, shares.Claimant(cgroup.path, rank, used.get(cgroup.path, 0.0), cap=cap)
