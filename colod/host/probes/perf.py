"""Perf counters for cgroups."""

import errno
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from colod.host.kernel.syscalls import syscall
from colod.host.probes.backend import Unavailable
from colod.host.probes.maps import possible_cpus

_ATTRIBUTES = struct.Struct("=IIQ16xQ24x")  # perf_event_attr: type, size, config, read_format
_READING = struct.Struct("=QQQ")  # value, time enabled, time running
_WITH_TIMES = 1 | 2
_PID_IS_CGROUP, _CLOSE_ON_EXEC = 4, 8
NO_CGROUPS = "the groups have no cgroups under the perf_event controller, as on most v1 and hybrid hosts"


class Event(NamedTuple):
    type: int
    config: int


class Events(NamedTuple):
    """In the order of the fields of Counters."""

    cycles: Event
    instructions: Event
    cache_misses: Event
    llc_misses: Event


LAST_LEVEL_READ_MISSES = 2 | 0 << 8 | 1 << 16
HARDWARE = Events(Event(0, 0), Event(0, 1), Event(0, 3), Event(3, LAST_LEVEL_READ_MISSES))


def _open(event: Event, target: int, cpu: int, leader: int = -1, flags: int = 0) -> int:
    attributes = _ATTRIBUTES.pack(event.type, _ATTRIBUTES.size, event.config, _WITH_TIMES)
    return syscall("perf_event_open", attributes, target, cpu, leader, flags | _CLOSE_ON_EXEC)


def check(events: Events) -> None:
    """Raises Unavailable unless this host can count cycles and instructions."""
    try:
        for event in (events.cycles, events.instructions):
            os.close(_open(event, 0, -1))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EOPNOTSUPP, errno.ENODEV):
            raise Unavailable("this CPU shows no hardware counters, as in many virtual machines") from error
        raise Unavailable(f"cannot open perf counters: {error.strerror}") from error


def scaled(readings: Sequence[tuple[int, int, int]]) -> float | None:
    """Sums one event over CPUs, making up for the time in which other events had the hardware."""
    enabled = sum(reading[1] for reading in readings)
    counted = [(value, on, running) for value, on, running in readings if running]
    if not counted:
        return 0.0 if readings and not enabled else None
    total = sum(value * on / running for value, on, running in counted)
    return total * enabled / sum(reading[1] for reading in counted)


class CgroupCounters:
    """Counts from when it is made until it is closed. Each step interrupts every CPU, and may block."""

    def __init__(self, cgroups: Sequence[str], events: Events) -> None:
        self._fds: list[list[int]] = [[] for _ in events]
        try:
            for path in cgroups:
                with suppress(FileNotFoundError):  # a unit that has stopped
                    self._open_cgroup(path, events)
        except BaseException:
            self.close()
            raise

    def _open_cgroup(self, path: str, events: Events) -> None:
        cgroup = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for cpu in possible_cpus():
                self._open_cpu(cgroup, cpu, events)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EBADF):
                raise Unavailable(NO_CGROUPS) from error
            raise Unavailable(f"cannot open perf counters: {error.strerror}") from error
        finally:
            os.close(cgroup)

    def _open_cpu(self, cgroup: int, cpu: int, events: Events) -> None:
        cycles, instructions, *misses = self._fds
        try:
            cycles.append(_open(events.cycles, cgroup, cpu, flags=_PID_IS_CGROUP))
        except OSError as error:
            if error.errno == errno.ENODEV:  # offline
                return
            raise
        # Under one leader, the two halves of CPI are counted over the same moments.
        instructions.append(_open(events.instructions, cgroup, cpu, cycles[-1], _PID_IS_CGROUP))
        for fds, event in zip(misses, (events.cache_misses, events.llc_misses), strict=True):
            with suppress(OSError):  # not every CPU has them
                fds.append(_open(event, cgroup, cpu, flags=_PID_IS_CGROUP))

    def read(self) -> list[float | None]:
        """One total for each of the events."""
        records = ([os.read(fd, _READING.size) for fd in fds] for fds in self._fds)
        return [scaled([_READING.unpack(record) for record in some if record]) for some in records]

    def close(self) -> None:
        for fds in self._fds:
            while fds:
                os.close(fds.pop())
