"""The cpusets that hold whatever the load.

Core scheduling is not the default: the kernel ignores the idle class between siblings, and a waking task skips CPUs
that run another cookie.
"""

from collections.abc import Iterator

from colod.config import Config, Qos
from colod.config.cores import Smt
from colod.model.layout import HostState
from colod.model.settings import CPUSET, CPUSET_MEMS, CPUSET_MIGRATE, Property, Want
from colod.model.standing import CgroupControllers, Standing
from colod.model.topology import Topology

CORE_SCHEDULING, BY_CPUSET = "core_scheduling", "cpuset"
_ACCOUNTING = Property("CPUAccounting", "b", True, max)


def reserves(config: Config) -> bool:
    return any(group.cpus for group in config.groups.values())


def _mixed(config: Config) -> bool:
    classes = {group.qos for group in config.groups.values()}
    return Qos.BE in classes and any(qos.is_service for qos in classes)


def smt_method(config: Config, topology: Topology) -> str | None:
    """How BE is kept off the siblings of services, if it has to be."""
    if config.cores.smt is Smt.OFF or not topology.has_smt or not _mixed(config):
        return None
    # Outside the idle class, BE's cookie could force a service's CPU to idle.
    by_kernel = config.cores.smt is Smt.CORE_SCHEDULING and topology.core_scheduling and config.cpu.enabled
    return CORE_SCHEDULING if by_kernel and (config.cpu.acts or config.cores.observe) else BY_CPUSET


def guards_nodes(config: Config, topology: Topology) -> bool:
    return config.cores.numa and topology.has_numa and _mixed(config)


def follows_load(config: Config, topology: Topology) -> bool:
    """Whether BE's CPUs depend on where services are busy."""
    return smt_method(config, topology) == BY_CPUSET or guards_nodes(config, topology)


def controllers(config: Config, topology: Topology) -> CgroupControllers:
    names = frozenset({"cpuacct", "cpuset"} if config.cores.acts else {"cpuacct"})
    if reserves(config):
        return CgroupControllers(names, names)
    return (
        CgroupControllers(names, frozenset({"cpuacct"}))
        if follows_load(config, topology)
        else CgroupControllers()
    )


def held(host: HostState, *classes: Qos) -> frozenset[int]:
    """The CPUs that groups of these classes hold."""
    reserved = host.cores.reserved.items()
    return frozenset(
        cpu
        for name, reservation in reserved
        if host.config.groups[name].qos in classes
        for cpu in reservation.held
    )


def for_batch(host: HostState) -> frozenset[int]:
    """All that BE may ever run on. It is never empty."""
    managed = frozenset(host.machine.cpus)
    return managed - held(host, Qos.LSE) - host.cores.topology.isolated or managed


def batch_wants(host: HostState) -> list[Want]:
    """These hold through a pause. They are not standing values, which would stay on BE after a stop."""
    top = host.layout.be
    if top is None or not host.cores.reserved:
        return []
    return [Want(top, CPUSET, for_batch(host), "LSE cores run nothing else")]


def standing(host: HostState) -> Standing:
    config, layout, topology = host.config, host.layout, host.cores.topology
    if not (reserves(config) or follows_load(config, topology)):
        return Standing()
    wants = list(_reservations(host))
    if layout.be:
        wants.append(Want(layout.be, CPUSET, frozenset(host.machine.cpus), "the managed CPUs"))
        if guards_nodes(config, topology):
            wants.append(Want(layout.be, CPUSET_MIGRATE, 1, "BE's pages leave a node that it has lost"))
    counted = [layout.be, *(layout.groups[name].own for name in host.cores.reserved)]
    on_v1 = "cpuacct" in host.machine.controllers
    return Standing(
        tuple(want for want in wants if want.setting.name not in host.machine.lacks),
        tuple((cgroup, _ACCOUNTING) for cgroup in counted if on_v1 and cgroup and cgroup.unit),
    )


def _reservations(host: HostState) -> Iterator[Want]:
    cores, layout = host.cores, host.layout
    if not (cores.reserved and layout.ls):
        return
    online = cores.topology.online
    unreserved = online - held(host, Qos.LSE, Qos.LSR)
    yield Want(layout.ls, CPUSET, online, "a group's CPUs lie within its parent's")
    for group in layout.service_groups():
        reservation = cores.reserved.get(group.name)
        if group.own and reservation and reservation.cpus:
            yield Want(group.own, CPUSET, frozenset(reservation.cpus), f"groups.{group.name}.cpus")
            if group.name in cores.bound:
                yield Want(group.own, CPUSET_MIGRATE, 1, "its pages follow its CPUs")
                yield Want(group.own, CPUSET_MEMS, reservation.nodes, "its memory lies beside its CPUs")
        elif group.own:
            yield Want(
                group.own, CPUSET, unreserved - cores.topology.isolated or unreserved, "the shared pool"
            )
    for cgroup in cores.neighbours:
        yield Want(cgroup, CPUSET, unreserved, "reserved cores are closed to other work")
