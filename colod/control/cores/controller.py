"""Moves BE between cores and nodes as services get busy and fall quiet."""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from colod.control.cores import allowed, lending, nodes, notes, replies, standing
from colod.control.cores.allowed import AllowedCpus, Load
from colod.control.cores.lending import Lending
from colod.control.cores.nodes import Node, Shortage
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.laws import remembered
from colod.core.snapshot import AT_REST, EACH_TICK, Needs, Snapshot, Source
from colod.model.layout import Cgroup, HostState
from colod.model.settings import CPUSET, CPUSET_MEMS, Want
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import FeatureStatus

_RECALL_SECONDS = 0.05
# The pace of what is dear to read, or only for show; and the least time between two events on BE's CPUs.
_SLOW_SECONDS = 2.0


class CoresState(msgspec.Struct, frozen=True):
    allowed: AllowedCpus | None = None  # None while BE's CPUs are not being moved
    load: Load = Load()
    lending: Lending = Lending()
    shortage: Shortage = Shortage()
    counts_pages: bool = False  # a node is short, so it matters where BE's pages are
    told: tuple[float, frozenset[int]] = (-math.inf, frozenset())  # when the lost cores were last told of


@remembered
def _is_needed(host: HostState) -> bool:
    topology = host.cores.topology
    return bool(host.cores.reserved) or topology.has_numa or standing.follows_load(host.config, topology)


@remembered
def _watched(host: HostState) -> list[Cgroup]:
    """The services whose cores and nodes BE has to keep off, while it has jobs."""
    watching = standing.follows_load(host.config, host.cores.topology) and host.layout.has_be_jobs
    return [c for group in host.layout.service_groups() if watching and group.jobs for c in group.cgroups]


class CoresController(Controller[CoresState]):
    name = "cores"

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        return standing.controllers(host.config, host.cores.topology)

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def start(self) -> CoresState:
        return CoresState()

    def needs(self, state: CoresState, host: HostState, snapshot: Snapshot) -> Needs:
        if not _is_needed(host):
            return {}
        needs = {Source.CPU: AT_REST}
        if host.cores.topology.has_numa:
            needs |= {Source.CORES: _SLOW_SECONDS, Source.LOCALITY: _SLOW_SECONDS}
        if _watched(host):
            needs |= {Source.CPU: EACH_TICK, Source.CORES: EACH_TICK}
            needs |= {Source.NODES: EACH_TICK} if allowed.core_map(host).numa else {}
            needs |= {Source.BE_PAGES: _SLOW_SECONDS} if state.counts_pages else {}
        if host.layout.be and lending.lenders(host):
            borrows = bool(state.lending.lent) and host.layout.has_be_jobs
            needs[Source.LENDERS] = _RECALL_SECONDS if borrows else EACH_TICK
        return needs

    def step(self, state: CoresState, inputs: Inputs) -> Decision[CoresState]:
        host, snapshot, now = inputs.host, inputs.snapshot, inputs.snapshot.time
        if not _is_needed(host):
            return Decision(CoresState())
        config, core_map, top, load = host.config, allowed.core_map(host), host.layout.be, state.load
        if snapshot.cores and snapshot.cpu and Source.CORES in snapshot.fresh:
            be_cpus = state.allowed.cpus if state.allowed else frozenset(host.machine.cpus)
            load = allowed.load_of(
                snapshot.cores, snapshot.cpu.be_used, be_cpus, snapshot.cpu.used_by(_watched(host))
            )
        if top is None or not (core_map.smt or core_map.numa or host.cores.reserved):
            return Decision(CoresState(load=load))

        lent = lending.step(state.lending, config.cores, lending.lenders(host), now, snapshot.lenders or {})
        told = list(notes.lent(host, state.lending, lent, snapshot.lenders or {}))
        state = _watch_nodes(replace(state, load=load, lending=lent), host, snapshot, told)
        acting_on = load if _watched(host) else Load()
        decided = allowed.step(
            state.allowed or AllowedCpus(),
            config,
            core_map,
            now,
            acting_on,
            lent.lent,
            state.shortage.avoided,
        )
        if now - state.told[0] >= _SLOW_SECONDS and (lost := notes.lost_cores(decided)) != state.told[1]:
            told.append(notes.moved(core_map, decided, acting_on))
            state = replace(state, told=(now, lost))

        wants, emptied = [], state.shortage.emptied
        if decided.cpus and "cpuset" in host.machine.controllers:
            wants.append(Want(top, CPUSET, decided.cpus, "the cores that services leave"))
            if emptied and (left := host.cores.topology.memory_nodes - emptied):
                wants.append(Want(top, CPUSET_MEMS, left, "a service's node is short of memory"))
        return Decision(replace(state, allowed=decided), wants, notes=told)

    def status(self, state: CoresState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        return replies.status(host, state.allowed, state.lending.lent, snapshot.cores)

    def group_figures(
        self, state: CoresState, host: HostState, snapshot: Snapshot, group: str
    ) -> dict[str, Any]:
        return replies.group_figures(host, group, (snapshot.locality or {}).get(group))


def _watch_nodes(state: CoresState, host: HostState, snapshot: Snapshot, told: list[Note]) -> CoresState:
    if not (snapshot.nodes and _watched(host) and allowed.core_map(host).numa):
        return replace(state, shortage=Shortage(), counts_pages=False)
    serving: set[int] = set()
    for group in host.layout.service_groups():
        place = (snapshot.locality or {}).get(group.name) or host.cores.reserved.get(group.name)
        serving |= place.nodes if place and group.jobs else set()
    seen = {
        number: Node(each.usable, each.headroom, number in serving) for number, each in snapshot.nodes.items()
    }
    short = bool(state.shortage.short_at) or any(nodes.is_short(host.config, node) for node in seen.values())
    if short and snapshot.be_pages is None:
        return replace(state, counts_pages=True)
    pages = snapshot.be_pages.movable if snapshot.be_pages else {}
    shortage = nodes.step(state.shortage, host.config, snapshot.time, seen, pages)
    told += notes.closed_nodes(host.config, state.shortage, shortage, seen)
    return replace(state, shortage=shortage, counts_pages=short)
