"""Finds the jobs that are kept from running while they have locked a file that a service has open."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from colod.core.readings.jobs import HeldLock
from colod.host.cgroups.mounts import Cgroups
from colod.host.jobs import measure
from colod.host.kernel import files
from colod.host.reader import Reader, Request
from colod.model.layout import HostState, Job, lineage, wholes

_REST_FACTOR = 20
_MOST_PROCESSES, _MOST_FILES = 256, 4096  # of a job
# A service may open the file after the job has locked it.
_RESCAN_SECONDS = 1.0
# The same in /proc/locks and in a descriptor's fdinfo. A request that waits has an arrow after its number.
_LOCK = re.compile(r"\d+: (?:FLOCK|POSIX|OFDLCK) +\w+ +(READ|WRITE) +(-?\d+) (\w+:\w+:\d+)")


class _File(NamedTuple):
    device: int
    inode: int
    path: str


class _Lock(NamedTuple):
    write: bool
    pid: int  # of the process that took it, which may have ended; -1 for an open file's
    key: str  # its file


def _parse(text: str) -> set[_Lock]:
    return {_Lock(mode == "WRITE", int(pid), key) for mode, pid, key in _LOCK.findall(text)}


class LocksReader(Reader[tuple[HeldLock, ...]]):
    blocks = True

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self.close()

    def close(self) -> None:
        self._host: HostState | None = None
        self._jobs: dict[str, Job] = {}  # by cgroup; a part stands for its job
        self._holders: dict[_Lock, list[tuple[Job, _File]]] = {}  # none if it is not a job's
        self._opened: dict[_File, tuple[float, str | None]] = {}  # when it was looked for, and the service
        self._last: tuple[HeldLock, ...] = ()

    def read(self, request: Request) -> tuple[HeldLock, ...]:
        began, host, snapshot = time.thread_time(), request.host, request.snapshot
        if host is not self._host:
            self._host, self._holders = host, {}
            self._jobs = {
                each.cgroup.path: job for job, parts in wholes(host).items() for each in (job, *parts)
            }
        locks = _parse(files.read("/proc/locks"))
        self._holders = {lock: self._holders[lock] for lock in locks if lock in self._holders}
        self._find_holders(locks - self._holders.keys())
        stopped = snapshot.stopped_jobs
        stopped |= {each.job for each in self._last}  # it runs only because it is promoted
        held = [
            (job, file)
            for lock, holders in self._holders.items()
            if holders and self._blocks(lock, locks)
            for job, file in holders
        ]
        stopped |= {job for job in {job for job, _ in held} - stopped if self._wants_cpu(job)}
        self._find_services(host, {file for job, file in held if job in stopped}, request.now)
        self._last = tuple(
            HeldLock(job, service, file.path)
            for job, file in dict.fromkeys(held)
            if job in stopped and (service := self._opened[file][1])
        )
        self.rest_seconds = (time.thread_time() - began) * _REST_FACTOR
        return self._last

    def _blocks(self, lock: _Lock, locks: set[_Lock]) -> bool:
        """A shared lock on a file that others only share too is no obstacle. SQLite's WAL mode has such for good."""
        others = [each.write for each in locks if each.key == lock.key and not self._holders[each]]
        return lock.write or not others or any(others)

    def _wants_cpu(self, job: Job) -> bool:
        paths = (path for path, whole in self._jobs.items() if whole == job)
        return any(measure.runnable_threads(self._cgroups, path) for path in paths)

    def _find_holders(self, new: set[_Lock]) -> None:
        suspects: set[Job] = set()
        for lock in new:
            self._holders[lock] = []
            try:
                place = self._cgroups.locate(lock.pid).get(self._cgroups.primary.key, "/")
                suspects.update(self._jobs[path] for path in lineage(place) if path in self._jobs)
            except OSError:  # any job may have the descriptor
                suspects.update(self._jobs.values())
        for path, job in self._jobs.items():
            pids = self._cgroups.primary.pids(path)[:_MOST_PROCESSES] if job in suspects else []
            for pid, fd in islice(_descriptors(pids), _MOST_FILES):
                with suppress(OSError):
                    for lock in _parse(files.read(f"/proc/{pid}/fdinfo/{fd}")) & new:
                        if stat.S_ISREG(
                            os.stat(f"/proc/{pid}/fd/{fd}").st_mode
                        ):  # every service has /dev/null open
                            self._holders[lock].append((job, _file(pid, fd)))

    def _find_services(self, host: HostState, wanted: set[_File], now: float) -> None:
        self._opened = {
            f: seen for f, seen in self._opened.items() if f in wanted and now - seen[0] < _RESCAN_SECONDS
        }
        if not (missing := wanted - self._opened.keys()):
            return
        self._opened |= dict.fromkeys(missing, (now, None))
        names = {os.path.basename(file.path) for file in missing}
        for group in host.layout.service_groups():
            pids = (pid for cgroup in group.occupied for pid in self._cgroups.primary.pids(cgroup.path))
            for pid, fd in _descriptors(pids):
                with suppress(OSError):
                    # Reading the link touches no file system, which might hang.
                    if os.path.basename(os.readlink(f"/proc/{pid}/fd/{fd}")) in names:
                        found = _file(pid, fd)
                        self._opened |= {file: (now, group.name) for file in missing if file[:2] == found[:2]}


def _descriptors(pids: Iterable[int]) -> Iterator[tuple[int, str]]:
    return ((pid, fd) for pid in pids for fd in files.names(f"/proc/{pid}/fd"))


def _file(pid: int, fd: str) -> _File:
    found = os.stat(link := f"/proc/{pid}/fd/{fd}")
    return _File(found.st_dev, found.st_ino, os.readlink(link))
