"""The driver for systemd hosts: tops and groups are slices, and jobs are scopes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from colod.apply.journal import Journal
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.host.cgroups.listings import Listings
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.host.systemd.bus import BusError, NoSuchUnitError, Systemd
from colod.model.containers import engine_made
from colod.model.layout import Cgroup, JobKind, is_copy, is_within, lineage
from colod.model.restrictions import Restrictions
from colod.model.settings import CPU_WEIGHT, IO_MAX, UINT64_MAX, Manager, Property, own_cgroup

# The v1 controllers whose directories systemd makes. It ignores the others.
_SYSTEMDS_OWN = frozenset({"cpu", "cpuacct", "io", "memory", "devices", "pids", "name=systemd"})


def _escaped(name: str) -> str:
    """In a slice's name, a dash starts a new level."""
    return name.replace("-", r"\x2d")


def _unit_name(directory: str) -> str:
    """systemd puts an underscore before a name that could be taken for a control file."""
    return directory.removeprefix("_")


class SystemdDriver(Driver):
    name = "systemd"

    def __init__(self, prefix: str, cgroups: Cgroups, journal: Journal, systemd: Systemd) -> None:
        super().__init__(prefix, cgroups, journal)
        self._systemd = systemd
        self._main_names: dict[str, str] = {}

    def top(self, be: bool) -> Cgroup:
        unit = f"{_escaped(self.prefix)}_{'be' if be else 'ls'}.slice"
        return Cgroup(f"/{unit}", unit, True, be)

    def group(self, top: Cgroup, name: str) -> Cgroup:
        return self.child(top, f"{top.path[1:].removesuffix('.slice')}-{_escaped(name)}.slice")

    def child(self, parent: Cgroup, name: str, inode: int = 0) -> Cgroup:
        is_job = parent.path.count("/") >= 2 and not is_copy(f"{parent.path}/{name}")
        owned = not is_job or self.job_kind(name) is not JobKind.UNIT
        unit = None if engine_made(f"/{name}") else _unit_name(name)  # a container's gets no property
        return Cgroup(f"{parent.path}/{name}", unit, owned, parent.be, inode)

    def copy(self, parent: Cgroup, name: str) -> Cgroup:
        return self.child(parent, f"{os.path.basename(parent.path).removesuffix('.slice')}-{name}.slice")

    def make_copy(self, copy: Cgroup, controllers: frozenset[str], restrictions: Restrictions) -> None:
        """A transient slice takes its properties along when it ends."""
        assert copy.unit
        properties = list(restrictions.properties(Restrictions()))
        if self._systemd.load(copy.unit, "Transient", "Unit"):  # it has stopped, but is still loaded
            self._systemd.set(copy.unit, properties)
        else:
            description = Property(
                "Description", "s", "The limits of the unit that these colod jobs came from"
            )
            self._systemd.start_transient(copy.unit, [description, *properties])
        self.make(copy, controllers)

    def restrict(self, cgroup: Cgroup, wanted: Restrictions, before: Restrictions) -> None:
        with suppress(NoSuchUnitError):
            self._systemd.call("GetUnit", "s", cgroup.unit)
            self._systemd.set(cgroup.unit or "", list(wanted.properties(before)))

    def leaves(self, tree: Tree) -> bool:
        return not tree.v1 or bool(tree.controllers & _SYSTEMDS_OWN)

    def home(self, tree: Tree, origin: Mapping[str, str]) -> str:
        """On v1, a unit gets its cgroup under a controller only with its first limit, which may come after the move."""
        then, unit = origin.get(tree.key, "/"), origin.get(self.cgroups.primary.key, "/")
        if not (tree.v1 and self.leaves(tree) and is_within(unit, then)):
            return then
        return next((level for level in reversed(lineage(unit)) if tree.has(level)), then)

    def job_name(self, kind: JobKind, tag: str) -> str:
        return f"{self.prefix}-{kind}-{tag}.scope"

    def job_kind(self, name: str) -> JobKind:
        ours = (kind for kind in (JobKind.RUN, JobKind.MATCH) if name.startswith(f"{self.prefix}-{kind}-"))
        return next(ours, JobKind.UNIT) if name.endswith(".scope") else JobKind.UNIT

    def units(self, listings: Listings | None = None) -> dict[str, Cgroup]:
        found, slices = {}, [""]
        while slices:
            parent = slices.pop()
            for name, inode in (listings or self.cgroups.primary).children(parent or "/").items():
                if name.endswith((".service", ".scope", ".slice")):
                    found[_unit_name(name)] = Cgroup(f"{parent}/{name}", _unit_name(name), inode=inode)
                if name.endswith(".slice"):
                    slices.append(f"{parent}/{name}")
        return found

    def alias_of(self, name: str) -> str:
        """While the bus is away, the last answer stands, or the unit would drop out of its group."""
        try:
            self._main_names[name] = str(self._systemd.get(name, "Id", "Unit"))
        except NoSuchUnitError:
            self._main_names.pop(name, None)
        except BusError:
            pass
        return self._main_names.get(name, name)

    def _own_trees(self, controllers: frozenset[str]) -> list[Tree]:
        unmanaged = (tree for tree in self.cgroups.trees if tree.v1 and not tree.controllers & _SYSTEMDS_OWN)
        return [tree for tree in unmanaged if tree.controllers & controllers]

    def _start(self, cgroup: Cgroup, pid: int | None, properties: Sequence[Property]) -> None:
        unit = cgroup.unit or ""
        if pid is not None:
            properties = [*self._own_cgroups(cgroup), *properties]
            self._start_scope(unit, os.path.basename(os.path.dirname(cgroup.path)), pid, properties)
        elif not self.cgroups.primary.has(cgroup.path):
            self._systemd.start(unit)
        if not self.cgroups.primary.has(cgroup.path):
            raise ColodError(f"systemd could not start {unit}", f"see `systemctl status '{unit}'`")

    def _own_cgroups(self, job: Cgroup) -> Iterator[Property]:
        """A batch job goes under the cpu and io controllers if its group is, so that it can be held alone."""
        for setting in (CPU_WEIGHT, IO_MAX[0]) if job.be else ():
            tree = self.cgroups.tree(setting.controller)
            if tree and tree.has(lineage(job.path)[1], setting.files(tree.v1)[0]):
                yield from filter(None, [own_cgroup(setting.controller, Manager(0, tree.v1))])

    def make_unannounced(self, job: Cgroup, controllers: frozenset[str], pid: int) -> None:
        """Makes the directories that the scope will have, and which systemd then takes over."""
        parent, memory = os.path.dirname(job.path), self.cgroups.tree("memory")
        if memory and not memory.v1 and "memory" in controllers:
            with suppress(OSError):  # the group itself is charged then
                memory.write(parent, "cgroup.subtree_control", "+memory")
        try:
            for tree in (self.cgroups.primary, memory, self.cgroups.tree("name=systemd")):
                if tree and (tree == self.cgroups.primary or tree.has(parent)):
                    tree.make(job.path)
        except OSError as error:
            raise ColodError(f"cannot make the cgroup {job.path}: {error.strerror}") from None
        self.make(job, controllers)
        self.attach(job.path, pid)

    def announce(self, job: Cgroup, pid: int, properties: Sequence[Property]) -> None:
        try:
            self._systemd.call("GetUnit", "s", job.unit)  # a colod that was killed may have got this far
        except NoSuchUnitError:
            self._start(job, pid, properties)

    def _start_scope(self, unit: str, parent: str, pid: int, properties: Sequence[Property]) -> None:
        self._systemd.start_transient(
            unit,
            [
                Property("Description", "s", "colod job"),
                Property("Slice", "s", parent),
                Property("PIDs", "au", [pid]),
                Property("CollectMode", "s", "inactive-or-failed"),
                Property("TasksMax", "t", UINT64_MAX),  # a scope's default would be a new limit on the job
                *properties,
            ],
            alone=True,  # or a binding would start the unit that it names
        )

    def _stop(self, cgroup: Cgroup) -> None:
        # A scope normally ends with its last process, and someone else's unit is not colod's to stop.
        for path in self.cgroups.primary.walk(cgroup.path):
            ours = path.endswith(".slice") or self.job_kind(os.path.basename(path)) is not JobKind.UNIT
            # A service that waits may have an empty cgroup here, and would fail to start if that went with the slice.
            ours = ours and not any(below.endswith(".service") for below in self.cgroups.primary.walk(path))
            if ours and self.cgroups.primary.has(path) and not self.cgroups.primary.populated(path):
                try:
                    self._systemd.stop_alone(os.path.basename(path))
                except NoSuchUnitError:  # a job that ended before it was announced
                    for tree in self.cgroups.trees:
                        tree.remove(path)

    def to_fallback_scope(self, pid: int, properties: Sequence[Property]) -> None:
        self._start_scope(f"{self.prefix}-released-{pid}.scope", "system.slice", pid, properties)
