"""Measures how much of each CPU goes to services, and to all work other than BE.

v1 counts a cgroup's time for each CPU. v2 does not, so there a software perf counter on each CPU does.
"""

import os
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from colod.control.cores import allowed, standing
from colod.core.readings.cores import CoreUse
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import cpus
from colod.host.kernel.syscalls import syscall
from colod.host.reader import Reader, Request
from colod.model.layout import Cgroup, HostState
from colod.worker import Worker

_CPU_CLOCK = struct.pack("=II56x", 1, 64)  # perf_event_attr: a software event, and the first of those
_PID_IS_CGROUP, _CLOSE_ON_EXEC = 4, 8
# Idle time comes in steps of 10 ms.
_SHORTEST_SECONDS = 0.15
# Each cgroup costs a read for each CPU in each tick. With more, all work but BE is taken for the services'.
_MOST_SERVICES = 4


class _Clocks:
    """Opening and closing can block; reading cannot."""

    def __init__(self) -> None:
        self.fds: dict[int, int] = {}
        self.problem: str | None = None

    def open(self, folder: str, numbers: Iterable[int]) -> None:
        fds = {}
        try:
            cgroup = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                for cpu in numbers:
                    fds[cpu] = syscall(
                        "perf_event_open", _CPU_CLOCK, cgroup, cpu, -1, _PID_IS_CGROUP | _CLOSE_ON_EXEC
                    )
            finally:
                os.close(cgroup)
        except OSError as error:
            self.problem = f"cannot open a perf counter on a cgroup ({error.strerror})"
            while fds:
                os.close(fds.popitem()[1])
        self.fds = fds

    def read(self) -> dict[int, float]:
        return {cpu: int.from_bytes(os.read(fd, 8), sys.byteorder) / 1e9 for cpu, fd in self.fds.items()}

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.popitem()[1])


class _Reading(NamedTuple):
    time: float
    idle: dict[int, float]
    counted: dict[Cgroup, dict[int, float]]


class CoresReader(Reader[CoreUse]):
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._worker = Worker("meter")
        self._host: HostState | None = None
        self._top: Cgroup | None = None
        self._services: Sequence[Cgroup] = ()
        self._clocks: dict[tuple[Cgroup, frozenset[int]], _Clocks] = {}
        self._last: _Reading | None = None

    def _follow(self, host: HostState) -> None:
        layout, core_map = host.layout, allowed.core_map(host)
        # colod's own services share a parent, which costs one counter for all of them.
        inside = any(group.has_jobs_inside for group in layout.service_groups())
        services = [top for top in layout.service_tops() if inside or top is not layout.ls]
        top = layout.be if (core_map.smt or core_map.numa) and layout.be and layout.be.inode else None
        self._open(top, services, standing.for_batch(host))
        self._host = host

    def close(self) -> None:
        self._open(None, (), frozenset())
        self._host = self._last = None

    def _open(self, top: Cgroup | None, services: Sequence[Cgroup], numbers: frozenset[int]) -> None:
        """Names BE's cgroup, those of the services, and the CPUs that BE may run on."""
        self._top, self._services = top, services if top and len(services) <= _MOST_SERVICES else ()
        tree, old, new = self._cgroups.unified, self._clocks, {}
        if top and tree and not self._cgroups.tree("cpuacct"):
            for key in ((cgroup, numbers) for cgroup in (top, *self._services)):
                clocks = new[key] = old.get(key) or _Clocks()
                if key not in old:
                    self._last = None
                    self._worker.submit(
                        partial(clocks.open, tree.directory(key[0].path), numbers), (clocks, 0)
                    )
        self._clocks = new
        for key in old.keys() - new.keys():
            self._worker.submit(old[key].close, (old[key], 1))

    def read(self, request: Request) -> CoreUse | None:
        if request.host is not self._host:
            self._follow(request.host)
        last, now = self._last, request.now
        if last and now - last.time < _SHORTEST_SECONDS:
            return None
        new = self._last = _Reading(now, cpus.times().idle_by_cpu, self._count())
        if last is None or last.idle.keys() != new.idle.keys():
            return None
        seconds = now - last.time
        busy = {cpu: max(0.0, 1 - (idle - last.idle[cpu]) / seconds) for cpu, idle in new.idle.items()}
        rates = {
            cgroup: {cpu: (total - last.counted[cgroup][cpu]) / seconds for cpu, total in totals.items()}
            for cgroup, totals in new.counted.items()
            if totals and totals.keys() == last.counted.get(cgroup, {}).keys()
        }
        services = None
        if self._services and all(cgroup in rates for cgroup in self._services):
            counts = [rates[cgroup] for cgroup in self._services]
            services = {cpu: sum(count[cpu] for count in counts) for cpu in counts[0]}
        problem = next(filter(None, (clocks.problem for clocks in self._clocks.values())), None)
        return CoreUse(busy, rates.get(self._top) if self._top else None, services, problem)

    def _count(self) -> dict[Cgroup, dict[int, float]]:
        found, tree = {}, self._cgroups.tree("cpuacct")
        for (cgroup, _), clocks in self._clocks.items():
            with suppress(OSError):
                found[cgroup] = clocks.read()
        if tree and self._top:
            for cgroup in (self._top, *self._services):
                with suppress(OSError):
                    words = tree.read(cgroup.path, "cpuacct.usage_percpu").split()
                    found[cgroup] = {cpu: int(word) / 1e9 for cpu, word in enumerate(words)}
        return found
