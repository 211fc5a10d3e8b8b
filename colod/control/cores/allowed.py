"""Decides which whole cores BE may run on, from where other work is busy."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from colod.config import Config, Qos
from colod.control.cores import standing
from colod.control.cores.placement import managed_cores
from colod.core.laws import remembered
from colod.core.readings.cores import CoreUse
from colod.enums import StrEnum
from colod.model.layout import HostState
from colod.model.topology import Core

# Services are busy on a node from this many CPUs, and this share of it.
_BUSY_NODE_CPUS, _BUSY_NODE_SHARE = 0.5, 0.1
_TOLERANCE = 0.1


class Why(StrEnum):
    """Why a core is closed to BE."""

    RESERVED = "reserved"
    SMT = "smt"
    NODE_CPU = "node_cpu"
    NODE_MEMORY = "node_memory"


class CoreMap(msgspec.Struct, frozen=True):
    """What `step` needs of the host's state, worked out once."""

    cores: tuple[Core, ...]  # all that BE may ever run on
    nodes: dict[int, tuple[int, ...]]  # the managed CPUs of each
    lenders: dict[int, str]  # the LSR group, by CPU
    smt: bool
    numa: bool
    least: int  # BE's floor, in CPUs


class Load(msgspec.Struct, frozen=True):
    others: dict[int, float] = {}  # the use of each CPU by all but BE
    services: float = 0.0  # their use in all
    located: dict[int, float] | None = None  # and of each CPU, if that is known

    @property
    def serving(self) -> dict[int, float]:
        return self.others if self.located is None else self.located


class AllowedCpus(msgspec.Struct, frozen=True):
    cpus: frozenset[int] = frozenset()
    closed: dict[int, Why] = {}  # by a core's first CPU
    troubled: dict[int, tuple[float, Why]] = {}  # the same, with when the cause was last seen


@remembered
def core_map(host: HostState) -> CoreMap:
    config, topology, allowed = host.config, host.cores.topology, standing.for_batch(host)
    nodes: dict[int, tuple[int, ...]] = defaultdict(tuple)
    cores = []
    for core in managed_cores(config, topology):
        nodes[core.node] += core.cpus
        if cpus := tuple(cpu for cpu in core.cpus if cpu in allowed):
            cores.append(msgspec.structs.replace(core, cpus=cpus))
    reserved = host.cores.reserved.items()
    return CoreMap(
        tuple(cores),
        dict(nodes),
        {
            cpu: name
            for name, reservation in reserved
            if config.groups[name].qos is Qos.LSR
            for cpu in reservation.held
        },
        standing.smt_method(config, topology) == standing.BY_CPUSET,
        standing.guards_nodes(config, topology),
        max(1, math.ceil(len(host.machine.cpus) * config.cpu.min_percent / 100)),
    )


def load_of(use: CoreUse, be_used: float, be_cpus: frozenset[int], services_used: float) -> Load:
    """Where BE's time is not counted by CPU, it is shared out among `be_cpus`."""
    if (batch := use.be) is None:
        shared = {cpu: used for cpu, used in use.busy.items() if cpu in be_cpus}
        part = be_used / max(sum(shared.values()), 0.01)
        batch = {cpu: used * part for cpu, used in shared.items()}
    others = {cpu: min(1.0, max(0.0, used - batch.get(cpu, 0.0))) for cpu, used in use.busy.items()}
    # The CPUs that are not counted are those that BE never gets, and there all work is a service's.
    return Load(others, services_used, None if use.services is None else others | use.services)


def cpu_headroom(config: Config, cpus: tuple[int, ...], others: Mapping[int, float]) -> float:
    """A node's CPUs x node_percent - what services and the system use there, never below 0."""
    return max(0.0, len(cpus) * config.cores.node_percent / 100 - sum(others.get(cpu, 0.0) for cpu in cpus))


def step(
    before: AllowedCpus,
    config: Config,
    core_map: CoreMap,
    now: float,
    load: Load,
    lent: frozenset[str],
    short_nodes: frozenset[int] = frozenset(),
) -> AllowedCpus:
    """A core is lost at once, and comes back after `quiet_for`. BE keeps off the CPUs of `short_nodes`."""
    troubled = {
        first: seen for first, seen in before.troubled.items() if now - seen[0] < config.cores.quiet_for
    }
    closed = {
        core.cpus[0]: Why.RESERVED
        for core in core_map.cores
        if core.cpus[0] in core_map.lenders and core_map.lenders[core.cpus[0]] not in lent
    }
    offered = [core for core in core_map.cores if core.cpus[0] not in closed]
    for core, why in _problems(before, config, core_map, offered, load, short_nodes):
        troubled[core.cpus[0]] = now, why
    closed |= {core.cpus[0]: troubled[core.cpus[0]][1] for core in offered if core.cpus[0] in troubled}
    cpus = {cpu for core in offered if core.cpus[0] not in closed for cpu in core.cpus}
    if len(cpus) < core_map.least:
        # The floor is made of the quietest cores; among much the same, of those that BE is on already.
        for core in sorted(
            offered, key=lambda c: (_use(c, load) - 0.25 * (c.cpus[0] in before.cpus), c.cpus)
        ):
            if len(cpus) < core_map.least and core.cpus[0] in closed:
                del closed[core.cpus[0]]
                cpus.update(core.cpus)
    return AllowedCpus(frozenset(cpus), closed, troubled)


def _problems(
    before: AllowedCpus,
    config: Config,
    core_map: CoreMap,
    offered: list[Core],
    load: Load,
    short_nodes: frozenset[int],
) -> Iterator[tuple[Core, Why]]:
    busy = config.cores.busy_percent / 100
    serving = load.located is not None or load.services >= busy
    by_node: dict[int, list[Core]] = defaultdict(list)
    # Where services are not told from other work, they are on no more cores than their use can account for.
    suspects = sorted(offered, key=lambda core: -_peak(core, load))
    shared = set(suspects if load.located is not None else suspects[: int(load.services / busy)])
    for core in offered:
        if core.node in short_nodes:
            yield core, Why.NODE_MEMORY
        elif core in shared and core_map.smt and len(core.cpus) > 1 and _peak(core, load) >= busy:
            yield core, Why.SMT
        else:
            by_node[core.node].append(core)
    for node, cores in by_node.items() if serving and core_map.numa else ():
        cpus = core_map.nodes[node]
        if sum(load.serving.get(cpu, 0.0) for cpu in cpus) < max(
            _BUSY_NODE_CPUS, _BUSY_NODE_SHARE * len(cpus)
        ):
            continue
        left = cpu_headroom(config, cpus, load.others) + _TOLERANCE
        for core in sorted(
            cores, key=lambda c: (_peak(c, load) >= busy, c.cpus[0] not in before.cpus, c.cpus)
        ):
            left -= len(core.cpus)
            if left < 0:
                yield core, Why.NODE_CPU


def _peak(core: Core, load: Load) -> float:
    return max(load.serving.get(cpu, 0.0) for cpu in core.cpus)


def _use(core: Core, load: Load) -> float:
    return sum(load.others.get(cpu, 0.0) for cpu in core.cpus)
