"""Finds the login sessions that `su`, `runuser` and `sudo` open for work that belongs to a BE job.

pam_systemd takes such work out of the job's cgroup. It joins the job's group again, as a part of that job.
"""

import os
import re
import time
from collections import Counter, OrderedDict
from contextlib import suppress
from pathlib import Path

from colod.errors import ColodError
from colod.groups.members.jobs import Jobs
from colod.groups.members.placeholders import SESSION
from colod.host.cgroups.listings import Listings
from colod.host.kernel import process
from colod.host.kernel.boot import uptime
from colod.host.kernel.connector import ProcessEvents
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState, Job, JobKind, is_within, unit_path

# The PAM services that change the user of work which is already running. Any other session is a login.
_SWITCHES = re.compile(r"(su|runuser)(-l)?|sudo(-i)?|crond?|atd")
_FIRST_PROCESS = re.compile(r"-(\d+)-(\d+)(?:\.scope)?$")
# At the first look, the job that opened a session may be missing from the layout.
_LOOKS = 2
_MOST_BIRTHS = 20_000
_MOST_ANCESTORS = 64
# A job whose only process has gone into a session has ended, for all that its cgroup shows.
_ENDED_SECONDS = 60.0


class Sessions:
    """For the reconciler's thread."""

    def __init__(self, jobs: Jobs, listings: Listings, systemd: Systemd) -> None:
        self._jobs = jobs
        self._listings = listings
        self._systemd = systemd
        self._feed: ProcessEvents | None = None
        self._parents: OrderedDict[int, int] = OrderedDict()  # of recent processes, at their birth
        self._started: dict[int, tuple[Job, float, int]] = {}  # by first process: last seen, and its start
        self._looks: Counter[str] = Counter()  # by session

    def follow(self, host: HostState, controllers: frozenset[str]) -> tuple[bool, list[str]]:
        """Tells whether anything moved, and what could not."""
        jobs = [job for group in host.layout.be_groups() for job in group.jobs if not job.container]
        self._remember(jobs)
        released = self._release_parts(jobs)
        # A job's first processes are born before any pass has seen it.
        self._listen(host.layout.be is not None and not host.config.only_observes)
        if host.config.only_observes or not (self._started or jobs):
            self._looks.clear()
            return released, []
        sessions, moved, problems = self._sessions(), released, []
        self._looks = Counter({path: self._looks[path] for path in sessions})
        for path in (path for path in sessions if self._looks[path] < _LOOKS):
            try:
                moved |= self._examine(host, jobs, path, sessions[path], controllers)
            except OSError:
                continue  # it has ended, or is not complete yet
            except ColodError as error:
                problems.append(f"cannot take {path} back into its job: {error}")
        return moved, problems

    def _release_parts(self, jobs: list[Job]) -> bool:
        """What outlives a unit's run, such as a database that a backup has started again, goes back to its session."""
        runs, released = {(job.cgroup.path, job.cgroup.inode) for job in jobs}, False
        for record in self._jobs.records():
            over = record.part_of_run and (record.part_of, record.part_of_run) not in runs
            if over and record.part_of and self._jobs.pids_at(record.cgroup.path):
                self._jobs.dissolve(record.cgroup)
                released |= not self._jobs.pids_at(record.cgroup.path)
        return released

    def _remember(self, jobs: list[Job]) -> None:
        now = time.monotonic()
        self._started = {pid: seen for pid, seen in self._started.items() if now - seen[1] < _ENDED_SECONDS}
        for job in jobs:
            if job.cgroup.owned and (found := _FIRST_PROCESS.search(job.name)):
                self._started[int(found[1])] = job, now, int(found[2])

    def _listen(self, wanted: bool) -> None:
        """An orphan's parent is known only from its birth. The kernel keeps the events until a pass asks."""
        if self._feed and not wanted:
            self._feed.close()
            self._feed, self._parents = None, OrderedDict()
        elif wanted and not self._feed:
            with suppress(OSError):  # living parents still tell
                self._feed = ProcessEvents(changes=False)
        self.take_births()

    def take_births(self) -> None:
        for child, parent in self._feed.births() if self._feed else ():
            self._parents.pop(child, None)
            self._parents[child] = parent
        while len(self._parents) > _MOST_BIRTHS:
            self._parents.popitem(last=False)

    def _sessions(self) -> dict[str, str]:
        """The id of each, by its cgroup."""
        users = (f"/user.slice/{name}" for name in self._listings.children("/user.slice"))
        found = ((user, SESSION.fullmatch(name)) for user in users for name in self._listings.children(user))
        return {f"{user}/{match[0]}": match[1] for user, match in found if match}

    def _examine(
        self, host: HostState, jobs: list[Job], path: str, session: str, controllers: frozenset[str]
    ) -> bool:
        if not (pids := self._jobs.pids_at(path)):
            return False
        lines = Path("/run/systemd/sessions", session).read_text(errors="replace").splitlines()
        facts = {name: value for name, _, value in (line.partition("=") for line in lines)}
        leader = int(facts.get("LEADER", 0))
        taken = any(self._jobs.source(job.cgroup.path) == path for job in jobs if job.cgroup.owned)
        known = not taken and _is_still(leader, int(facts.get("MONOTONIC", 0)) / 1e6)
        job = (
            self._owner(jobs, leader, bool(_SWITCHES.fullmatch(facts.get("SERVICE", "")))) if known else None
        )
        if job is None or job.group not in host.config.be_groups():
            self._looks[path] += 1
            return False
        group, first = host.layout.groups[job.group], process.identify(leader if leader in pids else pids[0])
        record = self._jobs.record(job.cgroup.path)
        matched = job.kind is JobKind.MATCH
        rules = record.rules if record else ""
        kind = JobKind.MATCH if matched and rules else JobKind.RUN
        part = self._jobs.start(group, kind, first, controllers, rules, label=job.label, part_of=job)
        self._jobs.gather(path, part.cgroup.path)
        return True

    def _owner(self, jobs: list[Job], pid: int, switched: bool) -> Job | None:
        """The job of a session's first process, or of its nearest ancestor. A login has only the first."""
        for depth in range(_MOST_ANCESTORS if switched else 1):
            try:
                found, place = process.identify(pid), self._jobs.place(pid)
                parent, started = found.ppid, found.started
            except OSError:
                parent, started, place = 0, 0, ""
            if switched and pid in self._started and started <= self._started[pid][2]:
                return self._started[pid][0]
            if job := next((job for job in jobs if place and is_within(place, job.cgroup.path)), None):
                return job
            if depth and place and not SESSION.search(unit_path(place) or ""):
                return None  # it runs in some other unit
            if (pid_above := self._parents.get(pid, parent)) <= 1:
                return self._service_of(jobs, pid)
            pid = pid_above
        return None

    def _service_of(self, jobs: list[Job], pid: int) -> Job | None:
        """For a process that systemd started itself."""
        for job in jobs:
            if (unit := job.cgroup.unit or "").endswith(".service"):
                found = self._systemd.read(unit, ("MainPID", "ControlPID"))
                if pid in (item.value for item in found.values()):
                    return job
        return None


def _is_still(leader: int, opened_at: float) -> bool:
    """Whether the PID of a session's first process cannot have gone to another since."""
    try:
        return process.identify(leader).started / os.sysconf("SC_CLK_TCK") <= opened_at + _suspended() + 1
    except OSError:
        return time.monotonic() - opened_at < _ENDED_SECONDS


def _suspended() -> float:
    return uptime() - time.monotonic()
