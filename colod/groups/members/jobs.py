"""Moves processes into jobs and out again. Where each came from is in the journal before it moves."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from colod.apply.journal import JobRecord, Journal
from colod.apply.settings.actuator import Actuator
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.groups.members.copies import Copies
from colod.groups.members.origins import Origin, Origins
from colod.groups.members.placeholders import Placeholders
from colod.groups.members.survey import jobs_under
from colod.host.cgroups.listings import Listings
from colod.host.kernel.process import Process, identify
from colod.host.systemd import log
from colod.host.systemd.bus import NoSuchUnitError, Systemd, booted
from colod.model.layout import Cgroup, GroupLayout, Job, JobKind, is_within, job_path, lineage, unit_path
from colod.model.restrictions import Restrictions
from colod.model.settings import MEMORY_MAX, PIDS_MAX, Property

MAX_JOBS = 10_000
_RELEASE_ROUNDS = 10
# A hung bus takes its whole time limit for each job, and a pass that lasts minutes would trip the watchdog.
_ANNOUNCE_SECONDS = 5.0
_SYSTEMD = "name=systemd"


class Jobs:
    def __init__(self, driver: Driver, journal: Journal, actuator: Actuator) -> None:
        self._systemd: Systemd = actuator.systemd
        self.origins = Origins(driver, actuator.values, actuator.systemd)
        self._placeholders = Placeholders(driver)
        self._copies = Copies(driver, self.origins)
        self._driver = driver
        self._cgroups = driver.cgroups
        self._journal = journal
        self._actuator = actuator
        self.moving = (
            threading.RLock()
        )  # held for a start `at_once`, which the fast matcher's thread makes too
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
        return self._journal.get(JobRecord, job_path(path) or "")

    def records(self) -> list[JobRecord]:
        return self._journal.all(JobRecord)

    def origin(self, path: str) -> dict[str, str]:
        record = self.record(path)
        return record.origin if record else {}

    def source(self, path: str) -> str:
        """Where a process in this cgroup would be if colod had not moved it."""
        return self.origin(path).get(self._cgroups.primary.key, path)

    def origin_of(self, pid: int) -> dict[str, str]:
        """Where a process would be in each hierarchy if colod had not moved it."""
        here = self._cgroups.locate(pid)
        record = self.record(here.get(self._cgroups.primary.key, "/"))
        return record.origin if record else here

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
        *,
        tag: str = "",
        label: str = "",
        program: str = "",
        at_once: bool = False,
        part_of: Job | None = None,
        whole_unit: bool = False,
    ) -> Job:
        """Makes a new job of one process, which keeps its limits and still stops with its unit.

        `tag` becomes a part of its name. If `at_once`, systemd hears of it only from `announce`, so its origin
        has to be plain.
        """
        assert group.own
        if len(group.jobs) >= MAX_JOBS:
            raise ColodError(f"group {group.name} has {MAX_JOBS} jobs, which is the limit")
        self._require_thawed(process)
        before, origin = self.place(process.pid), self.origin_of(process.pid)
        inheritance = None if at_once else self.origins.inheritance(origin)
        chain = self._copies.plan(group.own, inheritance) if inheritance else [group.own]
        stem = f"{tag}-{process.pid}" if tag else process.pid
        names = (self._driver.job_name(kind, f"{stem}-{process.started + n}") for n in range(MAX_JOBS))
        name = next(n for n in names if not self._name_is_taken(n, chain[-1], before))
        cgroup = self._driver.child(chain[-1], name)
        whole = (part_of.part_of or part_of.cgroup.path) if part_of else ""
        if whole == cgroup.path:  # the job's only process opened the session, so this is that job again
            whole = ""
        record = JobRecord(
            cgroup, "", origin, rules, at_once, label, part_of=whole, whole_unit=whole_unit, program=program
        )
        if part_of and not part_of.cgroup.owned:
            record = msgspec.structs.replace(record, part_of_run=part_of.cgroup.inode)
        if inheritance:
            record, properties = self._bound(record, inheritance.own)
        self._journal.put(record)
        if cgroup.unit and (unit := self._service_in(origin)):
            log.attribute(cgroup.unit, unit)
        if inheritance:
            self._copies.make(chain, inheritance, controllers)
            self._placeholders.leave(origin.get(self._cgroups.primary.key, "/"), cgroup)
        self._actuator.release(process.pid, before)
        with self._identity_kept(process, cgroup.path), self._driver.pins_kept(process.pid):
            if at_once:
                self._driver.make_unannounced(cgroup, controllers, process.pid)
            else:
                self._driver.make(cgroup, controllers, process.pid, properties)
        inode = self._cgroups.primary.inode(cgroup.path)
        return Job(name, group.name, kind, msgspec.structs.replace(cgroup, inode=inode), None, label, whole)

    def _name_is_taken(self, name: str, parent: Cgroup, before: str) -> bool:
        """A process that runs `colodctl run` twice would get the name of the job that it is leaving."""
        return name in before.split("/") or self._cgroups.primary.has(f"{parent.path}/{name}")

    def _require_thawed(self, process: Process) -> None:
        if self._cgroups.frozen(process.pid):
            raise ColodError(f"process {process.pid} is frozen, and a move would thaw it")

    def _service_in(self, origin: Origin) -> str | None:
        path = unit_path(origin.get(self._cgroups.primary.key, "/")) or ""
        return os.path.basename(path).removeprefix("_") if path.endswith(".service") else None

    def _bound(self, record: JobRecord, own: Restrictions) -> tuple[JobRecord, list[Property]]:
        """The job's record with the unit that it ends with, and the properties of its scope."""
        binding = self.origins.binding(record.origin)
        properties = [*binding.properties, *own.properties(Restrictions())]
        if record.label:
            properties.append(Property("Description", "s", f"colod job {record.label}"))
        return msgspec.structs.replace(
            record, ends_with=binding.unit, invocation=binding.invocation
        ), properties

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
                    record, properties = self._bound(record, self.origins.limits(record.origin).own)
                    if not is_within(self.place(process.pid), path):
                        raise ProcessLookupError(process.pid)
                    with self._identity_kept(process, path):
                        self._driver.announce(record.cgroup, process.pid, properties)
                self._journal.put(msgspec.structs.replace(record, unannounced=False))

    def follow_origins(self, thorough: bool) -> list[str]:
        """Passes on what has become of the units that jobs came from. Returns what could not be."""
        records = [record for record in self._journal.all(JobRecord) if not record.unannounced]
        problems = self._copies.follow(records, thorough)
        units = {record.ends_with for record in records if record.ends_with}
        ended = {unit for unit in units if self._cgroups.primary.inode(unit.path) != unit.inode}
        # systemd passes a unit's stop on to a scope, but not its restart.
        for record in (record for record in records if record.ends_with in ended):
            try:
                # With `RemainAfterExit=`, a unit goes on without its cgroup.
                if (
                    record.ends_with
                    and self._systemd.invocation(record.ends_with.unit or "") == record.invocation
                ):
                    continue
                with suppress(NoSuchUnitError):
                    self._systemd.begin_stop(record.cgroup.unit or "")
                self._journal.put(msgspec.structs.replace(record, ends_with=None))
            except ColodError as error:
                problems.append(f"cannot stop {record.cgroup.unit} with the unit that started it: {error}")
        return problems

    def add(self, path: str, process: Process) -> None:
        """Puts a process into an existing job."""
        self._require_thawed(process)
        before = self.place(process.pid)
        self._actuator.release(process.pid, before)
        with self._identity_kept(process, path), self._driver.pins_kept(process.pid):
            self._driver.attach(path, process.pid)

    def gather(self, source: str, path: str) -> None:
        """Puts all processes of a cgroup into an existing job, and those that they fork meanwhile."""
        for pid in self._until_empty(source):
            with suppress(OSError):
                if not self._placeholders.includes(pid):
                    self.add(path, identify(pid))

    def _until_empty(self, path: str) -> Iterator[int]:
        for _ in range(_RELEASE_ROUNDS):
            if not (pids := self.pids_at(path)):
                return
            yield from pids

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

    def release(self, pid: int, path: str) -> None:
        """Moves a process from the job at `path` back to where the job came from."""
        self._release(pid, path, self.origin(path), ())

    def _release(self, pid: int, path: str, origin: dict[str, str], properties: Sequence[Property]) -> None:
        """A process that someone has frozen stays until they thaw it."""
        with suppress(OSError):
            if not self._cgroups.frozen(pid):
                self._actuator.release(pid, path)
                with self._driver.pins_kept(pid):
                    self._driver.release(pid, origin, properties)

    def dissolve(self, job: Cgroup) -> None:
        """Releases every process of a job, and those that they fork meanwhile."""
        if not self._origin_has_room(job.path):
            with suppress(ColodError):  # systemd is away; the next pass tries again
                self.to_fallback_scope(job.path)
            return
        for pid in self._until_empty(job.path):
            self.release(pid, job.path)

    def to_fallback_scope(self, path: str) -> None:
        """Gives a cgroup's processes a scope outside colod's tree, with the limits and the stop that they had."""
        places: dict[str, str] = {}
        for pid in self._until_empty(path):
            with suppress(OSError):
                if places:
                    self._release(pid, path, places, ())
                    continue
                origin = self.origin_of(pid)
                limits = self.origins.inheritance(origin).merged().properties(Restrictions())
                self._release(pid, path, {}, [*self.origins.binding(origin).properties, *limits])
                places = {} if self._driver.is_ours(self.place(pid)) else self._cgroups.locate(pid)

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
        self._placeholders.reap()
        for record in self._journal.all(JobRecord):
            if listings and listings.populated(record.cgroup.path):
                continue
            with suppress(ColodError):  # systemd is away; the next pass tries again
                if not record.unannounced and self._driver.remove(record.cgroup):
                    self._copies.remove(record.cgroup)
                    log.forget(record.cgroup.unit or "")
                    self._journal.drop(record)

    def stamp(self, record: JobRecord, rules: str) -> None:
        """Notes that a job has been checked against these rules."""
        self._journal.put(msgspec.structs.replace(record, rules=rules))
