"""The thread for all that can block: making cgroups, talking to systemd, moving processes, reloading."""

import math
import os
import queue
import select
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import structlog

from colod.apply.context import Context
from colod.config import Config, Qos
from colod.daemon.own_weight import OwnWeight
from colod.daemon.pass_schedule import PassSchedule
from colod.daemon.pause import Pause
from colod.daemon.windows import Windows
from colod.errors import ColodError, DeniedError
from colod.groups.members.admission import admit
from colod.groups.members.fast_matcher import FastMatcher
from colod.groups.members.foreign import covers
from colod.groups.members.jobs import Jobs
from colod.groups.members.matcher import Matcher
from colod.groups.members.registry import Registry
from colod.groups.members.rules import Rules
from colod.groups.reconciler import Reconciler
from colod.host.kernel import process
from colod.host.kernel.connector import ProcessEvents
from colod.host.process_facts import resolve_users
from colod.model.layout import Cgroup, GroupLayout, Job, JobKind, is_within
from colod.wakeup import Wakeup

T = TypeVar("T")

_RESCAN_WITHOUT_EVENTS = 2.0
_RETRY_SECONDS = 1.0
_UNITS_AT_START = 10
_ALLOWANCE_WAIT = 0.05

log = structlog.get_logger()


class ReconcilerThread:
    def __init__(self, context: Context, reconciler: Reconciler, jobs: Jobs, pause: Pause) -> None:
        self.matcher = Matcher(jobs, reconciler.adoptions, context.events, context.dry_run)
        self.uids: dict[str, int] = {}
        self.feed_problem: str | None = None
        self.failure: str | None = None
        self.alive_at = time.monotonic()
        self._fast_matcher = (
            None
            if context.dry_run
            else FastMatcher(jobs, reconciler.adoptions, context.events, self.look_again)
        )
        self._context = context
        self.reconciler = reconciler
        self._jobs = jobs
        self._pause = pause
        self.windows = Windows(context.events)
        self._base = self._config = reconciler.host.config  # the files', and the one in force
        self._feed: ProcessEvents | None = None
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._wakeup = Wakeup()
        self._schedule = PassSchedule()
        self._own_weight = OwnWeight(context.cgroups)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="reconciler", daemon=True)

    def start(self) -> None:
        """Makes the first pass in the caller's thread. That writes every value, but systemd hears of most later."""
        self._context.actuator.properties.most_units = _UNITS_AT_START
        self.apply(self._config)
        self._context.actuator.properties.most_units = None
        self._thread.start()

    def stop(self, timeout: float) -> None:
        self._stopping = True
        self._wakeup.ring()
        if self._thread.is_alive():
            self._thread.join(timeout)
        if self._fast_matcher:
            self._fast_matcher.stop(timeout)

    def call(self, work: Callable[[], T]) -> Future[T]:
        """Has this thread do something. Any thread may call this, and the next two."""
        future: Future[T] = Future()
        self._calls.put((work, future))
        self._wakeup.ring()
        return future

    def look_again(self) -> None:
        self._schedule.asked = True
        self._wakeup.ring()

    def distrust(self) -> None:
        """systemd may have reset every value and property."""

        def check() -> None:
            with suppress(ColodError):  # systemd is away, and will be distrusted when it is back
                self._context.actuator.edits.uncover()
            self._context.actuator.values.verify_all()
            self._context.actuator.properties.doubt()
            self.reconciler.timers.forget()
            self._pass(thorough=True)

        self.call(check)

    def apply(self, base: Config) -> bool:
        """Tells whether it differs from the config before. If it cannot be put into force, that one is again."""
        before, (config, span) = self._config, self.windows.find(base)
        try:
            self._switch_to(config)
        except Exception:
            if config is not before:
                self._config, self._schedule.rescan_due = before, 0.0
                with suppress(Exception):  # the next turn tries again
                    self._switch_to(before)
            raise
        changed, self._base = base != self._base, base
        self.windows.entered(base, span)
        return changed

    def _follow_windows(self) -> float:
        """Returns the seconds until that is due again."""
        windows = self.windows
        if not self._base.windows:
            return math.inf
        if not windows.seconds_left() and windows.find(self._base)[1] != windows.span:
            self.apply(self._base)
        return windows.seconds_left()

    def _switch_to(self, config: Config) -> None:
        if self._fast_matcher:
            self._fast_matcher.stop()  # it holds the old rules; the pass starts it again
        self._config = config
        self._learn_names()
        self._pass(thorough=True)
        self._rescan()
        self.look_again()

    def entry(self, name: str, caller: process.Process, uid: int) -> tuple[GroupLayout, str, Cgroup | None]:
        """The group, if the caller may join it; the caller's cgroup; and the service whose main process it is."""
        if self._context.dry_run:
            raise ColodError("this colod is a dry run, and moves no process")
        try:
            if uid != 0 and uid not in process.uids(caller.pid):
                raise DeniedError("the process that connected is no longer the caller's own")
            if uid != 0 and not process.in_our_pid_namespace(caller.pid):
                raise DeniedError("a process in a container may not leave it")
            place = self._jobs.place(caller.pid)
            group = admit(self.reconciler.host, name, uid, place, self.uids)
            return group, place, self.reconciler.adoptions.service_of(caller, place)
        except OSError:
            raise ColodError("the calling process has ended") from None

    def run_job(self, name: str, caller: process.Process, uid: int, label: str, program: str) -> Job | None:
        """Makes the waiting caller a job of a group, with every standing value in force.

        None if colod only observes, and leaves it where it is.
        """
        try:
            group, _, service = self.entry(name, caller, uid)
            if service and (job := self._run_in_place(name, service, caller, label)):
                return job
            if self._config.only_observes and group.own and group.own.unit:
                message = f"would move process {caller.pid} to group {name}"
                self._context.events.record("job.would", message, pid=caller.pid, group=name)
                return None
            controllers = self.reconciler.controllers
            needed = controllers.be if group.qos is Qos.BE else controllers.ls
            job = self._jobs.start(group, JobKind.RUN, caller, needed, label=label, program=program)
        except OSError:
            raise ColodError("the calling process has ended") from None
        self._pass()
        return job

    def _run_in_place(self, name: str, service: Cgroup, caller: process.Process, label: str) -> Job | None:
        """A service's main process makes the whole service the job, unless the config has other plans for that."""
        adoptions = self.reconciler.adoptions
        if earlier := adoptions.at(service.path):
            adoptions.drop(earlier)
            self._pass()
        # Reserved cores are only in the group's own cgroup.
        if not (self.matcher.is_claimed(service.path) or self._config.groups[name].cpus):
            adoptions.adopt(self.reconciler.host, name, service, caller, label=label)
        self._pass()
        group = self.reconciler.host.layout.groups[name]
        job = next((job for job in group.jobs if is_within(service.path, job.cgroup.path)), None)
        if job is None and (unused := adoptions.at(service.path)):
            adoptions.drop(unused)
        return None if job and job.cgroup in group.in_place and self._config.groups[name].cpus else job

    def register_job(self, name: str, found: process.Process, label: str, uid: int) -> Job:
        """Makes a process a job of a group, at the request of its manager."""
        if self._context.dry_run:
            raise ColodError("this colod is a dry run, and moves no process")
        try:
            if self._is_new_in_place(name, found, uid):
                self._pass()
            registry = Registry(self._jobs, self.reconciler.host, self.uids)
            job = registry.register(name, found, label, uid, self.reconciler.controllers.be)
        except OSError:
            raise ColodError(f"process {found.pid} has ended") from None
        if job not in self.reconciler.host.layout.groups[name].jobs:
            self._pass()
        return job

    def _is_new_in_place(self, name: str, found: process.Process, uid: int) -> bool:
        """Whether the process is in one of the group's `cgroups` that no pass has seen yet."""
        if not ((group := self._config.groups.get(name)) and group.cgroups):
            return False
        if uid not in (0, self.uids.get(group.manager.user or ""), *process.uids(found.pid)):
            return False
        known = {job.cgroup.path for job in self.reconciler.host.layout.groups[name].jobs}
        places = self._context.cgroups.locate(found.pid).values()
        return any(covers(group.cgroups, path) and path not in known for path in places)

    def _learn_names(self) -> None:
        groups = self._config.groups.values()
        rules = [rule for group in groups for rule in (*group.match, *group.exclude)]
        users = [rule.user for rule in rules if rule.user] + [user for g in groups for user in g.allow_users]
        users += [group.manager.user for group in groups if group.manager.user]
        # A user stays known while the directory service is away, or an exclusion would lapse.
        self.uids = {user: self.uids[user] for user in users if user in self.uids} | resolve_users(users)
        self._rules = Rules(self._config, self.uids, {r.exe: os.path.realpath(r.exe) for r in rules if r.exe})

    def _pass(self, thorough: bool = False, settled: bool = False) -> None:
        """`settled`: it is made only for safety's sake."""
        asked, before = self._schedule.asked or not settled, self.reconciler.host
        self._schedule.asked, cost = False, time.thread_time()
        self.reconciler.reconcile(self._config, thorough)
        if self.reconciler.moved:
            self.reconciler.reconcile(self._config, False)
        self.matcher.use(self.reconciler.host, self._rules, self.reconciler.controllers)
        if self._fast_matcher and not self._stopping:
            self._fast_matcher.use(self.reconciler.host, self._rules, self.reconciler.controllers)
        changed = asked or self.reconciler.host is not before
        self._schedule.passed(time.monotonic(), time.thread_time() - cost, changed)

    def _rescan(self, thorough: bool = True) -> None:
        self.feed_problem = None
        if self._feed and not self._rules:
            self._feed.close()
            self._feed = None
        elif self._rules and not self._feed:
            try:
                self._feed = ProcessEvents()
            except OSError as error:
                self.feed_problem = f"the kernel sends no process events ({error.strerror})"
        if not self._context.dry_run:
            self.matcher.review()
        self.matcher.rescan(thorough or bool(self.feed_problem or self.matcher.problems))
        interval = self._config.daemon.rescan
        self._schedule.rescan_due = time.monotonic() + (
            min(interval, _RESCAN_WITHOUT_EVENTS) if self.feed_problem else interval
        )

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._turn()
                self.failure = None
            except Exception as error:
                if self.failure is None:
                    log.exception("cannot keep the groups up to date; trying again")
                self.failure = str(error) if isinstance(error, ColodError) else type(error).__name__
                time.sleep(_RETRY_SECONDS)
            self.alive_at = time.monotonic()

    def _turn(self) -> None:
        self._answer_calls()
        now, schedule = time.monotonic(), self._schedule
        if now >= min(schedule.rescan_due, schedule.pass_due):
            settled = self.reconciler.is_settled()
            if now >= schedule.rescan_due:
                self._learn_names()
                self._pass(thorough := schedule.checks_all(now, settled), settled)
                self._rescan(thorough)
            elif not schedule.skips_pass(now, settled):
                self._pass(settled=settled)
        self._pause.expire()
        if not self._context.dry_run:
            self._own_weight.keep(now)
        window_due = self._follow_windows() + time.monotonic()
        if self._feed:
            pids, lost = self._feed.drain()
            if pids:
                schedule.took_events(now)
            if not self.matcher.notice(pids) or lost:
                schedule.lost_events(now)
        may_go_on = self.matcher.work()
        if self.matcher.take_moved():
            schedule.asked = True
        due = min(schedule.pass_due, schedule.rescan_due, window_due)
        timeout = (0.0 if may_go_on else _ALLOWANCE_WAIT) if self.matcher.waiting else due - time.monotonic()
        poll = select.poll()
        poll.register(self._wakeup, select.POLLIN)
        if (batching := schedule.events_due - time.monotonic()) > 0:
            timeout = min(timeout, batching)
        elif self._feed and not self.matcher.waiting:
            poll.register(self._feed, select.POLLIN)
        poll.poll(max(0.0, timeout) * 1000 if self._calls.empty() else 0)
        self._wakeup.clear()

    def _answer_calls(self) -> None:
        """Only those that wait now, so that busy clients cannot hold off the rest of a turn."""
        for _ in range(self._calls.qsize()):
            if self._stopping:
                return
            work, future = self._calls.get()
            try:
                future.set_result(work())
            except Exception as error:
                if not isinstance(error, ColodError):
                    log.exception("a request failed")
                future.set_exception(error)
            self.alive_at = time.monotonic()
