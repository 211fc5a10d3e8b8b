"""What the drivers share.

colod's own tree has a top for each class, groups, and jobs. Between a group and a job may stand copies of the
limits that the job had where it came from.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache

from colod.apply.journal import Journal, TopRecord
from colod.apply.tasks.pins import pins_carried
from colod.errors import ColodError
from colod.host.cgroups.listings import Listings
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree, is_gone
from colod.host.kernel import process
from colod.model.containers import engine_made
from colod.model.layout import Cgroup, JobKind, is_within, lineage
from colod.model.restrictions import Restrictions
from colod.model.settings import Property

# How many levels of the tree exist in a v1 hierarchy. No setting of these controllers goes deeper.
_V1_LEVELS = {"cpuset": 2, "cpu": 2, "io": 2, "pids": 2}
_V1_BE_LEVELS = _V1_LEVELS | {"cpuset": 1, "cpu": 3}


class Driver(ABC):
    name: str

    def __init__(self, prefix: str, cgroups: Cgroups, journal: Journal) -> None:
        self.prefix = prefix
        self.cgroups = cgroups
        self.journal = journal

    @abstractmethod
    def top(self, be: bool) -> Cgroup:
        """The parent of the BE groups, or of the service groups."""

    @abstractmethod
    def group(self, top: Cgroup, name: str) -> Cgroup: ...

    @abstractmethod
    def child(self, parent: Cgroup, name: str, inode: int = 0) -> Cgroup:
        """The cgroup of colod's own that has this directory name."""

    @abstractmethod
    def copy(self, parent: Cgroup, name: str) -> Cgroup:
        """The cgroup below a group, or below another copy, that has this `copy_name`."""

    @abstractmethod
    def make_copy(self, copy: Cgroup, controllers: frozenset[str], restrictions: Restrictions) -> None: ...

    @abstractmethod
    def restrict(self, cgroup: Cgroup, wanted: Restrictions, before: Restrictions) -> None:
        """Changes the restrictions of a copy or a job. They last as long as it does, with or without colod."""

    @abstractmethod
    def leaves(self, tree: Tree) -> bool:
        """Whether a process that joins a job leaves its cgroup in this hierarchy."""

    @abstractmethod
    def job_name(self, kind: JobKind, tag: str) -> str: ...

    @abstractmethod
    def job_kind(self, name: str) -> JobKind:
        """What a directory under a group holds."""

    @abstractmethod
    def units(self, listings: Listings | None = None) -> dict[str, Cgroup]:
        """The running units, by name."""

    def alias_of(self, name: str) -> str:
        """A unit's main name."""
        return name

    @abstractmethod
    def _own_trees(self, controllers: frozenset[str]) -> list[Tree]:
        """The hierarchies in which colod itself makes the directories."""

    @abstractmethod
    def _start(self, cgroup: Cgroup, pid: int | None, properties: Sequence[Property]) -> None:
        """Has the cgroup made by whoever else owns the other hierarchies."""

    @abstractmethod
    def to_fallback_scope(self, pid: int, properties: Sequence[Property]) -> None:
        """Finds a place for a process whose original cgroup is gone."""

    def enable(self, top: Cgroup, groups: list[Cgroup], controllers: frozenset[str]) -> list[str]:
        """Switches v2 controllers on down to the level that needs them. Returns what stood in the way."""
        return []

    def make(
        self,
        cgroup: Cgroup,
        controllers: frozenset[str],
        pid: int | None = None,
        properties: Sequence[Property] = (),
    ) -> None:
        """Makes a cgroup whose parent exists; a job's, with its first process and the properties of its scope."""
        if cgroup.path.count("/") == 1:
            self.journal.put(TopRecord(Cgroup(cgroup.path, cgroup.unit, True, cgroup.be), self.name))
        try:
            for tree in self._own_trees(controllers):
                for path in _levels(tree, cgroup.path, cgroup.be):
                    tree.make(path)
        except OSError as error:
            raise ColodError(
                f"cannot make the cgroup {cgroup.path}: {error.strerror}", _remedy(error)
            ) from None
        self._start(cgroup, pid, properties)
        if pid is not None:
            self.attach(cgroup.path, pid)

    def make_unannounced(self, job: Cgroup, controllers: frozenset[str], pid: int) -> None:
        """Makes a job's cgroup without waiting for anyone else. `announce` completes it."""
        self.make(job, controllers, pid)

    def announce(self, job: Cgroup, pid: int, properties: Sequence[Property]) -> None:
        """`pid` is any of the job's processes."""
        return

    def attach(self, path: str, pid: int) -> None:
        """Moves a process as deep along `path` as each hierarchy goes. It moves in all of them or in none."""
        before = self.cgroups.locate(pid)
        moved: list[Tree] = []
        # The primary goes last, so a child that is forked meanwhile does not look as if it had arrived.
        # Memory goes first, since what the process takes until then stays charged where it was.
        for tree in sorted(
            self.cgroups.trees, key=lambda t: (t == self.cgroups.primary, "memory" not in t.controllers)
        ):
            target = next((level for level in reversed(lineage(path)) if tree.has(level)), None)
            if target is None and self.is_ours(before.get(tree.key, "/")):
                target = "/"
            if target is None or target == before.get(tree.key):
                continue
            try:
                if tree == self.cgroups.primary and target != path:  # the job has just been removed
                    raise FileNotFoundError(errno.ENOENT, "no such cgroup", path)
                tree.attach(target, pid)
                moved.append(tree)
            except OSError as error:
                for done in moved:
                    with suppress(OSError):
                        done.attach(before.get(done.key, "/"), pid)
                if is_gone(error):
                    raise
                raise _move_refused(pid, target, error) from None

    def release(self, pid: int, origin: dict[str, str], properties: Sequence[Property] = ()) -> None:
        """Moves a process out of colod's tree, back to where it came from if that still exists.

        If not, it gets a scope with these properties.
        A process that cannot be moved now stays, and so does its cgroup, which the next pass tries again.
        """
        with suppress(OSError, ColodError):
            now, primary = self.cgroups.locate(pid), self.cgroups.primary
            for tree in self.cgroups.trees:
                if tree != primary and self.is_ours(now.get(tree.key, "/")):
                    self._send_back(tree, origin, pid)
            # The primary goes last: after a kill, only what is still in it is found again.
            if self.is_ours(now.get(primary.key, "/")) and not _put(primary, origin.get(primary.key), pid):
                self.to_fallback_scope(pid, properties)

    def home(self, tree: Tree, origin: Mapping[str, str]) -> str:
        """Where a process from `origin` would be now in one hierarchy, had it not been moved."""
        return origin.get(tree.key, "/")

    def _send_back(self, tree: Tree, origin: dict[str, str], pid: int) -> None:
        if not _put(tree, self.home(tree, origin), pid):
            _put(tree, "/", pid)

    def align(self, top: Cgroup, jobs: dict[str, dict[str, str]], controllers: frozenset[str]) -> list[str]:
        """Puts jobs (paths, with their origins) in the v1 hierarchies that are wanted, and takes them out of others.

        Returns what stood in the way.
        """
        wanted, primary, problems = self._own_trees(controllers), self.cgroups.primary, []
        # An engine puts its containers in every hierarchy, and relies on finding them there.
        jobs = {path: origin for path, origin in jobs.items() if not engine_made(path)}
        listed = cache(primary.pids)  # only to pass over jobs that are in order; a move needs a fresh list
        for tree in self._possible_trees():
            if tree == primary or not (tree in wanted or tree.has(top.path)):
                continue
            inside = set(tree.pids(top.path))
            # Reserved cores are a group's, and hotplug can move its processes up to the top.
            by_group = tree in wanted and "cpuset" in tree.controllers and not top.be
            homes: dict[str, set[int]] = {}
            for path, origin in jobs.items():
                levels = _levels(tree, path, top.be)
                if by_group:
                    inside = homes[levels[-1]] = homes.get(levels[-1]) or set(tree.pids(levels[-1]))
                if tree in wanted and inside.issuperset(listed(path)):
                    continue
                for pid in primary.pids(path):
                    if "freezer" in tree.controllers and self._is_frozen(pid):
                        continue
                    if tree not in wanted:
                        if pid in inside:
                            self._send_back(tree, origin, pid)
                    elif pid not in inside and (problem := self._join(tree, levels, pid)):
                        problems.append(problem)
            if tree not in wanted:
                tree.remove(top.path)
        return problems

    def _is_frozen(self, pid: int) -> bool:
        with suppress(OSError):
            return self.cgroups.frozen(pid)
        return False

    def pins_kept(self, pid: int) -> AbstractContextManager[None]:
        """For moving a process without erasing the affinity that its threads chose."""
        return pins_carried(self.cgroups, pid, self.top(True).path)

    def _join(self, tree: Tree, levels: list[str], pid: int) -> str | None:
        try:
            for level in levels:
                tree.make(level)
            with self.pins_kept(pid):
                tree.attach(levels[-1], pid)
        except OSError as error:
            return None if is_gone(error) else str(_move_refused(pid, levels[-1], error))
        return None

    def remove(self, cgroup: Cgroup) -> bool:
        """Removes a cgroup of colod's own if it is empty, and tells whether it is gone."""
        primary = self.cgroups.primary
        if primary.populated(cgroup.path):
            return False
        for tree in sorted(self._possible_trees(), key=lambda tree: tree == primary):  # as in `release`
            for pid in tree.pids(cgroup.path) if tree != primary else ():
                _put(tree, "/", pid)  # it left through the primary hierarchy alone
            tree.remove(cgroup.path)
        self._stop(cgroup)
        if primary.has(cgroup.path):
            return False
        if record := self.journal.get(TopRecord, cgroup.path, self.name):
            self.journal.drop(record)
        return True

    def _possible_trees(self) -> list[Tree]:
        return self._own_trees(frozenset(name for tree in self.cgroups.trees for name in tree.controllers))

    def _stop(self, cgroup: Cgroup) -> None:
        """The reverse of `_start`."""
        return

    def is_ours(self, path: str) -> bool:
        return is_within(path, self.top(True).path) or is_within(path, self.top(False).path)


def _levels(tree: Tree, path: str, be: bool) -> list[str]:
    depth = (
        max((_V1_BE_LEVELS if be else _V1_LEVELS).get(name, 3) for name in tree.controllers) if tree.v1 else 3
    )
    return lineage(path)[: depth if depth < 3 else None]


def _put(tree: Tree, path: str | None, pid: int) -> bool:
    if path is None:
        return False
    try:
        tree.attach(path, pid)
    except OSError:
        return False
    return True


def _move_refused(pid: int, path: str, error: OSError) -> ColodError:
    with suppress(OSError):
        if error.errno == errno.EINVAL and process.is_realtime(pid):
            return ColodError(
                f"process {pid} ({process.identify(pid).comm}) has real-time threads, "
                f"which the kernel keeps out of {path}",
                "give it a normal policy with chrt, or exclude it",
            )
    return ColodError(f"cannot move process {pid} to {path}: {error.strerror}", _remedy(error))


def _remedy(error: OSError) -> str:
    if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        return "colod needs root, and cgroups that are mounted writable"
    return ""
