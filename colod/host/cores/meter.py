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

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import cpus
from colod.host.kernel.syscalls import syscall
from colod.model.layout import Cgroup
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


class Use(NamedTuple):
    """By CPU."""

    others: dict[int, float]  # all but BE
    services: dict[int, float] | None  # None if they are not counted apart


class Meter:
    """For the loop's thread."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._worker = Worker("meter")
        self._top: Cgroup | None = None
        self._services: Sequence[Cgroup] = ()
        self._clocks: dict[tuple[Cgroup, frozenset[int]], _Clocks] = {}
        self._last: _Reading | None = None

    @property
    def problem(self) -> str | None:
        return next(filter(None, (clocks.problem for clocks in self._clocks.values())), None)

    def follow(self, top: Cgroup | None, services: Sequence[Cgroup], numbers: frozenset[int]) -> None:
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

    def sample(self, now: float, be_used: float, be_cpus: frozenset[int]) -> Use | None:
        """None until enough time has passed. Where BE's time is not counted by CPU, it is shared out."""
        last = self._last
        if last and now - last.time < _SHORTEST_SECONDS:
            return None
        new = self._last = _Reading(now, cpus.idle_seconds()[1], self._count())
        if last is None or last.idle.keys() != new.idle.keys():
            return None
        seconds = now - last.time
        busy = {cpu: max(0.0, 1 - (idle - last.idle[cpu]) / seconds) for cpu, idle in new.idle.items()}
        rates = {
            cgroup: {cpu: (total - last.counted[cgroup][cpu]) / seconds for cpu, total in totals.items()}
            for cgroup, totals in new.counted.items()
            if totals and totals.keys() == last.counted.get(cgroup, {}).keys()
        }
        if (batch := rates.get(self._top) if self._top else None) is None:
            shared = {cpu: used for cpu, used in busy.items() if cpu in be_cpus}
            part = be_used / max(sum(shared.values()), 0.01)
            batch = {cpu: used * part for cpu, used in shared.items()}
        others = {cpu: min(1.0, max(0.0, used - batch.get(cpu, 0.0))) for cpu, used in busy.items()}
        if not self._services or not all(cgroup in rates for cgroup in self._services):
            return Use(others, None)
        # The CPUs that are not counted are those that BE never gets, and there all work is a service's.
        counts = [rates[cgroup] for cgroup in self._services]
        return Use(
            others, {cpu: sum(c[cpu] for c in counts) if cpu in counts[0] else others[cpu] for cpu in others}
        )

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
