"""Moves BE between cores and nodes as services get busy and fall quiet. For the loop's thread."""

from collections.abc import Mapping

from colod.config import Qos
from colod.control.cores import lending
from colod.control.cores import nodes
from colod.control.cores import allowed
from colod.control.cores import standing
from colod.host.cores import sysfs
from colod.control.cores.lending import Lending
from colod.host.cores.locality import Locality
from colod.host.cores.locality import Pages
from colod.host.cores.locality import read_pages
from colod.host.cores.meter import Meter
from colod.control.cores.nodes import Node
from colod.control.cores.nodes import Shortage
from colod.control.cores.notes import Recorder
from colod.control.cores.allowed import Load
from colod.control.cores.allowed import AllowedCpus
from colod.apply.context import Context
from colod.model.layout import HostState
from colod.model.settings import CPUSET, CPUSET_MEMS, Want
from colod.core.readings.cpu import CpuUse

# How often each CPU is measured while that is only for show.
_RESTING_SECONDS = 2.0
# How often BE's pages are counted while a node is short. That read walks all of BE's cgroups.
_PAGES_SECONDS = 2.0


class Steering:
    """Other threads may read `room`, `load`, `lending` and `shortage`, which are replaced whole."""

    def __init__(self, context: Context) -> None:
        self.recorder = Recorder(context.events)
        self.meter = Meter(context.cgroups)
        self.load = self._acting_on = Load()
        self.has_batch = False
        self._cgroups = context.cgroups
        self._measured_at = 0.0
        self._pages: tuple[float, Pages | None] = (0.0, None)
        self.rest()

    def rest(self) -> None:
        self.room: AllowedCpus | None = None  # None while BE's CPUs are not being moved
        self.lending, self.shortage = Lending(), Shortage()
        self._readings: dict[str, tuple[float, float]] = {}  # of each lender: when, and its CPU time

    def follow(self, host: HostState) -> None:
        self._host, self._core_map = host, allowed.core_map(host)
        config, layout = host.config, host.layout
        self._lenders = {
            n: s for n, s in host.cores.reserved.items() if config.groups[n].qos is Qos.LSR and s.cpus
        }
        self._guards = self._core_map.smt or self._core_map.numa
        self._services = [c.path for group in layout.service_groups() if group.jobs for c in group.cgroups]
        self.has_batch = any(group.jobs for group in layout.be_groups())
        # colod's own services share a parent, which costs one counter for all of them.
        inside = any(len(group.jobs) > len(group.in_place) for group in layout.service_groups())
        services = [top for top in layout.service_tops() if inside or top is not layout.ls]
        top = layout.be if self._guards and layout.be and layout.be.inode else None
        self.meter.follow(top, services, standing.for_batch(host))

    def tick(self, snapshot: CpuUse, paused: bool, places: Mapping[str, Locality]) -> list[Want]:
        host, now = self._host, snapshot.time
        watching = self._guards and self.has_batch and bool(self._services)
        if watching or (host.cores.topology.has_numa and now - self._measured_at >= _RESTING_SECONDS):
            be_cpus = self.room.cpus if self.room else frozenset(host.machine.cpus)
            if use := self.meter.sample(now, snapshot.be_used, be_cpus):
                self._measured_at = now
                self.load = Load(
                    use.others, sum(snapshot.used.get(path, 0.0) for path in self._services), use.services
                )
        if paused or host.layout.be is None or not (self._guards or host.cores.reserved):
            self.rest()
            return []
        self._lend(now, keep=True)
        if watching and self._core_map.numa:
            self._watch_nodes(now, places)
        else:
            self.shortage = Shortage()
        self._acting_on = self.load if watching else Load()
        return self._decide(now)

    def recall(self, now: float) -> list[Want] | None:
        """Between ticks: takes cores back from BE as soon as their group has used a tick's allowance."""
        before = self.lending.lent
        if self.room is not None:
            self._lend(now, keep=False)
        return None if self.lending.lent == before else self._decide(now)

    def _lend(self, now: float, keep: bool) -> None:
        host, before, used, readings = self._host, self.lending, {}, {}
        for name in self._lenders:
            own = host.layout.groups[name].own
            if own and (seconds := self._cgroups.cpu_seconds(own.path)) is not None:
                readings[name] = now, seconds
                if (last := self._readings.get(name)) and seconds >= last[1]:
                    used[name] = (seconds - last[1]) / max(now - last[0], host.config.daemon.tick)
        if keep:
            self._readings = readings
        self.lending = lending.step(before, host.config.cores, self._lenders, now, used)
        self.recorder.lending(host, before, self.lending, used)

    def _watch_nodes(self, now: float, places: Mapping[str, Locality]) -> None:
        host, before = self._host, self.shortage
        serving: set[int] = set()
        for group in host.layout.service_groups():
            if group.jobs and (place := places.get(group.name) or host.cores.reserved.get(group.name)):
                serving |= place.nodes
        memory = sysfs.node_memory(host.cores.topology.memory_nodes)
        seen = {number: Node(m.usable, m.headroom, number in serving) for number, m in memory.items()}
        batch = {}
        if host.layout.be and (
            before.short_at or any(nodes.is_short(host.config, n) for n in seen.values())
        ):
            if now - self._pages[0] >= _PAGES_SECONDS:
                self._pages = now, read_pages(self._cgroups, host.layout.be.path)
            pages = self._pages[1]
            # Without an account of its own, any of the node's pages may be BE's.
            batch = pages.anonymous if pages else {number: m.anonymous for number, m in memory.items()}
        self.shortage = nodes.step(before, host.config, now, seen, batch)
        self.recorder.shortage(host.config, before, self.shortage, seen)

    def _decide(self, now: float) -> list[Want]:
        host, load, shortage = self._host, self._acting_on, self.shortage
        self.room = decided = allowed.step(
            self.room or AllowedCpus(), host.config, self._core_map, now, load, self.lending.lent, shortage.avoided
        )
        self.recorder.room(now, self._core_map, decided, load)
        top, wants = host.layout.be, []
        if top and decided.cpus and "cpuset" in host.machine.controllers:
            wants.append(Want(top, CPUSET, decided.cpus, "the cores that services leave"))
            if shortage.emptied and (left := host.cores.topology.memory_nodes - shortage.emptied):
                wants.append(Want(top, CPUSET_MEMS, left, "a service's node is short of memory"))
        return wants
