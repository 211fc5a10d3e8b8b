"""The daemon's side of the eBPF probes, whichever loader put them into the kernel."""

import errno
import itertools
import os
from dataclasses import dataclass

from colod.core.readings.probes import Alarm, Watch
from colod.host.cores.sysfs import topology
from colod.host.probes import layout
from colod.host.probes.backend import Counted, Watched
from colod.host.probes.maps import Map, Ring, possible_cpus

_NO_WAITS, _NO_STALLS = layout.decode(0)


@dataclass(frozen=True)
class Loaded:
    """Descriptors that keep the probes in the kernel."""

    maps: dict[str, int]
    links: list[int]

    def close(self) -> None:
        for fd in (*self.links, *self.maps.values()):
            os.close(fd)


@dataclass
class _Group:
    number: int  # never used twice, so a late alarm cannot name the wrong group
    watch: Watch
    counted: int = 0


class EbpfBackend:
    def __init__(self, name: str, loaded: Loaded, by_cpu_cgroup: bool, sees_quota: bool) -> None:
        self.name = name
        self.sees_quota = sees_quota
        self._loaded = loaded
        self._by_cpu_cgroup = by_cpu_cgroup
        self._sees_stalls = len(loaded.links) > len(layout.SCHEDULER_PROBES) + 2  # more than the lock probes
        self._settings = Map(loaded.maps["settings"], layout.SETTINGS.size)
        self._watched = Map(loaded.maps["watched"], layout.WATCH.size)
        self._counts = Map(loaded.maps["counts"], layout.COUNTS.size * len(possible_cpus()))
        self._harms = Map(loaded.maps["harms"], layout.HARM.size)
        self._ring = Ring(loaded.maps["alarms"], layout.RING_BYTES)
        self._numbers = itertools.count(1)
        self._generations = itertools.count(1)
        self._groups: dict[str, _Group] = {}
        self._by_number: dict[int, _Group] = {}
        self._cgroups: dict[int, bytes] = {}
        cpus = Map(loaded.maps["cpus"], layout.CPU.size)
        for core in topology().cores:
            for cpu in core.cpus:
                cpus.set(layout.GROUP.pack(cpu), layout.CPU.pack(core.cache + 1))

    def fileno(self) -> int:
        return self._loaded.maps["alarms"]

    def watch(self, watched: Watched) -> None:
        for name in self._groups.keys() - watched.keys():
            key = layout.GROUP.pack(self._groups.pop(name).number)
            self._counts.discard(key)
            self._harms.discard(key)
        cgroups = {}
        for name, (watch, ids) in watched.items():
            if name not in self._groups:
                number = next(self._numbers)
                self._start_counting(number)
                self._harms.set(layout.GROUP.pack(number))
                self._groups[name] = _Group(number, watch)
            group = self._groups[name]
            group.watch = watch
            cgroups.update(dict.fromkeys(ids, layout.WATCH.pack(group.number, watch.target_us or 0)))
        self._by_number = {group.number: group for group in self._groups.values()}

        for gone in self._cgroups.keys() - cgroups.keys():
            self._watched.discard(layout.CGROUP_ID.pack(gone))
            del self._cgroups[gone]
        for cgroup, value in cgroups.items() - self._cgroups.items():
            self._watched.set(layout.CGROUP_ID.pack(cgroup), value)
            self._cgroups[cgroup] = value
        self._settings.set(bytes(4), layout.SETTINGS.pack(next(self._generations), self._by_cpu_cgroup, 0))

    def _start_counting(self, number: int) -> None:
        """The kernel hands out per-CPU memory a little at a time. If it has none now, `sample` asks again.

        Alarms do not depend on it.
        """
        try:
            self._counts.set(layout.GROUP.pack(number))
        except OSError as error:
            if error.errno != errno.ENOMEM:
                raise

    def alarms(self) -> list[Alarm]:
        found = []
        for since, until, waited_ns, waits, number in map(layout.HARM.unpack, self._ring.drain()):
            group = self._by_number.get(number)
            if group and group.watch.target_us:
                watch = group.watch.name, since / 1e9, until / 1e9
                found.append(Alarm(*watch, waits, waited_ns / 1e3, group.watch.target_us, on_lock=not waits))
        return found

    def sample(self, group: str) -> Counted:
        state = self._groups[group]
        try:
            counted = layout.add_cpus(self._counts.get(layout.GROUP.pack(state.number)))
        except FileNotFoundError:
            self._start_counting(state.number)
            return Counted()
        if counted == state.counted:
            return Counted(_NO_WAITS, None, _NO_STALLS if self._sees_stalls else None, slept=True)
        waits, stalls = layout.decode(counted - state.counted)
        state.counted = counted
        parts = waits.by_batch, waits.by_itself, waits.by_other
        number = sum(sum(part.counts) for part in parts)
        mean_us = sum(part.seconds for part in parts) * 1e6 / number if number else None
        return Counted(waits, mean_us, stalls if self._sees_stalls else None)

    def close(self) -> None:
        self._ring.close()
        self._loaded.close()
