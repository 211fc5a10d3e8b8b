"""Turns a ceiling into the settings that enforce it.

Priorities get quotas, because weights decide only where jobs meet on one CPU.
"""

import math

import msgspec

from colod.config import Priority
from colod.config.cpu import Policy
from colod.control.cpu import cpuset
from colod.control.cpu.ceiling import floor
from colod.control.cpu.cpuset import CpuChoice
from colod.core import shares
from colod.core.readings.cpu import CpuUse
from colod.model.codecs import Quota
from colod.model.containers import engine_made
from colod.model.layout import Cgroup, GroupLayout, HostState, is_within
from colod.model.settings import CPU_MAX, CPUSET, Want

# The last in line still gets this much, if the floor covers it for all: it too may hold a kernel lock.
_LEAST_CORES = 0.05
CEILING = "the CPU ceiling"  # the reason of its wants


class CpuPlan(msgspec.Struct, frozen=True):
    wants: tuple[Want, ...] = ()
    choice: CpuChoice | None = None  # under the cpuset policy
    quotas: dict[str, float] = {}  # in cores, by path


def plan(
    before: CpuPlan,
    host: HostState,
    use: CpuUse,
    ceiling: float | None,
    reason: str,
    by_quota: bool = False,
    within: frozenset[int] | None = None,
) -> CpuPlan:
    """Holds all of BE to `ceiling` cores (None lifts it).

    `by_quota` is for a short cut. It leaves priorities to the weights, and overrides the cpuset policy, which
    otherwise chooses from the CPUs `within`, or from all.
    """
    config, top, total = host.config.cpu, host.layout.be, len(host.machine.cpus)
    if top is None or ceiling is None:
        return CpuPlan()
    groups = [group for group in host.layout.be_groups() if group.jobs]
    held = {group.name: carriers(host, group) for group in groups}
    # v1 refuses a quota above a parent's, so under one, a container with --cpus could not start.
    on_top = not any(takes_containers_on_v1(host, group) for group in host.layout.be_groups())

    def claimants(group: GroupLayout) -> list[shares.Claimant]:
        limit, rank = host.config.groups[group.name].cpu_limit, (group.priority or Priority.BATCH).rank
        most = limit.of(total) if limit else math.inf
        return [
            shares.Claimant(
                cgroup.path,
                rank,
                use.used.get(cgroup.path, 0.0),
                most,
                before.quotas.get(cgroup.path, math.inf),
                reserves=cgroup != group.own or (not on_top and group.has_jobs_inside),
            )
            for cgroup in held[group.name]
        ]

    wants, choice, quotas = [], None, {}
    if ceiling < total:
        supply = ceiling
        if config.policy is Policy.CPUSET and "cpuset" in host.machine.controllers and not by_quota:
            choice = cpuset.step(before.choice, cpuset.narrowed(host.machine, within), use, ceiling)
            wants.append(Want(top, CPUSET, frozenset(choice.cpus), reason))
            supply = min(ceiling, len(choice.cpus))
        # A quota for each group takes longer to write than a short cut lasts, and on v1 the top's comes last.
        ordered = not by_quota and len({group.priority for group in groups}) > 1
        sharing = [each for g in groups for each in claimants(g)]
        least = max(shares.LEAST, min(_LEAST_CORES, floor(config, total) / max(1, len(sharing))))
        if any(group.in_place for group in groups):
            quotas = shares.divide(supply - least * on_top, sharing, least)  # the top needs a quota too
        elif ordered or not on_top:
            quotas = shares.divide(supply, sharing, least)
        in_place = (
            c.path for g in groups if g.in_place for c in held[g.name] if not is_within(c.path, top.path)
        )
        outside = sum(quotas[path] for path in in_place)
        # A set cannot be smaller than one CPU, nor leave room for units in place; a quota does both.
        if on_top and (choice is None or ceiling - outside < len(choice.cpus) - cpuset.TOLERANCE):
            quotas[top.path] = max(ceiling - outside, min(ceiling, least))
    exact = {top.path: quotas[top.path]} if ceiling and quotas.get(top.path) == ceiling else {}
    quotas = shares.steadied(quotas, before.quotas) | exact
    cgroups = [top, *(cgroup for group in groups for cgroup in held[group.name])]
    wants += [
        Want(c, CPU_MAX, Quota.of(quotas[c.path], config.period), reason) for c in cgroups if c.path in quotas
    ]
    return CpuPlan(tuple(wants), choice, quotas)


def takes_containers_on_v1(host: HostState, group: GroupLayout) -> bool:
    selects = host.config.groups[group.name].containers or host.config.containers.sockets
    return bool(selects) and host.machine.controllers.get("cpu") == 1


def carriers(host: HostState, group: GroupLayout) -> tuple[Cgroup, ...]:
    """The cgroups that carry a group's quotas.

    v1 refuses a quota above a parent's. So there, jobs that others give quotas to each carry their own.
    """
    whole = (
        group.with_children if group.parents and host.machine.controllers.get("cpu") == 1 else group.cgroups
    )
    # A container's cgroup is there before its engine lists it, and that is when it gets its --cpus.
    others = any(not engine_made(job.cgroup.path) and not group.is_in_place(job) for job in group.jobs)
    if others or not takes_containers_on_v1(host, group):
        return whole
    inside = (job.cgroup for job in group.jobs if not group.is_in_place(job))
    return (*(cgroup for cgroup in whole if cgroup != group.own), *inside)
