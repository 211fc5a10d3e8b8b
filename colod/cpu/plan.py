"""Turns a ceiling into the settings that enforce it. No I/O, no clock."""

import math
from collections.abc import Mapping

import msgspec

from colod import shares
from colod.config import Priority
from colod.config.cpu import Policy
from colod.cpu import cpuset
from colod.cpu.ceiling import floor
from colod.cpu.cpuset import CpuChoice
from colod.model.codecs import Quota
from colod.model.layout import GroupLayout, World
from colod.model.settings import CPU_MAX, CPUSET, Want
from colod.model.snapshot import Snapshot

# The last in line still gets this much, if the floor covers it for all: it too may hold a kernel lock.
_LEAST_CORES = 0.05


class Plan(msgspec.Struct, frozen=True):
    wants: tuple[Want, ...] = ()
    choice: CpuChoice | None = None  # under the cpuset policy
    quotas: dict[str, float] = {}  # in cores, by path


def plan(
    before: Plan,
    world: World,
    snapshot: Snapshot,
    ceiling: float | None,
    reason: str,
    group_caps: Mapping[str, float] = {},
    by_quota: bool = False,
    within: frozenset[int] | None = None,
) -> Plan:
    """Holds all of BE to `ceiling` cores (None lifts it), and single groups to their `group_caps`.

    `by_quota` is for a short cut. It leaves priorities to the weights, and overrides the cpuset policy, which
    otherwise chooses from the CPUs `within`, or from all.
    """
    config, top, total = world.config.cpu, world.layout.be, len(world.host.cpus)
    if top is None or (ceiling is None and not group_caps):
        return Plan()
    groups = [group for group in world.layout.be_groups() if group.jobs]
    wants, choice, quotas = [], None, {}
    if ceiling is not None and ceiling < total:
        outside = sum(snapshot.used.get(unit.path, 0.0) for group in groups for unit in group.in_place)
        supply = ceiling
        if config.policy is Policy.CPUSET and "cpuset" in world.host.controllers and not by_quota:
            choice = cpuset.step(before.choice, cpuset.narrowed(world.host, within), snapshot, ceiling)
            wants.append(Want(top, CPUSET, frozenset(choice.cpus), reason))
            supply = min(ceiling, len(choice.cpus))
        # A quota for each group takes longer to write than a short cut lasts, and on v1 the top's comes last.
        ordered = not by_quota and len({group.priority for group in groups}) > 1
        if ordered or any(group.in_place for group in groups):
            quotas = shares.divide(
                supply, [c for g in groups for c in _claimants(world, g, snapshot, group_caps)]
            )
        least = max(shares.LEAST, min(_LEAST_CORES, floor(config, total) / max(1, len(quotas))))
        quotas = {path: max(cap, least) for path, cap in quotas.items()}
        # A set cannot be smaller than one CPU, nor leave room for units in place; a quota does both.
        if choice is None or ceiling - outside < len(choice.cpus) - cpuset.TOLERANCE:
            owned = (quotas.get(g.own.path, 0.0) for g in groups if g.own and snapshot.used.get(g.own.path))
            quotas[top.path] = max(ceiling - outside, min(ceiling, max(owned, default=least)))
    for group in groups:
        if group.name in group_caps:
            for path, cap in shares.divide(
                group_caps[group.name], _claimants(world, group, snapshot, {})
            ).items():
                quotas[path] = min(cap, quotas.get(path, math.inf))
    exact = {top.path: quotas[top.path]} if ceiling and quotas.get(top.path) == ceiling else {}
    quotas = shares.steadied(quotas, before.quotas) | exact
    cgroups = [top, *(cgroup for group in groups for cgroup in group.cgroups)]
    wants += [
        Want(c, CPU_MAX, Quota.of(quotas[c.path], config.period), reason) for c in cgroups if c.path in quotas
    ]
    return Plan(tuple(wants), choice, quotas)


def _claimants(
    world: World, group: GroupLayout, snapshot: Snapshot, group_caps: Mapping[str, float]
) -> list[shares.Claimant]:
    limit = world.config.groups[group.name].cpu_limit
    most = min(group_caps.get(group.name, math.inf), limit.of(len(world.host.cpus)) if limit else math.inf)
    rank = (group.priority or Priority.BATCH).rank
    return [shares.Claimant(c.path, rank, snapshot.used.get(c.path, 0.0), most) for c in group.cgroups]
