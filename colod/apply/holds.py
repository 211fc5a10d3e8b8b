"""The backends that freeze jobs while they wait for memory or disk space, and page them out."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar, NamedTuple

from colod.apply.backend import Backend, failures
from colod.apply.context import Context
from colod.apply.evict.freezer import Freezer
from colod.apply.settings import reclaim
from colod.apply.settings.guard import Guard
from colod.control.memory.actions import Hold, PageOut
from colod.control.space.actions import SpaceHold
from colod.core.readings.jobs import Holding, Signals
from colod.errors import ColodError
from colod.host.jobs.measure import pending_signals
from colod.model.layout import Cgroup, HostState, Job
from colod.model.status import Problem
from colod.worker import Worker

_CHECK_SECONDS = 0.5
_CLOSE_SECONDS = 5.0


class _Frozen(NamedTuple):
    cgroups: frozenset[Cgroup]
    signals: Signals  # those that were pending already


class HoldBackend(Backend):
    """The journal's records are the freezer's, so the undo is that of eviction."""

    takes: ClassVar[tuple[type, ...]] = (Hold, PageOut)
    answer_seconds = 10.0  # what a job gets to answer a signal

    def __init__(self, context: Context, freezer: Freezer, changed: Callable[[], None]) -> None:
        self.report = Holding()  # replaced whole
        self._cgroups = context.cgroups
        self._freezer = freezer
        self._changed = changed
        self._worker, self._pager = Worker("hold"), Worker("page out")
        self._guard = Guard()
        self._wanted: Sequence[Hold] = ()
        self._checked_at = -math.inf
        # For the worker alone.
        self._frozen: dict[Job, _Frozen] = {}
        self._answering: dict[Job, float] = {}  # until when

    def apply(self, host: HostState, feature: str, desired: Sequence[Hold]) -> None:
        if desired != self._wanted:
            self._wanted = desired
            self._worker.submit(self._sync, None)

    def do(self, host: HostState, action: PageOut) -> None:
        self._pager.submit(partial(reclaim.page_out, self._cgroups, action.cgroup.path, action.amount), None)

    def maintain(self, host: HostState, now: float) -> None:
        if (self._wanted or self.report.signalled) and now >= self._checked_at + _CHECK_SECONDS:
            self._checked_at = now
            self._worker.submit(self._sync, None)

    def problems(self, feature: str) -> list[Problem]:
        return failures(self._worker, self._pager)

    def close(self) -> None:
        self._worker.wait(_CLOSE_SECONDS)
        self._guard.close()

    def _sync(self) -> None:
        now = time.monotonic()
        self._answering = {job: until for job, until in self._answering.items() if until > now}
        for job, frozen in self._frozen.items():
            # A frozen process runs no handler, and on v1 does not even die.
            if pending_signals(self._cgroups, job) - frozen.signals:
                self._answering[job] = now + self.answer_seconds
        wanted = [hold for hold in self._wanted if hold.job not in self._answering]
        for job in self._frozen.keys() - {hold.job for hold in wanted}:
            for cgroup in self._frozen.pop(job).cgroups:
                self._freezer.thaw(cgroup)
        ours = {cgroup for frozen in self._frozen.values() for cgroup in frozen.cgroups}
        coming = {c for hold in wanted for c in hold.cgroups if c not in ours and self._freezer.can_freeze(c)}
        with suppress(OSError):  # then `--restore` is what thaws them
            thaws = (write for cgroup in ours | coming for write in self._freezer.thawing(cgroup))
            self._guard.arm(sorted(thaws))
        for job, cgroups in wanted:
            frozen = self._frozen.get(job) or _Frozen(frozenset(), pending_signals(self._cgroups, job))
            # One that is frozen already, or has no freezer, is tried again.
            new = {cgroup for cgroup in cgroups if cgroup in coming and self._freeze(cgroup)}
            self._frozen[job] = frozen._replace(cgroups=frozen.cgroups | new)
        loose = frozenset(job for job, cgroups in wanted if cgroups and not self._frozen[job].cgroups)
        if (report := Holding(frozenset(self._frozen), frozenset(self._answering), loose)) != self.report:
            self.report = report
            self._changed()

    def _freeze(self, cgroup: Cgroup) -> bool:
        try:
            self._freezer.freeze(cgroup)
        except ColodError:
            return False
        return True


class SpaceHoldBackend(HoldBackend):
    takes = (SpaceHold,)
    answer_seconds = 1.0  # it writes on meanwhile
