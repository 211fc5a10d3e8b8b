"""Reads an eBPF map of 64-bit counters as what each has gained, and finds the group of a cgroup's id."""

from collections.abc import Iterable

from colod.host.cgroups.mounts import Cgroups
from colod.host.probes.maps import Map, possible_cpus
from colod.model.layout import HostState, Layout


class Counters:
    """Gains add up to totals that never fall, though the program may delete a key or start it again."""

    def __init__(self, fd: int, key_size: int, entries: int, per_cpu: bool = False) -> None:
        self._map = Map(fd, 8 * (len(possible_cpus()) if per_cpu else 1))
        self._walk = key_size, 2 * entries
        self.values: dict[bytes, int] = {}

    def gains(self) -> dict[bytes, int]:
        before = self.values
        self.values = {key: sum(memoryview(value).cast("Q")) for key, value in self._map.items(*self._walk)}
        return {
            key: value - (old if (old := before.get(key, 0)) <= value else 0)
            for key, value in self.values.items()
            if value != before.get(key)
        }


class Owners:
    """A cgroup's id is its inode in the v2 tree. A job may have ended by the time that its counts are read."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._layout = Layout()
        self._older: dict[int, str] = {}
        self._newer: dict[int, str] = {}
        self._below: dict[int, str | None] = {}

    def follow(self, host: HostState) -> None:
        """Call it before each reading."""
        if host.layout is not self._layout and self._cgroups.unified:
            self._layout, self._older, self._below = host.layout, self._newer, {}
            self._newer = {
                cgroup.inode: group.name
                for group in host.layout.groups.values()
                for cgroup in (*group.cgroups, *(job.cgroup for job in group.jobs))
                if cgroup.inode
            }

    def groups(self, ids: Iterable[int]) -> dict[int, str | None]:
        """None for a cgroup that is in no group."""
        found = {each: self._newer.get(each) or self._older.get(each) for each in ids}
        unknown = {each for each, group in found.items() if group is None}
        if unknown - self._below.keys() and (tree := self._cgroups.unified):
            inside = {
                tree.inode(path): group.name
                for group in self._layout.groups.values()
                for cgroup in group.occupied
                for path in tree.walk(cgroup.path)
            }
            self._below = {each: self._below.get(each) or inside.get(each) for each in unknown}
        return found | {each: self._below.get(each) for each in unknown}
