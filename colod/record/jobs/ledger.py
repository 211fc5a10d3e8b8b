"""Follows each batch job from its start to its end, and learns what its program usually takes."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from colod.apply.context import Context
from colod.apply.evict.identity import Identities, Identity
from colod.config import Config
from colod.core.engine import View
from colod.core.readings.jobs import JobFigures, Terms, Usual
from colod.host.jobs.programs import program_key
from colod.host.kernel import process
from colod.host.kernel.boot import boot_id, uptime
from colod.host.kernel.cmdline import CmdlineReader
from colod.model.layout import Job, JobKind, wholes
from colod.record.jobs.store import Outcome, Run, Store
from colod.text import printable
from colod.worker import Worker

MOST_ENDED, _MOST_PROGRAMS, _RUNS_KEPT = 1000, 1000, 5
_REST_FACTOR = 200
_SAVE_SECONDS, _CLOSE_SECONDS = 60.0, 2.0
# A job's program is read this long after it was first seen, and again while it has only started a wrapper.
_IDENTIFY_SECONDS = (0.5, 2.0, 10.0)
# By then, the events about a job's end are on record.
_SETTLE_SECONDS = 2.0
_FATAL_SECONDS = 10.0  # a job that ends this soon after the kernel has killed in it was lost by that


class Ledger:
    """Any thread may use it. `terms` is replaced whole."""

    def __init__(
        self,
        context: Context,
        identities: Identities,
        evicting: Callable[[], Job | None],
        changed: Callable[[], None],
    ) -> None:
        self.terms: dict[Job, Terms] = {}
        self.store = Store(context.state_dir, context.events)
        self._context = context
        self._identities = identities
        self._evicting = evicting
        self._changed = changed
        self._cmdlines = CmdlineReader()
        self._worker = Worker("jobs")
        self._lock = threading.RLock()
        self._stored = self.store.load()
        if self._stored.boot != boot_id():
            self._stored.boot, self._stored.running, self._stored.retries = boot_id(), [], []
        self._earlier = {(run.cgroup, run.inode): run for run in self._stored.running}
        self._running: dict[Job, Run] = {}
        self._restarted: dict[str, Run] = {}  # the lost runs whose next is about to appear, by job
        self._unnamed: dict[Job, list[float]] = {}  # with when to look
        self._unsettled: list[tuple[float, Run]] = []
        self._seen: tuple[object, object] = None, None
        self._has_looked = False
        self._due = self._rested_at = 0.0
        self._save_at = math.inf
        self._offset = 0.0  # of the date from the monotonic clock

    def record(self, view: View) -> None:
        host, figures, now = view.host, view.snapshot.jobs, view.snapshot.time
        news = host is not self._seen[0] or (figures is not self._seen[1] and now >= self._rested_at)
        if news or now >= self._due:
            self._seen, self._due = (host, figures), math.inf
            self._worker.submit(partial(self._look, figures), "look")

    def amend(self, job: Job, **asked: Any) -> Run:
        """Notes what was asked for a job that is running."""
        with self._lock:
            run = self._running.get(job) or self._begin(job)
            self._due = 0.0
            for key, value in asked.items():
                setattr(run, key, value)
            self._publish()
        self._worker.submit(self._save, "save")
        return run

    def running(self) -> dict[Job, Run]:
        with self._lock:
            return dict(self._running)

    def ended(self) -> list[Run]:
        with self._lock:
            return list(self._stored.ended)

    @property
    def has_retries(self) -> bool:
        return bool(self._stored.retries)

    def retries(self) -> list[Run]:
        with self._lock:
            return list(self._stored.retries)

    def drop_retry(self, run: Run, restarted: bool) -> None:
        with self._lock:
            self._stored.retries = [each for each in self._stored.retries if each is not run]
            if restarted:
                self._restarted[run.job] = run
            else:
                self._restarted.pop(run.job, None)
        self._worker.submit(self._save, "save")

    def close(self) -> None:
        def finish() -> None:
            with self._lock:
                unsaved = self._unsettled or self._save_at < math.inf
                self._settle(math.inf)  # or a run that has only just ended would teach nothing
            if unsaved:
                self._save()

        self._worker.submit(finish, "finish")
        self._worker.wait(_CLOSE_SECONDS)

    def _look(self, figures: JobFigures | None) -> None:
        began, now = time.thread_time(), time.monotonic()
        with self._lock:
            jobs = wholes(self._context.host())
            for job in self._running.keys() - jobs.keys():
                self._end(self._running.pop(job), now)
                self._unnamed.pop(job, None)
            for job in jobs:
                run = self._running.get(job) or self._begin(job)
                if use := figures and figures.jobs.get(job):
                    run.cpu_seconds = round(max(run.cpu_seconds, use.cpu_seconds), 2)
                    run.peak = max(run.peak, use.fixed + use.swapped, use.memory)
            for run in self._earlier.values():
                run.reason = "it ended while colod was not running"
                self._end(run, now)
            self._earlier, self._has_looked = {}, True
            due = [job for job, times in self._unnamed.items() if times[0] <= now]
        named = {job: self._identify(job, jobs.get(job, ())) for job in due}
        with self._lock:
            for job, (identity, key) in named.items():
                self._name(job, identity, key)
            self._settle(now)
            self._publish()
            times = [*(each[0] for each in self._unnamed.values()), *(at for at, _ in self._unsettled)]
            self._due = min([self._save_at, now + _SAVE_SECONDS, *times])
        if now >= self._save_at:
            self._save()
        self._rested_at = now + (time.thread_time() - began) * _REST_FACTOR

    def _begin(self, job: Job) -> Run:
        now, container = time.monotonic(), job.container
        run = self._earlier.pop((job.cgroup.path, job.cgroup.inode), None) or Run(
            printable(job.name),
            job.group,
            job.kind,
            printable(job.cgroup.path),
            job.cgroup.inode,
            self._start_of(job),
            printable(job.label) or None,
            container=(container.socket, container.id) if container else None,
        )
        if lost := self._restarted.pop(run.job, None):
            run.attempt, run.retry, run.deadline = lost.attempt + 1, lost.retry, lost.deadline
        self._running[job], run.group = run, job.group
        if not run.key:
            self._unnamed[job] = [now + seconds for seconds in _IDENTIFY_SECONDS]
        self._save_at = min(self._save_at, now + _SAVE_SECONDS)
        return run

    def _start_of(self, job: Job) -> float:
        """That of its first process; but the caller of `colodctl run` may have waited, or be an old shell."""
        with suppress(OSError, ValueError):
            if job.kind is not JobKind.RUN or not self._has_looked:
                first = process.identify(min(self._context.cgroups.primary.pids(job.cgroup.path)))
                return max(0.0, round(time.time() - uptime() + first.started / os.sysconf("SC_CLK_TCK"), 2))
        return round(time.time(), 2)

    def _identify(self, job: Job, parts: tuple[Job, ...]) -> tuple[Identity, str]:
        identity, key = self._identities.read(job, parts), ""
        with suppress(OSError):
            if job.label or job.container:  # one image may do all kinds of work
                key = f"{job.group}/{job.label or job.name}"
            elif identity.pid and process.identify(identity.pid).comm != "colodctl":
                key = program_key(self._context.cgroups, self._cmdlines, job)
        return identity, key

    def _name(self, job: Job, identity: Identity, key: str) -> None:
        if (run := self._running.get(job)) is None:
            return
        if identity.pid:
            run.user, run.program = printable(identity.user or ""), printable(identity.program or "")
            run.key = run.key or (key and printable(f"{key}/{run.user}"))
        del self._unnamed[job][0]
        if not self._unnamed[job] or (run.key and not identity.provisional):
            del self._unnamed[job]

    def _end(self, run: Run, now: float) -> None:
        run.ended, run.outcome = round(time.time(), 2), Outcome.ENDED
        run.deadline = deadline_of(self._context.host().config, run)
        self._stored.ended = [*self._stored.ended[1 - MOST_ENDED :], run]
        self._unsettled.append((now + _SETTLE_SECONDS, run))
        self._find_outcome(run)

    def _find_outcome(self, run: Run) -> bool:
        """Tells whether it was lost in a way that allows a retry."""
        events, ended = self._context.events, run.ended or 0.0
        for loss in reversed(events.losses()):
            if loss.data.get("job") != run.job or not run.started <= loss.time <= ended + _SETTLE_SECONDS:
                continue
            run.user, run.program = run.user or loss.data.get("user"), run.program or loss.data.get("program")
            if loss.kind == "job.oom" and loss.time >= ended - _FATAL_SECONDS:
                run.outcome, run.reason = Outcome.KILLED, "the kernel's OOM killer ended one of its processes"
                return True
            ends = (
                e.data for e in events.since(loss.id) if e.kind == "evict.end" and e.data["job"] == run.job
            )
            if loss.kind == "evict.start" and (end := next(ends, {})).get("ended", True):
                run.outcome, run.reason = Outcome.EVICTED, loss.data.get("reason")
                run.peak = max(run.peak, loss.data.get("memory", 0))
                return bool(end.get("retry"))
        return False

    def _settle(self, now: float) -> None:
        due = [run for at, run in self._unsettled if at <= now]
        self._unsettled = [(at, run) for at, run in self._unsettled if at > now]
        for run in due:
            if (current := self._evicting()) and current.name == run.job:
                self._unsettled.append((now + _SETTLE_SECONDS, run))
                continue
            self._save_at = min(self._save_at, now + _SAVE_SECONDS)
            if self._find_outcome(run) and retries_left(self._context.host().config, run) > 0:
                if (run.container or run.job.endswith(".service")) and not self._context.dry_run:
                    self._stored.retries.append(run)
                    self._save_at = now
            elif run.reason is None and run.key and run.cpu_seconds and run.ended:
                programs, usual = (
                    self._stored.programs,
                    Usual(run.cpu_seconds, run.peak, run.ended - run.started),
                )
                programs[run.key] = [*programs.pop(run.key, ())[1 - _RUNS_KEPT :], usual]
                for key in list(programs)[:-_MOST_PROGRAMS]:
                    del programs[key]

    def _publish(self) -> None:
        if abs((offset := time.time() - time.monotonic()) - self._offset) > 1:
            self._offset = offset
        config, terms = self._context.host().config, {}
        for job, run in self._running.items():
            deadline, runs = deadline_of(config, run), self._stored.programs.get(run.key)
            if deadline or runs or run.memory or run.promoted_until:
                terms[job] = Terms(
                    run.started - self._offset,
                    run.memory,
                    deadline and deadline - self._offset,
                    run.may_promote,
                    run.promoted_until and run.promoted_until - self._offset,
                    _usual(runs) if runs else None,
                )
        if terms != self.terms:
            self.terms = terms
            self._changed()

    def _save(self) -> None:
        with self._lock:
            self._save_at, running = math.inf, [*self._running.values(), *self._earlier.values()]
            data = msgspec.json.encode(msgspec.structs.replace(self._stored, running=running))
        self.store.save(data)


def _usual(runs: list[Usual]) -> Usual:
    """A run that failed early says little, so its time counts only in proportion to its work."""
    most = max(max(run.cpu_seconds for run in runs), 0.01)
    full = [run for run in runs if run.cpu_seconds >= most / 2] or runs
    seconds = min(run.seconds * most / max(run.cpu_seconds, 0.01) for run in full)
    return Usual(most, max(run.memory for run in runs), seconds)


def deadline_of(config: Config, run: Run) -> float | None:
    group = config.groups.get(run.group)
    return run.deadline or (group.deadline.after(run.started) if group and group.deadline else None)


def retries_left(config: Config, run: Run) -> int:
    if (group := config.be_groups().get(run.group)) is None or config.only_observes:
        return 0
    return (group.retry if run.retry is None else run.retry) + 1 - run.attempt
