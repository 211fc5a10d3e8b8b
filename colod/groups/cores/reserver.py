"""The part of each of the reconciler's passes that places groups, and clears their cores of other work."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from colod.apply.context import Context
from colod.apply.settings.channel import STANDING
from colod.apply.tasks.cookies import Cookies
from colod.apply.tasks.masks import Masks
from colod.apply.tasks.pins import Allowed, Pins
from colod.apply.tasks.system_cpuset import SystemCpuset
from colod.config import Config, Qos
from colod.config.vendor import VendorFile
from colod.control.cores import binding, placement, standing
from colod.cpulist import format_cpus
from colod.groups.cores.displaced import displaced
from colod.groups.cores.store import Store
from colod.groups.drivers.base import Driver
from colod.host.cores import sysfs
from colod.host.cores.locality import read_pages
from colod.host.kernel import cpus
from colod.model.layout import Cgroup, HostState, Layout, Reservations
from colod.model.settings import CPUSET
from colod.model.status import Problem
from colod.model.topology import CoreReservation, Topology
from colod.text import size_text

_UNITS = (".slice", ".scope", ".service", ".mount", ".socket", ".swap")


class Reserver:
    """For the reconciler's thread. A pass calls `begin`, then `survey` and `apply` in turns, then `finish`."""

    def __init__(self, config: Config, context: Context, driver: Driver) -> None:
        self._context, self._cgroups, self._driver = context, context.cgroups, driver
        self._store = Store(Path(config.daemon.state_dir))
        self._pins = Pins(context.cgroups, context.journal, context.systemd)
        self._system_cpuset = SystemCpuset(context.cgroups, context.journal)
        self._masks = Masks(context.journal)
        self._cookies = Cookies(context.cgroups, context.journal)
        self._config: Config | None = None
        self.topology = Topology()
        self._reserved: dict[str, CoreReservation] = {}
        self._applied = Reservations()
        self._bound: dict[str, frozenset[int]] = {}  # in fact, and not only as an observer would have it
        self._unbound: dict[str, Problem] = {}
        self._displaced: list[Problem] | None = None  # None when that has to be looked into
        self._problems: tuple[Problem, ...] = ()
        self._acts = self._confines = self._gathers = False

    def begin(self, config: Config, thorough: bool) -> bool:
        """Tells whether the pass has to be thorough."""
        before = self.topology
        if changed := cpus.online() ^ before.online:
            sysfs.await_hotplug(changed if before.cores else ())
            self.topology = sysfs.topology()
        if self.topology.core_scheduling and self._has_group_identity():
            self.topology = replace(self.topology, core_scheduling=False)
        self._acts = config.cores.acts and not self._context.dry_run
        if change := config is not self._config or self.topology != before:
            self._config = config
            self._place(config)
            thorough |= bool(self._reserved)
        self._confines = self._acts and bool(self._reserved) and config.cores.confine_system
        if thorough:
            self._keep_pins(change)
        return thorough

    def _has_group_identity(self) -> bool:
        """Some kernels of Anolis lock up when a thread has both that and a core-scheduling cookie."""
        tree = self._cgroups.tree("cpu")
        return tree is not None and tree.has(self._driver.top(True).path, VendorFile.IDENTITY)

    def _place(self, config: Config) -> None:
        before, self._reserved = self._reserved, {}
        if config.cores.enabled:
            self._reserved = placement.place(config, self.topology, self._store.choices)
            self._store.choices = placement.choices(config, self._reserved)
        for name, reservation in self._reserved.items():
            if reservation != before.get(name):
                where = f"CPUs {format_cpus(reservation.cpus)} of node {format_cpus(reservation.nodes)}"
                self._context.events.record(
                    "cores.place",
                    f"{'placed' if self._acts else 'would place'} {name} on "
                    f"{where if reservation.cpus else 'the shared pool'}; it asks for {reservation.asked}",
                    applied=self._acts,
                    group=name,
                    cpus=format_cpus(reservation.cpus),
                    before=format_cpus(before[name].cpus) if name in before else None,
                    asked=reservation.asked,
                )

    def _keep_pins(self, change: bool = True) -> None:
        """Comes before anything that changes a cpuset, or moves threads between two."""
        if self._acts and self._reserved:
            scope = "/" if self._confines else self._driver.top(False).path
            self._pins.note(scope, self._driver.top(True).path, change)
        elif not self._context.dry_run:
            self._pins.note_again()

    def survey(self, config: Config, layout: Layout) -> Reservations:
        if not self._reserved:
            return Reservations(self.topology, problems=self._problems)
        bound = frozenset(name for name in self._reserved if self._binds(config, layout, name))
        neighbours = self._neighbours(config, layout)
        return Reservations(self.topology, self._reserved, bound, neighbours, self._problems)

    def _binds(self, config: Config, layout: Layout, name: str) -> bool:
        reservation, own, nodes = self._reserved[name], layout.groups[name].own, self.topology.memory_nodes
        unbound = self._unbound.pop(name, None)
        if config.groups[name].bind_memory is False or not (
            own and reservation.nodes and reservation.nodes < nodes
        ):
            return False
        pages = found.anonymous if (found := read_pages(self._cgroups, own.path)) else {}
        memory = sysfs.node_memory(reservation.nodes).values()
        usable, headroom = sum(node.usable for node in memory), sum(node.headroom for node in memory)
        if not binding.fits(pages, reservation.nodes, usable, headroom, fitted=unbound is None):
            self._unbound[name] = unbound or Problem(
                f"group {name}'s memory is not bound, because it holds {size_text(sum(pages.values()))}, and "
                f"node {format_cpus(reservation.nodes)} has {size_text(headroom)} of its {size_text(usable)} left",
                'give it placement = "spread", or bind_memory = false',
            )
            return False
        # Once bound, it has no remote pages but those that the kernel could not move.
        remote = binding.remote(found.movable if found else {}, reservation.nodes)
        if remote > binding.MOST_MOVED and self._bound.get(name) != reservation.nodes:
            self._unbound[name] = Problem(
                f"group {name}'s memory is not bound, because moving {size_text(remote)} of it to node "
                f"{format_cpus(reservation.nodes)} would keep the host from starting units meanwhile",
                "restart its services, or set bind_memory = false",
            )
            return False
        return self._ready(own.path)

    def _ready(self, path: str) -> bool:
        """A value is wanted only once its file is there, so that colod sees the original before systemd writes."""
        tree = self._cgroups.tree("cpuset")
        if tree is None or not self._acts:
            return tree is not None
        with suppress(OSError):
            return bool(tree.read(path, CPUSET.name)) or not tree.v1  # on v1, an empty one holds nothing
        return False

    def _neighbours(self, config: Config, layout: Layout) -> tuple[Cgroup, ...]:
        """The cgroups that hold all work which is in no group's own."""
        tree, driver = self._cgroups.tree("cpuset"), self._driver
        if tree is None or layout.ls is None:
            return ()
        homes = {group.own.path for group in layout.groups.values() if group.own}
        found = [driver.child(layout.ls, *entry) for entry in tree.children(layout.ls.path).items()]
        found = [cgroup for cgroup in found if cgroup.path not in homes]
        if config.cores.confine_system:
            system = f"/{driver.prefix}_system"
            # Under systemd, v2's root holds only kernel threads.
            self._gathers = tree.v1 or driver.name != "systemd"
            if self._confines and self._gathers:
                self._system_cpuset.make(system)
            tops = {top.path for top in (layout.be, layout.ls) if top}
            for name, inode in tree.children("/").items():
                path, is_unit = f"/{name}", not self._gathers and name.endswith(_UNITS)
                if path not in tops and (not name.endswith(".mount") or tree.populated(path)):
                    unit = name.removeprefix("_") if is_unit else None
                    found.append(Cgroup(path, unit, owned=path == system, inode=inode))
        return tuple(sorted((c for c in found if self._ready(c.path)), key=lambda cgroup: cgroup.path))

    def apply(self, host: HostState) -> None:
        """Comes before the standing values are written."""
        if (host.cores.reserved, host.cores.neighbours) != (self._applied.reserved, self._applied.neighbours):
            self._keep_pins()
            self._displaced = None
        self._applied = host.cores
        self._bound = {name: host.cores.reserved[name].nodes for name in host.cores.bound if self._acts}
        wants = standing.batch_wants(host) if self._acts else ()
        self._context.actuator.values.want(f"{STANDING} cores", wants)

    def finish(self, host: HostState, thorough: bool) -> None:
        config, reserving = host.config, self._acts and bool(self._reserved)
        if self._confines and self._gathers:
            self._system_cpuset.gather(self._keep_pins)
        else:
            self._system_cpuset.dissolve()
        tagged = self._acts and standing.smt_method(config, self.topology) == standing.CORE_SCHEDULING
        tagged = tagged and not self._has_group_identity()
        self._cookies.sync(
            [j.cgroup for g in host.layout.be_groups() for j in g.jobs] if tagged else [], thorough
        )
        if self._pins.noted and not reserving:
            self._context.actuator.values.verify_all(count=False)  # what a crashed daemon left
        self._pins.settle(last=not reserving)
        if thorough:
            closed = standing.held(host, Qos.LSE) if self._confines else frozenset()
            self._masks.sync(closed, config.cores.move_interrupts)
        if self._acts:
            self._store.save()
        self._problems = self._find_problems(host, thorough) if self._acts else ()

    def _find_problems(self, host: HostState, thorough: bool) -> tuple[Problem, ...]:
        parts = (self._store, self._pins, self._system_cpuset, self._masks, self._cookies)
        found = [
            Problem(part.problem, "remove the cause; colod keeps trying") for part in parts if part.problem
        ]
        found += [problem for name, problem in self._unbound.items() if name in self._reserved]
        if thorough or self._displaced is None:
            self._displaced = list(displaced(self._cgroups, self._context.actuator.values, host))
        found += self._displaced
        if host.cores.neighbours:
            allowed, reserved = Allowed(self._cgroups), standing.held(host, Qos.LSE, Qos.LSR)
            found += [
                Problem(
                    f"{cgroup.path} may still run on the reserved CPUs {format_cpus(overlap)}",
                    "if its own cpuset names only reserved CPUs, change that or the reservation",
                )
                for cgroup in host.cores.neighbours
                if (overlap := allowed.in_cgroup(cgroup.path) & reserved) and self._ready(cgroup.path)
            ]
        return tuple(found)
