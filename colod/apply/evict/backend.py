"""The backend that ends, freezes and thaws jobs. One thread does it all, a job at a time."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from colod.apply.backend import Backend, failures
from colod.apply.context import Context
from colod.apply.evict.freezer import Freezer
from colod.apply.evict.handoff import ManagerHandoff
from colod.apply.evict.identity import in_words
from colod.apply.evict.steps import Steps, describe, measured
from colod.apply.journal import Journal
from colod.control.evict.actions import End, Evicting, Freeze, Thaw
from colod.control.evict.choice import Candidate
from colod.control.evict.needs import Need
from colod.core.readings.jobs import Evictions, Frozen
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.jobs import measure
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState, Job
from colod.model.status import Problem
from colod.worker import Worker

# What is decided but not done is recorded again after this long.
_REPEAT_SECONDS = 60.0
_CLOSE_SECONDS = 5.0


class EvictBackend(Backend):
    takes = (Evicting, End, Freeze, Thaw)

    def __init__(self, context: Context, changed: Callable[[], None]) -> None:
        self.report = Evictions()  # replaced whole
        self.last: Job | None = None  # to be evicted
        self.held: frozenset[Job] = frozenset()  # by the slowdown budget
        self.freezer = Freezer(context.cgroups, context.journal)
        self.steps = Steps(context, self.freezer, lambda job: self._publish(awaited=job))
        self.handoff = ManagerHandoff(context, self.steps, self.freezer)
        self._context = context
        self._changed = changed
        self._worker = Worker("evict")
        self._lock = threading.Lock()
        self._told_at: dict[Hashable, float] = {}
        self.freezer.thaw_all()  # what a crashed daemon left

    def apply(self, host: HostState, feature: str, desired: Sequence[Evicting]) -> None:
        self.steps.held_back, short = not desired, any(each.memory_short for each in desired)
        self.held = frozenset(job for each in desired for job in each.held)
        if short != self.steps.memory_short:
            self.handoff.note_memory(short)
        if not desired:
            self._worker.submit(
                partial(self._thaw_all, "colod is paused or stopping, or eviction no longer acts"), Thaw
            )

    def do(self, host: HostState, action: End | Freeze | Thaw) -> None:
        if isinstance(action, Thaw):
            self._worker.submit(partial(self._thaw, *action), (Thaw, action.job))
        elif isinstance(action, Freeze):
            self._worker.submit(partial(self._freeze, host, *action), Freeze)
        elif action.advisory:
            self.tell(host, action)
        else:
            self._worker.submit(
                partial(self._end, host, action), action.need.trigger.is_for_memory or action.need.trigger
            )

    def tell(self, host: HostState, action: End | Freeze | Thaw) -> None:
        if not isinstance(action, Thaw):
            verb = "evict" if isinstance(action, End) else "freeze"
            self._worker.submit(partial(self._would, verb, host, action.victim, action.need), ("would", verb))

    def by_hand(self, host: HostState, job: Job, need: Need, at_once: bool, applied: bool) -> None:
        """For the socket's thread."""

        def evict() -> None:
            victim = measured(self._context.cgroups, host.config, job)
            if applied:
                self._evict(host, victim, need, False, at_once)
            else:
                self._would("evict", host, victim, need)

        self._worker.submit(evict, job)

    def order(self, group: str, last: frozenset[str]) -> None:
        """Takes a manager's word on which of its jobs go after all the others. For the socket's thread."""
        self._publish(go_last=self.report.go_last | {group: last})

    def problems(self, feature: str) -> list[Problem]:
        return failures(self._worker)

    def close(self) -> None:
        self.steps.stopping.set()
        self._worker.wait(_CLOSE_SECONDS)

    @classmethod
    def undo(cls, cgroups: Cgroups, journal: Journal, systemd: Systemd, keep_standing: bool) -> list[str]:
        Freezer(cgroups, journal).thaw_all()
        return []

    def _publish(self, **changes: Any) -> None:
        with self._lock:
            self.report = replace(self.report, **changes)
        self._changed()

    def _end(self, host: HostState, end: End) -> None:
        if self.report.ended_at < end.measured_at:  # else another eviction has changed what was measured
            self._evict(host, end.victim, end.need, end.suffices)

    def _evict(
        self, host: HostState, victim: Candidate, need: Need, suffices: bool, at_once: bool = False
    ) -> None:
        if self.steps.called_off(need):
            self._would("evict", host, victim, need)
            return
        job = self.last = victim.job
        self._publish(current=job)
        changes: dict[str, Any] = {"ended_at": time.monotonic()}
        try:
            # The group's manager, if it has one, may end this job or another in its place, or keep it.
            gone = True if at_once else self.handoff.offer(host, victim, need)
            if gone:
                self._publish(begun=self.report.begun + 1)
                changes |= {"finished": self.report.finished + 1}
            if gone is True:
                changes |= self._kill(host, victim, need, at_once)
            # A job that may stay changes nothing that was measured of memory.
            if gone or not (need.trigger.can_wait or need.trigger.only_asks):
                changes |= {"ended_at": time.monotonic(), "sufficed": suffices and gone in (True, job)}
            else:
                changes = {}
        finally:
            self._publish(current=None, awaited=None, kept_at=self.handoff.kept_at, **changes)

    def _kill(
        self, host: HostState, victim: Candidate, need: Need, at_once: bool
    ) -> dict[str, frozenset[Job]]:
        """Returns the jobs that are still there after their eviction."""
        killable = self.steps.evict(victim, need, host.config, at_once)
        doomed = set() if self.steps.called_off(need) else {victim.job}
        dying = frozenset(filter(self.steps.running, self.report.dying | doomed))
        return {
            "dying": dying,
            "unkillable": dying & (self.report.unkillable | (set() if killable else doomed)),
        }

    def _would(self, verb: str, host: HostState, victim: Candidate, need: Need) -> None:
        job, now = victim.job, time.monotonic()
        self._told_at = {key: at for key, at in self._told_at.items() if now - at < _REPEAT_SECONDS}
        if self._told_at.setdefault((verb, job, need.trigger), now) == now:
            identity = self.steps.identify(job)
            self._context.events.record(
                "evict.would",
                f"would {verb} {in_words(job, identity)}: {need.reason}",
                applied=False,
                memory=measure.memory_held(self._context.cgroups, job),
                **describe(victim, identity, need, host.config),
            )

    def _freeze(self, host: HostState, victim: Candidate, need: Need) -> None:
        job = victim.job
        if self.steps.called_off(need):
            return
        pending = measure.pending_signals(self._context.cgroups, job) if job.container else frozenset()
        try:
            self.freezer.freeze(job.cgroup)
        except ColodError as error:
            self._publish(freeze_problem=str(error))
            return
        frozen = Frozen(victim.order, victim.frees, time.monotonic(), pending)
        self._publish(frozen=self.report.frozen | {job: frozen}, freeze_problem=None)
        identity = self.steps.identify(job)
        message = f"froze {in_words(job, identity)}: {need.reason}"
        self._context.events.record(
            "evict.freeze", message, applied=True, **describe(victim, identity, need, host.config)
        )

    def _thaw_all(self, why: str) -> None:
        for job in self.report.frozen:
            self._thaw(job, why)

    def _thaw(self, job: Job, why: str) -> None:
        if job in self.report.frozen:
            self.freezer.thaw(job.cgroup)
            self._publish(
                frozen={other: frozen for other, frozen in self.report.frozen.items() if other != job}
            )
            message = f"thawed {job.name} of group {job.group}: {why}"
            self._context.events.record("evict.thaw", message, job=job.name, group=job.group)
