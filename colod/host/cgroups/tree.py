"""One mounted cgroup hierarchy. Paths start at its root, as in /proc/PID/cgroup."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass

from cgroupspy.controllers import Controller
from cgroupspy.nodes import Node

from colod.host.kernel import files

# A cgroup that is removed during an operation gives one of these.
_GONE = (errno.ENOENT, errno.ENODEV, errno.ESRCH)


def is_gone(error: OSError) -> bool:
    return error.errno in _GONE


@dataclass(frozen=True)
class Tree:
    mount: str
    key: str  # its middle field in /proc/PID/cgroup; empty for v2
    controllers: frozenset[str]
    root: str = "/"  # the cgroup that is mounted, which in a container need not be the top one

    @property
    def v1(self) -> bool:
        return bool(self.key)

    def directory(self, path: str) -> str:
        return self.mount + path.rstrip("/")

    def read(self, path: str, name: str) -> str:
        # Not through cgroupspy, which builds two objects and a text stream for each of a tick's reads.
        return files.read(f"{self.directory(path)}/{name}").strip()

    def write(self, path: str, name: str, text: str) -> None:
        if not self.v1:
            files.write(f"{self.directory(path)}/{name}", text)
        elif self.has(path, name):
            self._v1(path).set_property(name.encode(), text)
        else:
            # cgroupspy would try to create the file, and the kernel would answer "permission denied".
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)

    def _v1(self, path: str) -> Controller:
        # A lone node, because cgroupspy's Tree walks every cgroup on the host.
        return Controller(Node(os.fsencode(self.directory(path))))

    def has(self, path: str, name: str = "") -> bool:
        return os.access(f"{self.directory(path)}/{name}", os.F_OK)

    def inode(self, path: str) -> int:
        """0 if there is no such cgroup."""
        try:
            return os.stat(self.directory(path)).st_ino
        except OSError:
            return 0

    def children(self, path: str) -> dict[str, int]:
        """The inode of each cgroup directly below, by name."""
        try:
            if os.stat(self.directory(path)).st_nlink == 2:  # each child would add one
                return {}
            with os.scandir(self.directory(path)) as entries:
                return {entry.name: entry.inode() for entry in entries if entry.is_dir()}
        except OSError:
            return {}

    def walk(self, path: str) -> Iterator[str]:
        """The cgroup and all below it, children before their parent."""
        # No recursion: a job with a cgroup of its own can nest thousands deep.
        stack = [(path, iter(self.children(path)))]
        while stack:
            parent, names = stack[-1]
            if name := next(names, None):
                below = f"{parent.rstrip('/')}/{name}"
                stack.append((below, iter(self.children(below))))
            else:
                yield stack.pop()[0]

    def pids(self, path: str) -> list[int]:
        """The processes in the cgroup and below it."""
        return list(self._members(path, "cgroup.procs"))

    def tids(self, path: str) -> list[int]:
        """The threads in the cgroup and below it."""
        return list(self._members(path, "tasks" if self.v1 else "cgroup.threads"))

    def populated(self, path: str) -> bool:
        if self.v1:
            return any(self._members(path, "cgroup.procs"))
        try:
            return "populated 1" in self.read(path, "cgroup.events")
        except OSError:
            return False

    def frozen(self, path: str) -> bool:
        """Also if a cgroup above it is."""
        try:
            if self.v1:
                return "freezer" in self.controllers and self.read(path, "freezer.state") != "THAWED"
            return "frozen 1" in self.read(path, "cgroup.events")
        except OSError:
            return False

    def _members(self, path: str, name: str) -> Iterator[int]:
        for below in self.walk(path):
            try:
                # A process of another PID namespace shows as 0, which on a write would mean colod itself.
                yield from filter(None, map(int, self.read(below, name).split()))
            except OSError:
                continue

    def attach(self, path: str, pid: int) -> None:
        self.write(path, "cgroup.procs", str(pid))

    def make(self, path: str) -> None:
        """Makes a cgroup whose parent exists."""
        if not self.has(path):
            os.mkdir(self.directory(path))
        # The nodes come last, so a cpuset without any is new, or was left unfinished by a kill.
        if self.v1 and "cpuset" in self.controllers and not self.read(path, "cpuset.mems"):
            for name in ("cpuset.cpus", "cpuset.mems"):
                self.write(path, name, self.read(os.path.dirname(path), name))

    def remove(self, path: str) -> bool:
        """Removes whatever is empty at and below the path, and tells whether all of it is gone."""
        for below in self.walk(path):
            try:
                os.rmdir(self.directory(below))
            except OSError as error:
                if error.errno != errno.EBUSY and not is_gone(error):
                    raise
        return not self.has(path)
