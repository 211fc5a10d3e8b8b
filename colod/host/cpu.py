"""Measures how much CPU the host, BE and each group have used."""

from collections.abc import Callable
from typing import NamedTuple

from colod.config.cpu import Policy
from colod.core.readings.cpu import CpuUse
from colod.host.cgroups.mounts import Cgroups, cpu_seconds_in
from colod.host.kernel import cpus
from colod.host.kernel.held import Held
from colod.host.reader import Reader, Request
from colod.host.scheduled_time import ScheduledTime
from colod.host.turns import Turns
from colod.model.layout import JobKind, Layout

# Reads a second: of BE's units in place, of cgroups that were running when last read, and of all.
_BE_READS, _ACTIVE_READS, _RESTING_READS = 320, 80, 20
_ACTIVE_CORES = 0.005


class _Counted(NamedTuple):
    time: float
    seconds: float
    inode: int


class CpuReader(Reader[CpuUse]):
    """Its cost is bounded, however many groups there are."""

    def __init__(self, cgroups: Cgroups, has_quota: Callable[[], object]) -> None:
        self._cgroups = cgroups
        self._has_quota = has_quota
        self._scheduled = ScheduledTime(cgroups)
        self._held = Held()
        self._layout: Layout | None = None
        self._idle: tuple[float, float, dict[int, float]] | None = None
        self._counted: dict[str, _Counted] = {}
        self._used: dict[str, float] = {}
        self._files: dict[str, tuple[str, int]] = {}  # by path, with the cgroup's inode
        self._be: list[str] = []
        self._others: list[str] = []
        self._be_turns, self._active, self._resting = (
            Turns[str](n) for n in (_BE_READS, _ACTIVE_READS, _RESTING_READS)
        )

    def read(self, request: Request) -> CpuUse | None:
        """None on the first call, and when a CPU has just come or gone."""
        host, now, used = request.host, request.now, self._used
        if host.layout is not self._layout:
            used = self._follow(host.layout)
        times = cpus.times()
        before, self._idle = self._idle, (now, times.idle, times.idle_by_cpu)
        most = self._scheduled.most_busy(times, needed=bool(self._has_quota()))
        self._active.follow(path for path in self._others if used.get(path, 1.0) > _ACTIVE_CORES)
        for path in {
            *self._be[:1],
            *self._be_turns.take(now),
            *self._active.take(now),
            *self._resting.take(now),
        }:
            self._count(path, now)

        then, total_before, by_cpu_before = before or self._idle
        _, total, by_cpu = self._idle
        if now <= then or by_cpu.keys() != by_cpu_before.keys():
            return None
        interval, managed = now - then, [cpu for cpu in host.machine.cpus if cpu in by_cpu]
        whole = len(managed) == len(by_cpu)
        by_cpu_busy = {}
        if not whole or host.config.cpu.policy is Policy.CPUSET:
            by_cpu_busy = {cpu: 1 - (by_cpu[cpu] - by_cpu_before[cpu]) / interval for cpu in managed}
        busy = len(managed) - (total - total_before) / interval if whole else sum(by_cpu_busy.values())
        if most is not None:  # the excess arises where BE runs, so on the managed CPUs
            busy -= max(0.0, len(by_cpu) - (total - total_before + most) / interval)
        be_used = sum(used.get(path, 0.0) for path in self._be)
        return CpuUse(now, interval, min(max(busy, 0.0), len(managed)), be_used, by_cpu_busy, dict(used))

    def _follow(self, layout: Layout) -> dict[str, float]:
        occupied = {c.path: c for group in layout.groups.values() if group.jobs for c in group.cgroups}
        occupied |= {
            j.cgroup.path: j.cgroup
            for g in layout.be_groups()
            for j in g.jobs
            if j.container or j.kind is JobKind.CGROUP
        }
        tops = {cgroup.path: cgroup for cgroup in layout.be_tops()}
        self._layout, self._be, self._others = (
            layout,
            list(tops),
            [path for path in occupied if path not in tops],
        )
        self._files = {path: (self._cgroups.cpu_file(path), c.inode) for path, c in (occupied | tops).items()}
        self._held.keep_only(file for file, _ in self._files.values())
        self._counted = {path: counted for path, counted in self._counted.items() if path in self._files}
        self._used = {path: used for path, used in self._used.items() if path in self._files}
        self._used |= {
            g.own.path: 0.0 for g in layout.groups.values() if g.own and g.own.inode and not g.jobs
        }
        self._be_turns.follow(self._be[1:])
        self._resting.follow(self._others)
        return self._used

    def _count(self, path: str, now: float) -> None:
        (file, inode), last = self._files[path], self._counted.get(path)
        seconds = cpu_seconds_in(self._held.read(file))
        if seconds is None:
            self._counted.pop(path, None)
            self._used.pop(path, None)
            return
        self._counted[path] = _Counted(now, seconds, inode)
        if last and last.inode == inode and seconds >= last.seconds and now > last.time:
            self._used[path] = (seconds - last.seconds) / (now - last.time)
