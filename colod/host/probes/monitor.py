"""The probes as the daemon sees them: one object, one descriptor, and no call that blocks."""

import os
import select
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from colod.core.readings.probes import Alarm, Counters, GroupReading, Watch
from colod.host.probes import cgroup_files
from colod.host.probes.backend import Backend, Counted, Unavailable
from colod.host.probes.cgroup_files import CgroupFiles
from colod.host.probes.chooser import EBPF, Chooser
from colod.host.probes.counting import Counting
from colod.host.probes.schedstat import SchedstatBackend, suspicion
from colod.host.turns import Turns

RECENT_SECONDS = 10.0
# While a group sleeps, its files are read at one reading in so many.
_STILL_READINGS = 8


def sweep_seconds(groups: int) -> float:
    """How long it takes to read every group once: 1 s for a dozen, 3 s for 50, 9 s for 500."""
    return max(1.0, groups / (12 + groups / 12))


def _cgroup_ids(watch: Watch) -> frozenset[int]:
    ids = set()
    for path in watch.cgroups:
        with suppress(OSError):
            ids.add(os.stat(path).st_ino)
    return frozenset(ids)


@dataclass
class _Group:
    watch: Watch
    ids: frozenset[int]
    files: CgroupFiles
    read_at: float
    throttles: int = 0
    counters: Counters | None = None
    still: int = 0  # how many readings in a row have shown nothing at all


class Monitor:
    """Starts on schedstat, and moves to an eBPF back end as soon as one has loaded."""

    def __init__(self, choice: str, by_cpu_cgroup: bool, counting: Counting | None = None) -> None:
        self.recent: dict[str, tuple[GroupReading, ...]] = {}  # each group's readings, newest last
        self._counting = counting
        self._groups: dict[str, _Group] = {}
        self._turns = Turns[str]()
        self._suspicions: list[Alarm] = []
        self._failures: dict[str, str] = {}
        self._backend: Backend | None = None
        try:
            self._backend = SchedstatBackend()
        except Unavailable as why:
            self._failures["schedstat"] = str(why)
        self._loaded = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._ready = select.epoll()
        self._ready.register(self._loaded, select.EPOLLIN)
        names = [name for name in EBPF if choice in ("auto", name)]
        self._chooser = Chooser(names, by_cpu_cgroup, lambda: os.eventfd_write(self._loaded, 1))
        self.loading = bool(names)

    @property
    def backend(self) -> str | None:
        return self._backend.name if self._backend else None

    @property
    def failures(self) -> dict[str, str]:
        """Why each back end that was tried and is not in use does not work."""
        return self._chooser.failures | ({} if self._backend else self._failures)

    @property
    def counters_absent(self) -> str | None:
        return self._counting.absent if self._counting else "counters are switched off"

    def fileno(self) -> int:
        """Readable when `alarms` has work to do. It stays the same when the back end changes."""
        return self._ready.fileno()

    def reading(self, name: str) -> GroupReading | None:
        return self.recent[name][-1] if name in self.recent else None

    def sees(self, name: str) -> bool:
        """Whether any of the group's cgroups exists where the probes look."""
        return name in self._groups and bool(self._groups[name].ids)

    def watch(self, watches: Sequence[Watch], now: float) -> None:
        """Replaces the set of groups. Those that stay keep their figures."""
        groups = {}
        for watch in watches:
            group = self._groups.get(watch.name)
            if not group or group.watch != watch:
                group = _Group(watch, _cgroup_ids(watch), CgroupFiles(watch), group.read_at if group else now)
                if watch.target_us:
                    group.throttles = cgroup_files.throttles(watch)
            groups[watch.name] = group
        self._turns.follow(groups)
        self._turns.per_second = len(groups) / sweep_seconds(len(groups))
        self._groups = groups
        self.recent = {name: readings for name, readings in self.recent.items() if name in groups}
        if self._counting:
            self._counting.watches = tuple(watches)
        self._tell_backend()

    def alarms(self) -> list[Alarm]:
        """Those raised since the last call."""
        with suppress(BlockingIOError):
            os.eventfd_read(self._loaded)
            self._adopt()
        found, self._suspicions = self._suspicions, []
        if self._backend:
            raised = self._backend.alarms()
            if not self._backend.sees_quota:
                throttled = set(filter(self._ran_out, {alarm.group for alarm in raised}))
                raised = [alarm for alarm in raised if alarm.group not in throttled]
            found += raised
        return found

    def counters(self) -> dict[str, Counters]:
        """The counter windows that have ended since the last call."""
        fresh = self._counting.take() if self._counting else {}
        for name in fresh.keys() & self._groups.keys():
            self._groups[name].counters = fresh[name]
        return fresh

    def sweep(self, now: float) -> list[tuple[str, GroupReading]]:
        """Renews the readings of the few groups whose turn has come, and returns those."""
        self.read(names := self._turns.take(now), now)
        return [(name, reading) for name in names if (reading := self.reading(name)) and reading.at == now]

    def read(self, names: Iterable[str], now: float) -> None:
        """Renews the readings of these groups."""
        moved = False
        for name in names:
            group = self._groups[name]
            asleep = group.still % _STILL_READINGS
            if not asleep and (ids := _cgroup_ids(group.watch)) != group.ids:  # a unit has started again
                group.ids, moved = ids, True
            if now > group.read_at:
                self._read(group, now)
        if moved:
            self._tell_backend()

    def close(self) -> None:
        self._chooser.close()
        if self._counting:
            self._counting.close()
        if self._backend:
            self._backend.close()
        self._ready.close()
        os.close(self._loaded)

    def _adopt(self) -> None:
        self.loading = False
        if better := self._chooser.take():
            if self._backend:
                self._backend.close()
            self._backend = better
            self._ready.register(better.fileno(), select.EPOLLIN)
            self._tell_backend()

    def _tell_backend(self) -> None:
        if self._backend:
            self._backend.watch({name: (group.watch, group.ids) for name, group in self._groups.items()})

    def _ran_out(self, name: str) -> bool:
        """Whether the service has hit its own quota since its last alarm."""
        group = self._groups[name]
        before, group.throttles = group.throttles, cgroup_files.throttles(group.watch)
        return group.throttles != before

    def _read(self, group: _Group, now: float) -> None:
        name, seconds = group.watch.name, now - group.read_at
        sample = self._backend.sample(name) if self._backend else Counted()
        if sample.slept and group.still % _STILL_READINGS and (last := self.reading(name)):
            pressure, throttled = last.pressure, last.throttled  # only a task that runs can begin to stall
        else:
            pressure, throttled = group.files.pressure(seconds), group.files.throttled()
        calm = pressure.cpu == 0 and not (pressure.memory or pressure.io or throttled)
        group.still = group.still + 1 if sample.slept and calm else 0
        waits = sample.waits
        if waits and throttled and self._backend and not self._backend.sees_quota:
            waits = waits.all_by_itself()
        reading = GroupReading(
            at=now,
            seconds=seconds,
            waits=waits,
            mean_wait_us=sample.mean_wait_us,
            stalls=sample.stalls,
            pressure=pressure,
            throttled=throttled,
            counters=None if self.counters_absent else group.counters,
        )
        kept = (old for old in self.recent.get(name, ()) if old.at - old.seconds > now - RECENT_SECONDS)
        self.recent[name] = (*kept, reading)
        group.read_at = now
        if self.backend == "schedstat" and not self.loading and (alarm := suspicion(group.watch, reading)):
            self._suspicions.append(alarm)
