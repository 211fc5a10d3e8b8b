"""Moves processes into jobs and out again. Where each came from is in the journal before it moves."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from colod.actuator.actuator import Actuator
from colod.actuator.journal import JobRecord, Journal
from colod.cgroups.listings import Listings
from colod.drivers.base import Driver
from colod.errors import ColodError
from colod.kernel.process import Process, identify
from colod.members.survey import jobs_under
from colod.model.layout import Cgroup, GroupLayout, Job, JobKind, is_within, lineage
from colod.model.settings import MEMORY_MAX, PIDS_MAX
from colod.systemd.bus import booted

MAX_JOBS = 10_000
_RELEASE_ROUNDS = 10
# A hung bus takes its whole time limit for each job, and a pass that lasts minutes would trip the watchdog.
_ANNOUNCE_SECONDS = 5.0
_SYSTEMD = "name=systemd"


class Jobs:
    def __init__(self, driver: Driver, journal: Journal, actuator: Actuator) -> None:
        self._driver = driver
        self._cgroups = driver.cgroups
        self._journal = journal
        self._actuator = actuator
        self.moving = threading.RLock()  # held for a start `at_once`, which the usher's thread makes too
        # On pure v1, the cgroupfs driver's hierarchy need not show which unit a process is in.
        hidden = booted() and self._cgroups.primary.v1 and self._cgroups.primary.key != _SYSTEMD
        self.unit_key = _SYSTEMD if hidden else "none"

    def unit_place(self, pid: int) -> str:
        """A process's cgroup in systemd's own hierarchy, where `place` does not tell that; else the root."""
        return self._cgroups.locate(pid).get(_SYSTEMD, "/") if self.unit_key == _SYSTEMD else "/"

    def place(self, pid: int) -> str:
        """A process's cgroup in the primary hierarchy."""
        return self._cgroups.locate(pid).get(self._cgroups.primary.key, "/")

    def record(self, path: str) -> JobRecord | None:
        """The record of the job that holds this cgroup."""
        levels = lineage(path)
        return self._journal.get(JobRecord, levels[2]) if len(levels) > 2 else None

    def origin(self, path: str) -> dict[str, str]:
        record = self.record(path)
        return record.origin if record else {}

    def source(self, path: str) -> str:
        """Where a process in this cgroup would be if colod had not moved it."""
        return self.origin(path).get(self._cgroups.primary.key, path)

    def pids(self, job: Job) -> list[int]:
        return self.pids_at(job.cgroup.path)

    def pids_at(self, path: str) -> list[int]:
        return self._cgroups.primary.pids(path)

    def start(
        self,
        group: GroupLayout,
        kind: JobKind,
        process: Process,
        controllers: frozenset[str],
        rules: str = "",
        label: str = "",
        at_once: bool = False,
    ) -> Job:
        """Makes a new job of one process. If `at_once`, systemd hears of it only from `announce`."""
        assert group.own
        if len(group.jobs) >= MAX_JOBS:
            raise ColodError(f"group {group.name} has {MAX_JOBS} jobs, which is the limit")
        here = self._cgroups.locate(process.pid)
        before = here.get(self._cgroups.primary.key, "/")
        origin = self.origin(before) if self._driver.is_ours(before) else here
        stem = f"{label}-{process.pid}" if label else process.pid
        names = (self._driver.job_name(kind, f"{stem}-{process.started + n}") for n in range(MAX_JOBS))
        name = next(n for n in names if not self._cgroups.primary.has(f"{group.own.path}/{n}"))
        cgroup = self._driver.child(group.own, name)
        self._journal.put(JobRecord(cgroup, "", origin, rules, at_once))
        make = self._driver.make_unannounced if at_once else self._driver.make
        self._actuator.release(process.pid, before)
        with self._identity_kept(process, cgroup.path), self._driver.pins_kept(process.pid):
            make(cgroup, controllers, process.pid)
        inode = self._cgroups.primary.inode(cgroup.path)
        return Job(name, group.name, kind, msgspec.structs.replace(cgroup, inode=inode))

    def announce(self) -> None:
        """Gives each job that was started `at_once` its scope, unless it has ended since."""
        with self.moving:
            records = [record for record in self._journal.all(JobRecord) if record.unannounced]
        deadline = time.monotonic() + _ANNOUNCE_SECONDS
        for record in records:
            path = record.cgroup.path
            if time.monotonic() > deadline and self.pids_at(path):
                continue  # the next pass
            with suppress(OSError, ColodError):  # that process has ended, or systemd is away: the next pass
                for process in map(identify, self.pids_at(path)[:1]):
                    if not is_within(self.place(process.pid), path):
                        raise ProcessLookupError(process.pid)
                    with self._identity_kept(process, path):
                        self._driver.announce(record.cgroup, process.pid)
                self._journal.put(msgspec.structs.replace(record, unannounced=False))

    def add(self, path: str, process: Process) -> None:
        """Puts a process into an existing job."""
        before = self.place(process.pid)
        self._actuator.release(process.pid, before)
        with self._identity_kept(process, path), self._driver.pins_kept(process.pid):
            self._driver.attach(path, process.pid)

    @contextmanager
    def _identity_kept(self, process: Process, path: str) -> Iterator[None]:
        """A move takes a bare PID. If that changes hands meanwhile, its new owner goes back to its parent.

        On v1, the move may have reached the new owner in only some hierarchies, and may have failed.
        """
        if not process.is_current():
            raise ProcessLookupError(process.pid)
        try:
            yield
        finally:
            if not process.is_current():
                with suppress(OSError), self.moving:
                    place = self.place(process.pid)
                    if is_within(place, path) or not self._driver.is_ours(place):
                        self._driver.release(process.pid, self._cgroups.locate(identify(process.pid).ppid))
                raise ProcessLookupError(process.pid)

    def release(self, pid: int, path: str, back: bool = True) -> None:
        """Moves a process from the job at `path` back to where the job came from, or else to a shelter."""
        self._actuator.release(pid, path)
        with self._driver.pins_kept(pid):
            self._driver.release(pid, self.origin(path) if back else {})

    def dissolve(self, job: Cgroup) -> None:
        """Releases every process of a job, and those that they fork meanwhile."""
        back = self._origin_has_room(job.path)
        for _ in range(_RELEASE_ROUNDS):
            for pid in (pids := self._cgroups.primary.pids(job.path)):
                self.release(pid, job.path, back)
            if not pids:
                return

    def _origin_has_room(self, path: str) -> bool:
        """A job may have outgrown the limits of the unit that started it, and would get that unit killed."""
        origin = self.origin(path)
        for setting in (MEMORY_MAX, PIDS_MAX):
            if not (tree := self._cgroups.tree(setting.controller)) or not tree.has(lineage(path)[0]):
                continue  # in this hierarchy, the job never left
            in_bytes = tree.v1 and setting is MEMORY_MAX
            use = "memory.usage_in_bytes" if in_bytes else f"{setting.controller}.current"
            for level in lineage(origin.get(tree.key, "/")):
                with suppress(OSError):
                    limit = setting.codec.parse(tree.read(level, setting.files(tree.v1)[0]), tree.v1)
                    # A job need not be under the pids controller.
                    own = (
                        len(self._cgroups.primary.tids(path))
                        if setting is PIDS_MAX
                        else int(tree.read(path, use))
                    )
                    if int(tree.read(level, use)) + own > limit:
                        return False
        return True

    def dissolve_group(self, own: Cgroup) -> None:
        for job in jobs_under(self._driver, "", own):
            if job.cgroup.owned:
                self.dissolve(job.cgroup)

    def reap(self, listings: Listings | None = None) -> None:
        """Removes the jobs that have ended."""
        for record in self._journal.all(JobRecord):
            if listings and listings.populated(record.cgroup.path):
                continue
            with suppress(ColodError):  # systemd is away; the next pass tries again
                if not record.unannounced and self._driver.remove(record.cgroup):
                    self._journal.drop(record)

    def stamp(self, record: JobRecord, rules: str) -> None:
        """Notes that a job has been checked against these rules."""
        self._journal.put(msgspec.structs.replace(record, rules=rules))
