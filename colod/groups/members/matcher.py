"""Runs the `match` rules over processes as they appear, and over all of them now and then."""

import os
import time
from collections import OrderedDict
from contextlib import nullcontext, suppress

import psutil

from colod.apply.journal import AdoptionRecord
from colod.config import Group, Qos
from colod.errors import ColodError
from colod.events import Events
from colod.groups.members import cron
from colod.groups.members.adoption import Adoptions
from colod.groups.members.jobs import Jobs
from colod.groups.members.rules import Rules, digest, may_take, services
from colod.groups.members.units import selected
from colod.host.kernel import process
from colod.host.kernel.cmdline import CmdlineReader
from colod.host.process_facts import LiveFacts
from colod.model.layout import Cgroup, HostState, JobKind, lineage
from colod.model.standing import CgroupControllers

_MAX_PENDING = 50_000
_MAX_REPORTS = 20
_TURN_SECONDS = 0.02
# Each new job costs the kernel, and systemd, real work. Processes that wait their turn may end first.
_JOBS_PER_SECOND = 25.0
_JOBS_AT_ONCE = 200.0


class Matcher:
    def __init__(
        self, jobs: Jobs, adoptions: Adoptions, events: Events, dry_run: bool, asks_systemd: bool = True
    ) -> None:
        """Unless it `asks_systemd`, it leaves alone each process that cannot move without that."""
        self._adoptions = adoptions
        self._asks_systemd = asks_systemd
        self._objectors: dict[str, process.Process] = {}  # by service: a process that its group may not have
        self._jobs = jobs
        self._events = events
        self._dry_run = dry_run
        self._cmdlines = CmdlineReader()
        self._pending: OrderedDict[int, None] = OrderedDict()
        self._allowance, self._allowance_at = _JOBS_AT_ONCE, 0.0
        self._reported: set[tuple[int, int, str]] = set()
        self.problems: dict[str, str] = {}  # the latest of each group
        self._moved = False

    def use(self, host: HostState, rules: Rules, controllers: CgroupControllers) -> None:
        self._host, self._rules, self._controllers = host, rules, controllers
        groups = host.layout.groups.values()
        self._homes = {group.own.path: group.name for group in groups if group.own}
        self._claimed = {unit.path for group in groups for unit in (*group.in_place, *group.dormant)}

    def is_claimed(self, path: str) -> bool:
        """A service that has only just started is not in the layout yet, so its name counts too."""
        patterns = (pattern for group in self._host.config.groups.values() for pattern in group.units)
        service = services(path)[:1]
        named = bool(service) and any(selected(pattern, service, ()) for pattern in patterns)
        return named or not self._claimed.isdisjoint(lineage(path))

    @property
    def waiting(self) -> bool:
        return bool(self._pending)

    @property
    def stuck(self) -> list[int]:
        return self._cmdlines.stuck

    def take_moved(self) -> bool:
        """Whether any process was moved since the last call."""
        moved, self._moved = self._moved, False
        return moved

    def notice(self, pids: list[int]) -> bool:
        """Queues processes, and tells whether there was room for them."""
        if len(self._pending) > _MAX_PENDING:
            return False
        self._pending |= dict.fromkeys(pids)
        return True

    def rescan(self, thorough: bool = True) -> None:
        """Unless `thorough`, it relies on process events for those that it has placed already."""
        self.problems = {}
        self._reported = {seen for seen in self._reported if psutil.pid_exists(seen[0])}
        alive = OrderedDict.fromkeys(sorted(self._worth_a_look(thorough)) if self._rules else ())
        # Those that were waiting keep their place, so that a flood of new processes starves nobody.
        self._pending = OrderedDict.fromkeys(pid for pid in self._pending if pid in alive) | alive

    def _worth_a_look(self, thorough: bool) -> set[int]:
        """One list for each job, and one link for each other process, are cheaper than examining them all."""
        placed: set[int] = set()
        by_rule = {pid for each in self._adoptions.all() for pid in self._jobs.pids_at(each.cgroup.path)}
        for job in (job for group in self._host.layout.groups.values() for job in group.jobs):
            if job.kind is JobKind.MATCH:
                by_rule.update(self._jobs.pids(job))
            elif self._group_of(job.cgroup.path):
                placed.update(self._jobs.pids(job))
        found = set(filter(self._may_match, set(psutil.pids()) - placed - by_rule))
        # A new command line is not announced.
        return found | (
            by_rule - placed if thorough or self._rules.reads_cmdline else by_rule & self._pending.keys()
        )

    def _may_match(self, pid: int) -> bool:
        with suppress(OSError):
            return self._rules.may_claim(process.exe(pid))
        return True

    def review(self) -> None:
        """Dissolves each matched job that the config no longer claims."""
        for adoption in self._adoptions.all():
            owner = self._host.config.groups.get(adoption.group)
            if adoption.rules and not (owner and adoption.rules == digest(owner)):
                self._disown(adoption)  # the rescan takes it again if it still matches
        self._objectors = {path: each for path, each in self._objectors.items() if each.is_current()}
        for group in self._host.layout.groups.values():
            config = self._host.config.groups[group.name]
            for job in group.jobs:
                record = self._jobs.record(job.cgroup.path)
                if job.kind is not JobKind.MATCH or record is None:
                    continue
                source, unit = self._jobs.source(job.cgroup.path), record.origin.get(self._jobs.unit_key, "/")
                allowed = may_take(config, source) and may_take(config, unit)
                allowed = allowed and not self.is_claimed(source) and not self._host.config.only_observes
                if allowed and record.rules == digest(config):
                    continue
                if allowed and any(self._matches(config, pid) for pid in self._jobs.pids(job)):
                    with suppress(ColodError):  # on a full disk, it is checked again next time
                        self._jobs.stamp(record, digest(config))
                else:
                    self._jobs.dissolve(job.cgroup)
                    if not self._jobs.pids(job):
                        self._events.record("job.released", f"{job.name} has left group {group.name}")

    def _disown(self, adoption: AdoptionRecord) -> None:
        self._adoptions.drop(adoption)
        self._claimed.discard(adoption.cgroup.path)
        self._moved = True

    def _matches(self, group: Group, pid: int) -> bool:
        with suppress(OSError):
            return self._rules.any_matches(group.match, LiveFacts(process.identify(pid), self._cmdlines))
        return False

    def work(self) -> bool:
        """Examines waiting processes for one short turn. False if the rest must wait for the allowance."""
        now = time.monotonic()
        self._allowance = min(_JOBS_AT_ONCE, self._allowance + (now - self._allowance_at) * _JOBS_PER_SECOND)
        self._allowance_at = now
        while self._pending and self._allowance >= 1 and time.monotonic() < now + _TURN_SECONDS:
            pid, _ = self._pending.popitem(last=False)
            # It has ended, or cannot be read now. Unread, it may be excluded, so it waits for the rescan.
            with suppress(OSError):
                self._examine(process.identify(pid))
        return self._allowance >= 1

    def _examine(self, found: process.Process, family: str | None = None) -> None:
        """`family` is the job that its parent has just joined."""
        if found.kernel_thread or found.ended or found.pid == 1 or os.getpid() in (found.pid, found.ppid):
            return
        if cron.is_cron(found):
            return  # every job of every user would follow it
        place = self._jobs.place(found.pid)
        record = self._jobs.record(place)
        if (record and not record.rules) or (
            not record and not self._homes.keys().isdisjoint(lineage(place))
        ):
            return  # `colodctl run` or a unit put it there
        if adoption := self._adoptions.at(place):
            self._check_member(found, adoption)
            return
        source, unit = self._jobs.source(place), self._jobs.unit_place(found.pid)
        current = self._group_of(place)

        def movable() -> bool:
            unclaimed = not self.is_claimed(source)
            return unclaimed and process.in_our_pid_namespace(found.pid) and not _descends_from_us(found)

        def allowed(group: Group) -> bool:
            return may_take(group, source) and may_take(group, unit) and movable()

        groups = self._host.config.groups
        follows = self._group_of(family) if family else None
        claims = [name for name in (current, follows) if name and (name == current or allowed(groups[name]))]
        inherited = min(claims, key=lambda name: groups[name].rank, default=None)
        owner = self._rules.owner(LiveFacts(found, self._cmdlines), inherited, allowed)
        if owner and groups[owner].qos is Qos.SYSTEM:
            owner = None
        if owner == current:
            return
        try:
            if owner and not self._dry_run and not family and self._stays(found, place, owner):
                return
            if self._dry_run or (owner and self._host.config.only_observes):
                self._report(
                    found, f"would move process {found.pid} to {f'group {owner}' if owner else source}"
                )
            elif owner:
                early = bool(services(source) or services(unit)) or cron.started_by_cron(found.pid)
                self._move(found, place, owner, family, early)
            else:
                self._jobs.release(found.pid, place)
                self._moved = True
        except ColodError as error:
            self.problems[owner or current or ""] = str(error)
            self._allowance -= 1
            self._report(found, f"group {owner or current}: {error}", "warning")

    def _stays(self, found: process.Process, place: str, name: str) -> bool:
        """A service's main process stays where it is, and the whole service joins the group in its place."""
        group = self._host.config.groups[name]
        adoptions = self._adoptions
        if not (adoptions.may_be_main(found, place) or adoptions.is_started_by_systemd(found, place)):
            return False
        if not self._asks_systemd:
            return True
        if (service := adoptions.service_of(found, place)) is None:
            return adoptions.is_forking(place)  # then the next rescan decides
        if service.path != place:
            return True  # it manages cgroups of its own, as a user's systemd does
        if group.cpus:
            return False  # reserved cores are only in the group's own cgroup
        if not self._is_contested(service):
            adoptions.adopt(self._host, name, service, found, digest(group))
            self._pending |= dict.fromkeys(self._jobs.pids_at(place))
            self._moved = True
        return True

    def _is_contested(self, service: Cgroup) -> bool:
        return (objector := self._objectors.get(service.path)) is not None and objector.is_current()

    def _check_member(self, found: process.Process, adoption: AdoptionRecord) -> None:
        """A service cannot stay in a group as a whole while it has a process that the rules keep out of that."""
        if not (adoption.rules and self._asks_systemd):
            return
        if (
            self._rules.owner(LiveFacts(found, self._cmdlines), adoption.group, lambda _: False)
            != adoption.group
        ):
            self._objectors[adoption.cgroup.path] = found
            self._disown(adoption)
            self._pending |= dict.fromkeys(self._jobs.pids_at(adoption.cgroup.path))

    def _move(self, found: process.Process, place: str, name: str, family: str | None, early: bool) -> None:
        """Takes its descendants along. An `early` move waits for systemd only if there are limits to copy."""
        at_once = early and self._jobs.origins.is_plain(self._jobs.origin_of(found.pid))
        if not (at_once or self._asks_systemd):
            return
        with self._jobs.moving if at_once else nullcontext():
            if self._jobs.place(found.pid) != place:
                self._pending[found.pid] = None  # the other thread that runs the rules was faster
                return
            leader = os.getsid(found.pid) if early else None
            path = self._job_to_join(found, name, family, list(filter(None, (found.ppid, leader))))
            if path:
                self._jobs.add(path, found)
            else:
                self._allowance -= 1
                group, rules = self._host.layout.groups[name], digest(self._host.config.groups[name])
                controllers = self._controllers.be if group.qos is Qos.BE else self._controllers.ls
                job = self._jobs.start(group, JobKind.MATCH, found, controllers, rules, at_once=at_once)
                path = job.cgroup.path
        self._moved = True
        if early:
            self._pending[found.pid] = None  # it may have started another program meanwhile
        self._gather(process.children(found.pid), path)
        if leader == found.pid:
            self._gather(_orphans(self._jobs.pids_at(place), leader), path)

    def _job_to_join(
        self, found: process.Process, name: str, family: str | None, relatives: list[int]
    ) -> str | None:
        """The first job that is a matched one of that group, from the same cgroup: `family`, or a relative's."""
        source = self._jobs.source(self._jobs.place(found.pid))
        places = [family] if family else []
        for pid in () if family else relatives:
            with suppress(OSError):
                places.append(self._jobs.place(pid))
        for record in filter(None, map(self._jobs.record, places)):
            path = record.cgroup.path
            if record.rules and self._group_of(path) == name and self._jobs.source(path) == source:
                return path
        return None

    def _gather(self, pids: list[int], family: str) -> None:
        for pid in pids:
            with suppress(OSError):
                self._examine(process.identify(pid), family)

    def _group_of(self, path: str) -> str | None:
        return next((self._homes[level] for level in lineage(path) if level in self._homes), None)

    def _report(self, found: process.Process, message: str, level: str = "info") -> None:
        """Once for each process, and never a flood."""
        seen = (found.pid, found.started, message)
        if seen not in self._reported and (self._dry_run or len(self._reported) < _MAX_REPORTS):
            self._reported.add(seen)
            self._events.record("match", message, level=level, pid=found.pid, name=found.comm)


def _orphans(pids: list[int], session: int) -> list[int]:
    """Those of a session whose parent has ended, so that no walk through children finds them."""
    found = []
    for pid in pids:
        with suppress(OSError):
            if os.getsid(pid) == session != os.getsid(process.identify(pid).ppid):
                found.append(pid)
    return found


def _descends_from_us(found: process.Process) -> bool:
    while found.ppid > 1:
        if found.ppid == os.getpid():
            return True
        found = process.identify(found.ppid)
    return False
