"""Asks each filesystem for its free space. Only while one is running short are processes looked at."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from colod.control.space import law
from colod.core.readings.space import Filling, Space, Supply
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import mounts
from colod.host.kernel.mounts import Mount
from colod.host.reader import Reader, Request
from colod.host.space import filesystems
from colod.model.layout import HostState, Job
from colod.model.status import Problem

if TYPE_CHECKING:
    from colod.host.space.writers import JobWriters

_MOUNTS_SECONDS = 20.0
_SERVICES_SECONDS = 10.0
_KEPT_SECONDS = 10.0  # a filesystem stays watched through a lull
_LEAST_FALL = 0.002  # of what is free: a smaller change is not worth a search, and counts with the next
_REST_FACTOR = 4
# It rests for as long as the fastest writer would need to reach any reserve.
_FASTEST = {"bytes": 2 << 30, "inodes": 100_000}  # a second
_LONGEST_REST = 10.0
# Every service depends on these, if only for its log.
_SYSTEM_PATHS = ("/", "/var/lib", "/var/log")


class _Level(NamedTuple):
    name: str  # of its filesystem
    size: int
    free: int
    unused: int  # with what only root may take


class SpaceReader(Reader[Space]):
    blocks = True
    hung = Problem("asking the filesystems for their free space hangs", "look for a drive that has failed")

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self.close()

    def close(self) -> None:
        self._mounts: list[Mount] = []
        self._points: dict[str, str] = {}
        self._mounts_at = self._services_at = self._time = -math.inf
        self._last: dict[Supply, int] = {}  # what was unused at the last reading
        self._counted: dict[Supply, int] = {}  # and when a fall was last reported
        self._near_at: dict[Supply, float] = {}
        self._services: dict[str, str] = {}
        self._jobs: JobWriters | None = None

    def read(self, request: Request) -> Space | None:
        began, host, now, last = time.thread_time(), request.host, request.now, request.snapshot.space
        if now >= self._mounts_at + _MOUNTS_SECONDS:
            self._mounts, self._mounts_at = mounts.of(), now
            self._points = {
                name: at for name, at in filesystems.points(self._mounts).items() if at != "/boot"
            }
        levels, seconds = dict(self._levels()), max(now - self._time, 1e-3)
        safe = _LONGEST_REST
        for supply, (_, size, free, unused) in levels.items():
            rate = (self._last.get(supply, unused) - unused) / seconds
            kept = law.reserve(host.config.space, supply.unit, size)
            safe = min(safe, (free - 2 * kept) / _FASTEST[supply.unit])
            if law.is_near(kept, free, rate):
                self._near_at[supply] = now
        self._near_at = {s: at for s, at in self._near_at.items() if s in levels and now - at < _KEPT_SECONDS}
        self._counted = {s: self._counted.get(s, self._last.get(s, levels[s].unused)) for s in self._near_at}
        self._last, self._time = {supply: level.unused for supply, level in levels.items()}, now
        short = self._fillings(host, {supply: levels[supply] for supply in self._near_at}, now)
        self.rest_seconds = max((time.thread_time() - began) * _REST_FACTOR, 0.0 if short else safe)
        return Space(now, short) if short or last is None or last.short else None

    def _levels(self) -> Iterator[tuple[Supply, _Level]]:
        for name, point in self._points.items():
            with suppress(OSError):
                found = os.statvfs(point)
                blocks = (count * found.f_frsize for count in (found.f_blocks, found.f_bavail, found.f_bfree))
                yield Supply(point, "bytes"), _Level(name, *blocks)
                if found.f_files:
                    yield Supply(point, "inodes"), _Level(name, found.f_files, found.f_favail, found.f_ffree)

    def _fillings(self, host: HostState, near: dict[Supply, _Level], now: float) -> dict[Supply, Filling]:
        if not near:
            self._jobs = None
            return {}
        from colod.host.space import writers

        falls = {supply: self._counted[supply] - level.unused for supply, level in near.items()}
        added = {}
        if any(abs(fall) > near[supply].free * _LEAST_FALL for supply, fall in falls.items()):
            self._jobs = self._jobs or writers.JobWriters(self._cgroups)
            added = self._jobs.added(host, self._mounts, now)
            self._counted = {supply: level.unused for supply, level in near.items()}
        else:
            falls = dict.fromkeys(falls, 0)
        known = {group.name for group in host.layout.service_groups()}
        self._services = {name: group for name, group in self._services.items() if group in known}
        paths = {self._holding(path): "the system" for path in _SYSTEM_PATHS}
        paths |= {self._holding(path): "a service" for path in host.config.space.paths}
        unknown = any(added.get(name) and name not in (*self._services, *paths) for name, *_ in near.values())
        if unknown and now >= self._services_at + _SERVICES_SECONDS:
            self._services_at = now
            self._services |= writers.of_services(self._cgroups, host, self._mounts)
        found = {}
        for supply, (name, size, free, _) in near.items():
            jobs, amounts = added.get(name, {}), dict[Job, int]()
            for job, (grown, creates) in jobs.items():
                if amount := grown if supply.unit == "bytes" else max(0, falls[supply]) * creates:
                    amounts[job] = amount
            writer = f"service {self._services[name]}" if name in self._services else paths.get(name)
            found[supply] = Filling(size, free, falls[supply], amounts, writer)
        return found

    def _holding(self, path: str) -> str | None:
        return filesystems.name_of(mounts.holding(self._mounts, os.path.realpath(path)), self._mounts)
