"""The driver for hosts without systemd: colod makes its directories itself."""

import errno
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import psutil

from colod.apply.journal import ControllerRecord, JournalError, TopRecord
from colod.apply.settings import cpusets
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.host.cgroups.listings import Listings
from colod.host.cgroups.tree import Tree, is_gone
from colod.host.kernel import process
from colod.host.kernel.affinity import pinning_kept
from colod.model.containers import engine_made
from colod.model.layout import Cgroup, JobKind, lineage
from colod.model.restrictions import Restrictions
from colod.model.settings import SETTINGS, Property, Setting

# The v2 controllers that reach below the top: to groups, and on to jobs.
_NOT_FOR_BE_GROUPS = frozenset({"cpuset"})
_FOR_JOBS = {False: frozenset({"memory"}), True: frozenset({"memory", "cpu", "io"})}  # by whether they are BE


class CgroupfsDriver(Driver):
    name = "cgroupfs"

    def top(self, be: bool) -> Cgroup:
        return Cgroup(f"/{self.prefix}_{'be' if be else 'ls'}", None, True, be)

    def group(self, top: Cgroup, name: str) -> Cgroup:
        # The bare name could be that of a control file, such as "tasks".
        return self.child(top, f"group-{name}")

    def child(self, parent: Cgroup, name: str, inode: int = 0) -> Cgroup:
        return Cgroup(f"{parent.path}/{name}", None, not engine_made(f"/{name}"), parent.be, inode)

    def copy(self, parent: Cgroup, name: str) -> Cgroup:
        return self.child(parent, name)

    def make_copy(self, copy: Cgroup, controllers: frozenset[str], restrictions: Restrictions) -> None:
        self.make(copy, controllers)
        if (tree := self.cgroups.unified) and (names := controllers & _FOR_JOBS[copy.be] & tree.controllers):
            with suppress(OSError):  # its jobs then share one account
                _enable_down_to(tree, copy.path, names)
        self.restrict(copy, restrictions, Restrictions())

    def restrict(self, cgroup: Cgroup, wanted: Restrictions, before: Restrictions) -> None:
        for setting, value in wanted.changes(before).items():
            if (tree := self.cgroups.tree(setting.controller)) is None:
                continue
            try:
                if tree.v1:
                    for level in lineage(cgroup.path):
                        tree.make(level)
                    for pid in self.cgroups.primary.pids(cgroup.path):
                        self.attach(self.cgroups.locate(pid)[self.cgroups.primary.key], pid)
                else:
                    _enable_down_to(tree, lineage(cgroup.path)[-2], frozenset({setting.controller}))
                old, new = (setting.codec.format(each, tree.v1) for each in (setting.default, value))
                for step in setting.codec.steps(old, new, tree.v1):
                    tree.write(
                        cgroup.path, setting.files(tree.v1)[step.file], setting.spell(step.text, tree.v1)
                    )
            except OSError as error:
                # v1 refuses a quota above BE's ceiling, which binds meanwhile.
                if not (is_gone(error) or (tree.v1 and setting.controller == "cpu")):
                    raise ColodError(f"cannot set {setting!r} on {cgroup.path}: {error.strerror}") from None

    def leaves(self, tree: Tree) -> bool:
        return any(tree.has(self.top(be).path) for be in (True, False))

    def job_name(self, kind: JobKind, tag: str) -> str:
        return f"{kind}-{tag}"

    def job_kind(self, name: str) -> JobKind:
        return JobKind.MATCH if name.startswith(f"{JobKind.MATCH}-") else JobKind.RUN

    def units(self, listings: Listings | None = None) -> dict[str, Cgroup]:
        return {}

    def _own_trees(self, controllers: frozenset[str]) -> list[Tree]:
        primary = self.cgroups.primary
        return [t for t in self.cgroups.trees if t == primary or (t.v1 and t.controllers & controllers)]

    def _start(self, cgroup: Cgroup, pid: int | None, properties: Sequence[Property]) -> None:
        return

    def to_fallback_scope(self, pid: int, properties: Sequence[Property]) -> None:
        self.cgroups.primary.attach("/", pid)

    def enable(self, top: Cgroup, groups: list[Cgroup], controllers: frozenset[str]) -> list[str]:
        tree = self.cgroups.unified
        if tree is None or not (wanted := controllers & tree.controllers):
            return []
        problems = []
        for name in wanted - _enabled(tree, "/"):
            try:
                self.journal.put(ControllerRecord(Cgroup("/"), name))
                _switch_at_root(tree, f"+{name}")
            except JournalError as error:
                problems.append(str(error))
            except OSError as error:
                problems.append(f"cannot switch on the {name} controller: {self._blocker(tree, name, error)}")
        wanted &= _enabled(tree, "/")
        levels = [(top, wanted - _NOT_FOR_BE_GROUPS if top.be else wanted)] + [
            (group, wanted & _FOR_JOBS[top.be]) for group in groups
        ]
        for cgroup, names in levels:
            try:
                for name in names and names - _enabled(tree, cgroup.path):
                    tree.write(cgroup.path, "cgroup.subtree_control", f"+{name}")
            except OSError as error:
                if not is_gone(error):
                    problems.append(f"cannot switch on controllers below {cgroup.path}: {error.strerror}")
        return problems

    def _blocker(self, tree: Tree, name: str, error: OSError) -> str:
        if error.errno == errno.EBUSY:
            return "the root of this cgroup namespace holds processes; move them to a cgroup below it"
        for pid in psutil.pids() if name == "cpu" and error.errno == errno.EINVAL else ():
            with suppress(OSError):
                if process.is_realtime(pid) and self.cgroups.locate(pid).get(tree.key) != "/":
                    return f"process {pid} ({process.identify(pid).comm}) has real-time threads"
        return str(error.strerror)

    def remove(self, cgroup: Cgroup) -> bool:
        gone = super().remove(cgroup)
        tree = self.cgroups.unified
        if tree and cgroup.path.count("/") == 1 and not self.journal.all(TopRecord):
            for record in self.journal.all(ControllerRecord):
                with suppress(OSError):  # refused if a cgroup below has come to pass the controller on
                    if not _in_use(tree, record.name):
                        _switch_at_root(tree, f"-{record.name}")
                self.journal.drop(record)
        return gone


def _enabled(tree: Tree, path: str) -> frozenset[str]:
    return frozenset(tree.read(path, "cgroup.subtree_control").split())


def _enable_down_to(tree: Tree, path: str, names: frozenset[str]) -> None:
    for level in lineage(path):
        for name in names - _enabled(tree, level):
            tree.write(level, "cgroup.subtree_control", f"+{name}")


def _switch_at_root(tree: Tree, change: str) -> None:
    with pinning_kept(tree.mount) if change[1:] == "cpuset" else nullcontext():
        tree.write("/", "cgroup.subtree_control", change)


def _in_use(tree: Tree, controller: str) -> bool:
    """Whether someone else has set one of the controller's values on a top-level cgroup."""
    return any(
        value != setting.default and not _is_whole(tree, setting, value)
        for setting in SETTINGS
        for name in tree.children("/")
        if setting.controller == controller and tree.has(f"/{name}", setting.name)
        for value in setting.values(tree.read(f"/{name}", setting.name), False)
    )


def _is_whole(tree: Tree, setting: Setting[Any], value: Any) -> bool:
    """A cpuset that has been given back spells out all that the host has."""
    return setting in cpusets.SETS and setting.codec.format(value, False) == cpusets.everything(setting, tree)
