"""Remembers the shape of the primary hierarchy, so that a pass reads only what has changed."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import inotify


class _Entry(NamedTuple):
    inode: int  # of its cgroup
    watch: int | None  # without one, it is good only until the next `catch_up`
    value: Any


class Listings:
    """For one thread. Each answer is at least as new as the last `catch_up`."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._tree = cgroups.primary
        self._inotify = inotify.Inotify()
        self._entries: dict[str, _Entry] = {}  # by file
        self._used: set[str] = set()

    def catch_up(self) -> None:
        ended = self._inotify.ended()
        if ended is None or self._tree != self._cgroups.primary:
            self._tree = self._cgroups.primary
            self.forget()
        else:
            self._drop([file for file, e in self._entries.items() if e.watch is None or e.watch in ended])

    def is_current(self) -> bool:
        """Whether nothing that it remembers has changed. v1 does not announce that a cgroup has emptied."""
        known = len(self._entries)
        self.catch_up()
        return not self._tree.v1 and len(self._entries) == known

    def forget(self) -> None:
        self._drop(list(self._entries))

    def prune(self) -> None:
        """Forgets what nobody has asked for since the last call. A removed cgroup does not end its watch."""
        self._drop(list(self._entries.keys() - self._used))
        self._used = set()

    def inode(self, path: str) -> int:
        """0 if there is no such cgroup."""
        parent, _, name = path.rpartition("/")
        return self.children(parent or "/").get(name, 0) if name else 1

    def children(self, path: str) -> Mapping[str, int]:
        """The inode of each cgroup directly below, by name."""
        return self._get(path, "", inotify.ENTRIES, self._tree.children) or {}

    def populated(self, path: str) -> bool:
        """v2 announces a change a few milliseconds late. v1 announces none, so there it is read each time."""
        if self._tree.v1:
            return self._tree.populated(path)
        return bool(self._get(path, "cgroup.events", inotify.CONTENT, self._tree.populated))

    def _get(self, path: str, name: str, events: int, read: Callable[[str], Any]) -> Any:
        if not (inode := self.inode(path)):
            return None
        file = f"{path}/{name}"
        self._used.add(file)
        entry = self._entries.get(file)
        if entry is None or entry.inode != inode:
            self._drop([file] if entry else [])
            # The watch comes first, so that no change falls between it and the read.
            watch = self._inotify.watch(f"{self._tree.directory(path)}/{name}", events)
            entry = self._entries[file] = _Entry(inode, watch, read(path))
        return entry.value

    def _drop(self, files: list[str]) -> None:
        for file in files:
            if (watch := self._entries.pop(file).watch) is not None:
                self._inotify.unwatch(watch)
