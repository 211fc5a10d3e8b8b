"""The backend for resctrl."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from colod.apply.backend import Backend, failures
from colod.apply.context import Context
from colod.apply.journal import Journal, ResctrlRecord
from colod.apply.resctrl.groups import OwnGroups, undo_all
from colod.control.resctrl.controller import Allocation
from colod.core.readings.resctrl import ResctrlGroups
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState
from colod.model.status import Problem
from colod.worker import Worker

_SWEEP_SECONDS = 10.0
# After a change, a second sweep finds the threads that were forked during the first.
_AGAIN_SECONDS = 1.0
# A sweep waits this many times the cost of the last, so that churn cannot fill a CPU.
_REST_FACTOR = 50
_STOP_SECONDS = 5.0


class ResctrlBackend(Backend):
    takes = (Allocation,)

    def __init__(self, context: Context, changed: Callable[[], None]) -> None:
        self.report = ResctrlGroups()
        self._groups = OwnGroups(context.cgroups, context.journal)
        self._changed = changed
        self._worker = Worker("resctrl")
        self._wanted: dict[str, Allocation] = {}
        self._swept: HostState | None = None
        self._left = bool(context.journal.all(ResctrlRecord))  # by a daemon that crashed
        self._due = self._rested_at = 0.0

    def apply(self, host: HostState, feature: str, desired: Sequence[Allocation]) -> None:
        before, self._wanted, self._swept = self._wanted, {each.path: each for each in desired}, None
        # A new share does not wait out the rest, because the feedback is about to judge it.
        if [each[:2] for each in before.values()] != [each[:2] for each in self._wanted.values()]:
            self._start(host, time.monotonic())

    def maintain(self, host: HostState, now: float) -> None:
        unfinished = self._wanted or self._left or self.report.problems
        if unfinished and now >= self._rested_at and (host is not self._swept or now >= self._due):
            self._start(host, now)

    def _start(self, host: HostState, now: float) -> None:
        self._due = now + (_SWEEP_SECONDS if host is self._swept else _AGAIN_SECONDS)
        self._swept, self._left = host, False
        self._worker.submit(partial(self._sweep, self._wanted), "sweep")

    def _sweep(self, wanted: dict[str, Allocation]) -> None:
        cost = time.thread_time()
        self.report = self._groups.sync(wanted)
        self._rested_at = time.monotonic() + min(_SWEEP_SECONDS, (time.thread_time() - cost) * _REST_FACTOR)
        self._changed()

    def problems(self, feature: str) -> list[Problem]:
        return failures(self._worker)

    def close(self) -> None:
        self._worker.wait(_STOP_SECONDS)

    @classmethod
    def undo(cls, cgroups: Cgroups, journal: Journal, systemd: Systemd, keep_standing: bool) -> list[str]:
        return undo_all(journal)
