"""Measures the host: what it offers, and how it was used over each tick."""

from collections import deque
from typing import NamedTuple

import psutil

from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.mounts import cpu_seconds_in
from colod.config import Config
from colod.config.cpu import Policy
from colod.host.kernel import cpus
from colod.host.kernel import memory
from colod.host.kernel.held import Held
from colod.model.layout import Cgroup
from colod.model.layout import Machine
from colod.model.layout import Layout
from colod.model.layout import HostState
from colod.model.settings import SETTINGS
from colod.core.readings.cpu import CpuUse

# Reads in one tick: of BE's total, of cgroups that were running when last read, and of the rest.
_BE_READS, _ACTIVE_READS, _RESTING_READS = 64, 16, 4
_ACTIVE_CORES = 0.005


def describe_machine(config: Config, cgroups: Cgroups, layout: Layout) -> Machine:
    online = cpus.online()
    managed = online & (config.node.cpus or online) or online
    top = layout.be or layout.ls
    return Machine(
        cpus=tuple(sorted(managed)),
        cores=cpus.cores(managed),
        memory=psutil.virtual_memory().total,
        usable_memory=memory.meminfo().usable,
        cgroups=cgroups.kind,
        controllers={name: 1 if tree.v1 else 2 for tree in cgroups.trees for name in tree.controllers},
        lacks=frozenset(
            setting.name for setting in SETTINGS if cgroups.lacks(setting, top.path if top else "/")
        ),
    )


class _Reading(NamedTuple):
    time: float
    seconds: float
    inode: int


class Sensor:
    """Its cost for each tick is bounded, however many groups there are."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._held = Held()
        self._layout: Layout | None = None
        self._idle: tuple[float, float, dict[int, float]] | None = None
        self._readings: dict[str, _Reading] = {}
        self._used: dict[str, float] = {}
        self._be: list[Cgroup] = []
        self._others: list[Cgroup] = []
        self._turns: tuple[deque[Cgroup], ...] = (deque(), deque(), deque())

    def sample(self, host: HostState, now: float) -> CpuUse | None:
        """None on the first call, and when a CPU has just come or gone."""
        if host.layout is not self._layout:
            self._follow(host.layout)
        before, self._idle = self._idle, (now, *cpus.idle_seconds())
        for cgroup in self._due():
            self._read(cgroup, now)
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
        be_used = sum(self._used.get(cgroup.path, 0.0) for cgroup in self._be)
        return CpuUse(
            now, interval, min(max(busy, 0.0), len(managed)), be_used, by_cpu_busy, dict(self._used)
        )

    def _follow(self, layout: Layout) -> None:
        self._layout, self._be = layout, layout.be_tops()
        occupied = {c.path: c for group in layout.groups.values() if group.jobs for c in group.cgroups}
        occupied |= {j.cgroup.path: j.cgroup for g in layout.be_groups() for j in g.jobs if j.container}
        tops = {cgroup.path: cgroup for cgroup in self._be}
        self._others = [cgroup for path, cgroup in occupied.items() if path not in tops]
        paths = occupied | tops
        self._held.keep_only(map(self._cgroups.cpu_file, paths))
        self._readings = {path: reading for path, reading in self._readings.items() if path in paths}
        self._used = {path: used for path, used in self._used.items() if path in paths}
        self._used |= {
            g.own.path: 0.0 for g in layout.groups.values() if g.own and g.own.inode and not g.jobs
        }
        # Those that wait keep their place. Else, with jobs coming and going, the last would never be read.
        self._turns = tuple(deque(paths[c.path] for c in turns if c.path in paths) for turns in self._turns)
        known = self._readings.keys() | {cgroup.path for cgroup in self._turns[1]}
        self._turns[1].extendleft(cgroup for cgroup in self._others if cgroup.path not in known)

    def _due(self) -> list[Cgroup]:
        be, active, resting = self._turns
        if not be:
            be.extend(self._be[1:])
        if not active:
            active.extend(c for c in self._others if self._used.get(c.path, 1.0) > _ACTIVE_CORES)
        if not resting:
            resting.extend(self._others)
        due = self._be[:1]
        for turns, most in zip(self._turns, (_BE_READS, _ACTIVE_READS, _RESTING_READS), strict=True):
            due += [turns.popleft() for _ in range(min(most, len(turns)))]
        return due

    def _read(self, cgroup: Cgroup, now: float) -> None:
        last = self._readings.get(cgroup.path)
        if last and last.time == now:
            return
        seconds = cpu_seconds_in(self._held.read(self._cgroups.cpu_file(cgroup.path)))
        if seconds is None:
            self._readings.pop(cgroup.path, None)
            self._used.pop(cgroup.path, None)
            return
        self._readings[cgroup.path] = _Reading(now, seconds, cgroup.inode)
        if last and last.inode == cgroup.inode and seconds >= last.seconds:
            self._used[cgroup.path] = (seconds - last.seconds) / (now - last.time)
