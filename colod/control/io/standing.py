"""The I/O settings that do not depend on the load."""

from collections.abc import Iterator

from colod.config import Priority
from colod.core.readings.disks import DiskSurvey
from colod.model.layout import Cgroup, HostState, lineage
from colod.model.settings import IO_BFQ_WEIGHT, IO_COST, IO_LATENCY, IO_WEIGHT, Property, Want
from colod.model.standing import Standing

_WEIGHTS = {Priority.MID: 100, Priority.BATCH: 10, Priority.FREE: 1}
_LOWEST_WEIGHT = 1
_ACCOUNTING = Property("IOAccounting", "b", True, max)


def standing(host: HostState) -> Standing:
    config, layout, groups = host.config.io, host.layout, host.layout.be_groups()
    if layout.be is None or (not config.acts and host.machine.controllers.get("io") == 1):
        return Standing()  # v1 counts only under a limit, so an observer gains nothing from the controller
    weights = [(top, _LOWEST_WEIGHT, "BE yields to all other work") for top in layout.be_tops()]
    weights += [
        (g.own, _WEIGHTS[g.priority], f"priority {g.priority}") for g in groups if g.own and g.priority
    ]
    weighted = any(disk.cost for disk in config.disks) if config.weights is None else config.weights
    settings = [s for s in (IO_WEIGHT, IO_BFQ_WEIGHT) if weighted and s.name not in host.machine.lacks]
    counted = [cgroup for group in groups for cgroup in (*group.cgroups, *group.manager)]
    if host.machine.controllers.get("io") == 1 or any(group.in_place for group in groups):
        counted += [cgroup for group in layout.service_groups() for cgroup in group.cgroups]
    return Standing(
        tuple(Want(cgroup, setting, value, why) for cgroup, value, why in weights for setting in settings),
        tuple((cgroup, _ACCOUNTING) for cgroup in counted if cgroup.unit),
        idle_io=tuple(job.cgroup for group in groups for job in group.jobs if config.idle_class),
    )


def host_wide(host: HostState, survey: DiskSurvey) -> Iterator[Want]:
    """What `[[io.disks]]` opts in to. Both act where requests queue, so they go on the drives."""
    for entry in host.config.io.disks:
        target = survey.targets.get(entry.device)
        for drive in survey.disks[target.disk].drives if target else ():
            if entry.cost and IO_WEIGHT.name not in host.machine.lacks:
                yield Want(Cgroup("/"), IO_COST.at(drive), 1, "io.disks.cost")
            if entry.latency_target and IO_LATENCY.name not in host.machine.lacks:
                # The kernel throttles every sibling with a looser target, so all but BE need the same one.
                for top in dict.fromkeys(lineage(path)[0] for path in survey.tops):
                    micros = round(entry.latency_target * 1e6)
                    yield Want(Cgroup(top), IO_LATENCY.at(drive), micros, "io.disks.latency_target")
