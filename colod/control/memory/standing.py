"""The memory settings that hold whatever the load, and without colod."""

from collections.abc import Iterator

from colod.config import Priority
from colod.config.memory import USUAL_BACKSTOP
from colod.control.memory import protection
from colod.model.layout import Cgroup, HostState
from colod.model.settings import MEMORY_LOW, MEMORY_MAX, Property, Want
from colod.model.standing import SERVICE_SCORE, Standing

# The kernel adds these to a process's size in thousandths of memory. With 1000 between `prod` and the
# lowest of BE, the smallest job goes before the largest service.
_BE_SCORES = {Priority.FREE: 1000, Priority.BATCH: 900, Priority.MID: 800}
# Of the backstop: what a priority keeps for as long as a lower one has something to give.
_BE_SHARES = {Priority.MID: 0.5, Priority.BATCH: 0.25}
_ACCOUNTING = Property("MemoryAccounting", "b", True, max)


def on_v1(host: HostState) -> bool:
    return host.machine.controllers.get("memory") == 1


def guards(host: HostState) -> bool:
    """Whether there is batch work whose memory has to be watched."""
    return host.config.memory.enabled and "memory" in host.machine.controllers and host.layout.has_be_jobs


def backstop(host: HostState) -> float:
    config, usable = host.config, host.machine.usable_memory
    promised = sum(group.memory_min.of(usable) for group in config.groups.values() if group.memory_min)
    floor = usable * config.memory.min_percent / 100
    percent = config.memory.backstop_percent
    if percent == USUAL_BACKSTOP and not any(group.qos.is_service for group in config.groups.values()):
        return usable
    return max(floor, usable * percent / 100 - promised)


def standing(host: HostState) -> Standing:
    layout = host.layout
    if "memory" not in host.machine.controllers:
        return Standing(oom_scores=tuple(_scores(host)))
    wants = [Want(top, MEMORY_MAX, backstop(host), "the backstop on BE") for top in layout.be_tops()]
    # v1 has nothing like these: its soft limit is deprecated, and some kernels ignore it.
    if not on_v1(host):
        wants += [*protection.standing_wants(host), *_order_be(host)]
    counted = [job.cgroup for group in layout.be_groups() for job in group.jobs]
    counted += [cgroup for group in layout.service_groups() for cgroup in group.cgroups]
    return Standing(
        tuple(want for want in wants if want.setting.name not in host.machine.lacks),
        tuple((cgroup, _ACCOUNTING) for cgroup in counted if cgroup.unit),
        oom_scores=tuple(_scores(host)),
    )


def _order_be(host: HostState) -> Iterator[Want]:
    """BE's top has no protection, so that of its groups counts only against each other."""
    groups = host.layout.be_groups()
    lowest = max((group.priority.rank for group in groups if group.priority), default=0)
    for group in groups:
        if group.own and group.priority and group.priority.rank < lowest:
            share = backstop(host) * _BE_SHARES[group.priority]
            yield Want(group.own, MEMORY_LOW, share, f"priority {group.priority}")


def _scores(host: HostState) -> Iterator[tuple[Cgroup, int]]:
    if not host.config.memory.oom_order:
        return
    for group in host.layout.be_groups():
        yield from ((job.cgroup, _BE_SCORES[group.priority or Priority.BATCH]) for job in group.jobs)
    for group in host.layout.service_groups():
        if group.priority is Priority.PROD:
            yield from ((job.cgroup, SERVICE_SCORE) for job in group.jobs)
