"""Keeps systemd from undoing what container engines have put in cgroups that it does not know.

On v1, whenever a slice gains or loses a controller, systemd moves every process below it into the slice's own
cgroup there, and removes what is left empty. The root slice is no exception: the first IOAccounting= on the host
takes every container out of its blkio cgroup, and so from under its disk limits.

On v2, it switches off the controllers that none of a slice's units needs.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from colod.apply.journal import ContainersRecord, Journal, JournalError, ValueRecord
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.host.systemd.bus import BusError, Systemd
from colod.model.containers import engine_made
from colod.model.layout import Cgroup, Layout, is_within, lineage
from colod.model.settings import CPU_MAX, CPU_WEIGHT, IO_BFQ_WEIGHT, IO_MAX, Property, Setting, named

_SYSTEMDS = frozenset({"cpu", "cpuacct", "io", "memory", "devices", "pids"})
# colod's properties can take only these controllers away from a slice.
_LIMITS: tuple[Setting[Any], ...] = (CPU_WEIGHT, CPU_MAX, *IO_MAX, IO_BFQ_WEIGHT)

_Limits = dict[str, str]  # by the setting's name in the journal


class ContainerCgroups:
    """It blocks. Call `note` before a property changes, and `mend` after the last that does."""

    def __init__(self, cgroups: Cgroups, journal: Journal, systemd: Systemd) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._systemd = systemd
        self._noted: ContainersRecord | None = None
        self._anchored: set[Cgroup] = set()

    def note(self) -> None:
        if self._noted:
            return
        self.mend()  # what a crashed daemon left
        paths = list(self._made("/"))
        trees = [tree for tree in self._trees() if not tree.controllers.isdisjoint({"cpu", "io"})]
        limits = {
            tree.key: {path: self._limits(tree, path) for path in paths if tree.has(path)} for tree in trees
        }
        self._noted = ContainersRecord(Cgroup("/"), "", limits if paths else {})
        if paths:
            with suppress(JournalError):  # on a full disk, properties must still be restored
                self._journal.put(self._noted)

    def mend(self) -> None:
        stored = self._journal.get(ContainersRecord, "/")
        noted, self._noted = self._noted or stored, None
        if not (noted and noted.limits):
            return
        self._systemd.ping()  # it moves processes after it has replied, but before its next reply
        alive = set(self._made("/"))
        for tree in self._trees():
            for path, limits in sorted(noted.limits.get(tree.key, {}).items()):
                if path in alive and not tree.has(path):
                    _remake(tree, path, limits)
        self._put_back(alive)
        if stored:
            self._journal.drop(stored)

    def keep(self, layout: Layout) -> None:
        """Looks after the containers that an engine's cgroupfs manager has put in a group's slice."""
        hosts = {
            group.own: paths
            for group in layout.groups.values()
            if group.own and group.own.unit
            if (
                paths := [
                    j.cgroup.path for j in group.jobs if j.container and _is_unknown(j.cgroup, group.own)
                ]
            )
        }
        self._anchored &= hosts.keys()
        for own, paths in hosts.items():
            self._put_back(made for path in paths for made in self._made(path))
            if self._cgroups.kind == "v2" and own not in self._anchored:
                self._anchor(own)

    def _anchor(self, own: Cgroup) -> None:
        """Gives a slice a unit without processes that needs every controller. It ends when the slice does."""
        assert own.unit
        unit = f"{own.unit.removesuffix('.slice')}-anchor.service"
        needs = [Property("BindsTo", "as", [own.unit]), Property("Delegate", "b", True)]
        with suppress(BusError):  # it exists, or systemd is away
            self._systemd.start_anchor(unit, own.unit, needs)
        with suppress(BusError):  # the next pass tries again
            self._systemd.get(unit, "Id", "Unit")
            self._anchored.add(own)

    def _trees(self) -> list[Tree]:
        return [tree for tree in self._cgroups.trees if tree.v1 and tree.controllers & _SYSTEMDS]

    def _made(self, under: str) -> Iterator[str]:
        """The engines' cgroups that hold processes, as the v1 freezer has them, which systemd leaves alone."""
        if (freezer := self._cgroups.tree("freezer")) and freezer.v1:
            yield from (path for path in freezer.walk(under) if engine_made(path) and freezer.populated(path))

    def _limits(self, tree: Tree, path: str) -> _Limits:
        """The container's own, without what colod has set."""
        found = {}
        for row in (row for row in _LIMITS if row.controller in tree.controllers):
            with suppress(OSError):
                content = " ".join(tree.read(path, name) for name in row.v1)
                keys = (line.split()[0] for line in content.split("\n") if line)
                for setting in [row] if row.field is None else map(row.at, keys):
                    text, record = (
                        setting.pick(content, True),
                        self._journal.get(ValueRecord, path, repr(setting)),
                    )
                    if record and row.codec.is_among(text, record.ours, True):
                        text = record.original
                    found[repr(setting)] = text
        return found

    def _put_back(self, paths: Iterable[str]) -> None:
        """Only a process that is above its container's cgroup, where systemd leaves it, is moved."""
        freezer, trees = self._cgroups.tree("freezer"), self._trees()
        for path in paths:
            for tree in (tree for tree in trees if tree.has(path)):
                assert freezer
                # One that forks meanwhile leaves a child behind.
                for _ in range(3):
                    if not (strays := _members(freezer, path) - _members(tree, path)):
                        break
                    for pid in strays:
                        with suppress(OSError, KeyError):
                            places = self._cgroups.locate(pid)
                            if places[freezer.key] == path and is_within(path, places[tree.key]):
                                tree.attach(path, pid)


def _is_unknown(cgroup: Cgroup, own: Cgroup) -> bool:
    return is_within(cgroup.path, own.path) and not cgroup.path.endswith(".scope")


def _members(tree: Tree, path: str) -> set[int]:
    try:
        return set(filter(None, map(int, tree.read(path, "cgroup.procs").split())))
    except OSError:
        return set()


def _remake(tree: Tree, path: str, limits: _Limits) -> None:
    with suppress(OSError):
        for level in lineage(path):
            tree.make(level)
    for label, text in limits.items():
        if (setting := named(label)) and text != (default := setting.codec.format(setting.default, True)):
            with suppress(OSError):
                for step in setting.codec.steps(default, text, True):
                    tree.write(path, setting.v1[step.file], setting.spell(step.text, True))
