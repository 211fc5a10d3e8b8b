"""The CPU settings that stand whatever the load: the idle class, and weights by priority."""

from colod.config import Config, Priority
from colod.config.cpu import Idle, Policy
from colod.model.codecs import Quota
from colod.model.layout import HostState
from colod.model.settings import CPU_IDLE, CPU_MAX, CPU_WEIGHT, CPUSET, Property, Want
from colod.model.standing import CgroupControllers, Standing

_WEIGHTS = {Priority.MID: 10000.0, Priority.BATCH: 100.0, Priority.FREE: 1.0}
_LOWEST_WEIGHT = 1.0
_ACCOUNTING = Property("CPUAccounting", "b", True, max)


def controllers(config: Config) -> CgroupControllers:
    if not config.cpu.acts:
        return CgroupControllers(frozenset({"cpuacct"}), frozenset({"cpuacct"}))
    shared = frozenset({"cpu", "cpuacct"})
    confined = config.cpu.policy is Policy.CPUSET or config.node.cpus is not None
    return CgroupControllers(be=shared | {"cpuset"} if confined else shared, ls=shared)


def idle_class(host: HostState) -> str:
    """How BE is kept behind services: "cpu.idle", "SCHED_IDLE" or "weight"."""
    if host.config.cpu.idle is Idle.OFF:
        return "weight"
    by_cgroup = host.config.cpu.idle is Idle.AUTO and CPU_IDLE.name not in host.machine.lacks
    return "cpu.idle" if by_cgroup else "SCHED_IDLE"


def standing(host: HostState) -> Standing:
    layout, kind, wants = host.layout, idle_class(host), []
    # cpu.idle would erase a container's own weight for good, and make its engine fail to update it.
    weighted = {
        job.cgroup
        for group in layout.be_groups()
        for job in group.jobs
        if job.container and job.container.weighted and job.cgroup in group.in_place
    }
    for top in layout.be_tops():
        by_cgroup = kind == "cpu.idle" and top not in weighted
        setting, value = (CPU_IDLE, 1) if by_cgroup else (CPU_WEIGHT, _LOWEST_WEIGHT)
        wants.append(Want(top, setting, value, "BE yields to all other work"))
    if layout.be:
        wants.append(Want(layout.be, CPU_MAX, Quota(), "only the ceiling limits BE"))
        if "cpuset" in controllers(host.config).be:
            wants.append(Want(layout.be, CPUSET, frozenset(host.machine.cpus), "the managed CPUs"))
    for group in layout.be_groups():
        if group.own and group.priority:
            wants.append(Want(group.own, CPU_WEIGHT, _WEIGHTS[group.priority], f"priority {group.priority}"))
    # Without v2, a unit's CPU time is counted apart only if it asks for that.
    # That also has the scheduler share by unit, which an observer must not bring about.
    counts = host.machine.cgroups == "v1" and "cpuacct" in host.machine.controllers and host.config.cpu.acts
    counted = [c for g in layout.groups.values() if g.own for c in g.cgroups if counts]
    jobs = [job.cgroup for group in layout.be_groups() for job in group.jobs if kind == "SCHED_IDLE"]
    jobs += sorted(weighted, key=lambda cgroup: cgroup.path) if kind == "cpu.idle" else ()
    return Standing(
        tuple(wants), tuple((cgroup, _ACCOUNTING) for cgroup in counted if cgroup.unit), tuple(jobs)
    )
