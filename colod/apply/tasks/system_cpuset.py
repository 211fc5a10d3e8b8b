"""A cpuset for the processes of the root cgroup, whose own CPUs cannot be changed.

On v1 that is all that systemd runs. PID 1 moves too, so whatever starts later is born inside.
"""

from collections.abc import Callable
from contextlib import suppress

from colod.apply.journal import Journal, JournalError, SystemCpusetRecord
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree, is_gone
from colod.host.kernel import process
from colod.model.layout import Cgroup

_ROUNDS = 10  # for those that are forked meanwhile


class SystemCpuset:
    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._staying: set[int] = set()  # kernel threads, and what has ended
        self._unmade: str | None = None
        self._refused: str | None = None

    @property
    def problem(self) -> str | None:
        return self._unmade or self._refused

    def make(self, path: str) -> None:
        self._unmade = None
        try:
            if tree := self._cgroups.tree("cpuset"):
                self._journal.put(SystemCpusetRecord(Cgroup(path, owned=True), ""))
                tree.make(path)
        except JournalError as error:
            self._unmade = str(error)
        except OSError as error:
            self._unmade = f"cannot make the cgroup {path}: {error.strerror}"

    def gather(self, beforehand: Callable[[], None]) -> None:
        """Moves in whatever runs in the root, but for the kernel's own threads."""
        tree, failed = self._cgroups.tree("cpuset"), set[int]()
        self._refused = None
        for record in self._journal.all(SystemCpusetRecord):
            for _ in range(_ROUNDS):
                if not (tree and (due := self._movable(tree) - failed)):
                    break
                beforehand()
                failed |= self._move(tree, due, record.cgroup.path)

    def _movable(self, tree: Tree) -> set[int]:
        members = _members(tree, "/")
        self._staying &= members
        for member in members - self._staying:
            with suppress(OSError):
                if (found := process.identify(member)).kernel_thread or found.ended:
                    self._staying.add(member)
        return members - self._staying

    def dissolve(self) -> None:
        self._unmade = self._refused = None
        for record in self._journal.all(SystemCpusetRecord):
            tree, path = self._cgroups.tree("cpuset"), record.cgroup.path
            if tree is None or any(self._empty(tree, path) for _ in range(_ROUNDS)):
                self._journal.drop(record)
            else:
                self._refused = self._refused or f"cannot remove {path}, which still holds processes"

    def _empty(self, tree: Tree, path: str) -> bool:
        for below in tree.walk(path):
            self._move(tree, _members(tree, below), "/")
        return tree.remove(path)

    def _move(self, tree: Tree, members: set[int], path: str) -> set[int]:
        """Returns those that the kernel refused."""
        refused = set()
        for member in sorted(members):
            try:
                tree.write(path, _file(tree), str(member))
            except OSError as error:
                refused.add(member)
                if not is_gone(error):
                    self._refused = f"cannot move process {member} to the cpuset {path}: {error.strerror}"
        return refused


def _file(tree: Tree) -> str:
    """On v1, the threads of one process can be in different cpusets."""
    return "tasks" if tree.v1 else "cgroup.procs"


def _members(tree: Tree, path: str) -> set[int]:
    try:
        return set(map(int, tree.read(path, _file(tree)).split())) - {0}  # 0 is in another PID namespace
    except OSError:
        return set()
