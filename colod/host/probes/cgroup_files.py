"""Pressure and quota throttling, from a group's cgroup files. A file that is not there is no error."""

import os
from collections.abc import Iterable

from colod.core.readings.probes import Pressure, Watch
from colod.host.kernel.held import Held

_RESOURCES = ("cpu", "memory", "io")


def read(path: str) -> bytes | None:
    """A small kernel file, at a third of the cost of `open`."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 65536)
        finally:
            os.close(fd)
    except OSError:
        return None


def _field(text: bytes | None, name: bytes) -> int | None:
    """The number that follows the first `name`."""
    words = (text or b"").partition(name)[2].split(None, 1)
    return int(words[0]) if words else None


def throttles(watch: Watch) -> int:
    """How often the group has run out of quota so far."""
    files = (read(f"{path}/cpu.stat") for path in watch.cpu_cgroups)
    return sum(_field(text, b"nr_throttled ") or 0 for text in files)


class Growth:
    """Turns running totals into their growth since the last look."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def of(self, key: str, total: int | None) -> int | None:
        before = self._seen.pop(key, None)
        if total is None:
            return None
        self._seen[key] = total
        return total - before if before is not None and total >= before else None  # less: a new cgroup


def _worst(parts: Iterable[float | None]) -> float | None:
    known = [part for part in parts if part is not None]
    return min(1.0, max(known)) if known else None


class CgroupFiles:
    """One group's files. Where it has several cgroups, the worst one speaks for it."""

    def __init__(self, watch: Watch) -> None:
        self._pressure_files = [[f"{path}/{name}.pressure" for path in watch.cgroups] for name in _RESOURCES]
        self._cpu_files = [f"{path}/cpu.stat" for path in watch.cpu_cgroups]
        self._growth = Growth()
        self._held = Held()

    def pressure(self, seconds: float) -> Pressure:
        def stalled(file: str) -> float | None:
            grown_us = self._growth.of(file, _field(self._held.read(file), b"total="))
            return None if grown_us is None else grown_us / 1e6 / seconds

        return Pressure(*[_worst(map(stalled, files)) for files in self._pressure_files])

    def throttled(self) -> float | None:
        def part(file: str) -> float | None:
            text = self._held.read(file)
            periods = self._growth.of(file, _field(text, b"nr_periods "))
            short = self._growth.of(f"{file} short", _field(text, b"nr_throttled "))
            return None if periods is None or short is None else short / max(periods, 1)

        return _worst(map(part, self._cpu_files))
