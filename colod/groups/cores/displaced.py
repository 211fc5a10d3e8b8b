"""Finds work that its admin had put on CPUs which are reserved now.

A cpuset lies within its parent's. One that names only reserved CPUs gets all of its parent's instead.
"""

from collections.abc import Iterator

from colod.apply.settings.values import Values
from colod.apply.tasks.pins import Allowed
from colod.config import Qos
from colod.control.cores import standing
from colod.cpulist import format_cpus
from colod.host.cgroups.mounts import Cgroups
from colod.model.layout import HostState
from colod.model.settings import CPUSET
from colod.model.status import Problem


def displaced(cgroups: Cgroups, values: Values, host: HostState) -> Iterator[Problem]:
    """It reads every cpuset that has been narrowed, so it is not for each pass."""
    tree, reserved = cgroups.tree("cpuset"), standing.held(host, Qos.LSE, Qos.LSR)
    if tree is None or not reserved:
        return
    tops = list(host.cores.neighbours)
    if not tree.v1:  # on v1, the sets below a group's are copies that colod made
        tops += [group.own for group in host.layout.service_groups() if group.own]
    allowed = Allowed(cgroups)
    for path in (path for top in tops for path in tree.walk(top.path) if path != top.path):
        own = values.original(CPUSET, path)
        if own and own <= reserved and own.isdisjoint(allowed.in_cgroup(path)) and tree.populated(path):
            yield Problem(
                f"{path} runs on CPUs {format_cpus(allowed.in_cgroup(path))}, "
                f"because its own ({format_cpus(own)}) are reserved",
                "change its AllowedCPUs= or cpuset, or reserve a list of other CPUs",
            )
