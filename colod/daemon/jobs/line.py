"""The callers of `colodctl run` that wait. Each asks again and again, so a restart of colod loses none."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from colod.control.jobs.admission import Ticket, obstacle
from colod.core.engine import View
from colod.errors import ColodError
from colod.host.kernel.boot import uptime
from colod.host.kernel.process import Process, identify
from colod.model.layout import HostState
from colod.record.jobs.ledger import Ledger

MAX_WAITING = 1000
# The first in line is looked at this often, and each later one less often by this much, up to the last.
_ASK_SECONDS, _LATER_SECONDS, _LONGEST_SECONDS = 0.2, 0.1, 5.0
_SILENT_SECONDS = 15.0  # after these a caller, such as a stopped one, is passed over until it asks again
_RETURN_SECONDS = 1.5  # after a start, those who were waiting get this long to come back
# So many are at the front. Each gets its reply only when it may start, which costs far less than its asking again.
_FRONT = 8
_CHECK_SECONDS = 0.5  # at least this often, the front is checked for callers that have ended


class Waiter(NamedTuple):
    ticket: Ticket
    user: str
    name: str | None
    program: str
    attempt: int
    reason: str = ""
    asked_at: float = 0.0


class Told(NamedTuple):
    reason: str
    ahead: int
    asked_at: float

    @property
    def at_front(self) -> bool:
        return self.ahead < _FRONT

    @property
    def seconds(self) -> float:
        """Until the next look."""
        return min(_LONGEST_SECONDS, _ASK_SECONDS + _LATER_SECONDS * self.ahead)


class Line:
    """Any thread may use it."""

    def __init__(self, ledger: Ledger, view: Callable[[], View]) -> None:
        self._ledger = ledger
        self._view = view
        self._waiting: dict[Process, Waiter] = {}
        self._lock = threading.Lock()
        self._open_at = math.inf
        self._checked_at = -math.inf

    def open(self) -> None:
        self._open_at = time.monotonic() + _RETURN_SECONDS

    def ask(self, host: HostState, caller: Process, waiter: Waiter) -> Told | None:
        """None if the caller may start."""
        caller, waiter = caller._replace(ppid=0), waiter._replace(asked_at=time.monotonic())
        with self._lock:
            self._waiting.pop(caller, None)
            if (told := self._judge(host, waiter, self._in_order(host, _FRONT))) is None:
                return None
            if len(self._waiting) >= MAX_WAITING:
                raise ColodError(
                    f"{MAX_WAITING} jobs are waiting, which is the limit", "start fewer at a time"
                )
            self._waiting[caller] = waiter._replace(reason=told.reason)
        return told

    async def wait(self, host: Callable[[], HostState], caller: Process, told: Told) -> Told:
        """Returns when the caller should ask again: it may start, or has to show that it is still there."""
        caller = caller._replace(ppid=0)
        while told.at_front and time.monotonic() < told.asked_at + _LONGEST_SECONDS:
            await asyncio.sleep(told.seconds)
            if (again := self._look(host(), caller, told.asked_at)) is None:
                break
            told = again
        return told

    def _look(self, host: HostState, caller: Process, asked_at: float) -> Told | None:
        """None if the caller may start, has left or has asked again. It keeps its place."""
        with self._lock:
            due = time.monotonic() >= self._checked_at + _CHECK_SECONDS
            line, waiter = self._in_order(host, _FRONT if due else 0), self._waiting.get(caller)
            if waiter is None or waiter.asked_at != asked_at:
                return None
            if told := self._judge(host, waiter, line):
                self._waiting[caller] = waiter._replace(reason=told.reason)
            return told

    def _judge(self, host: HostState, waiter: Waiter, line: list[tuple[Process, Waiter]]) -> Told | None:
        place = waiter.ticket.place(host)
        ahead = [each.ticket for _, each in line if each.ticket.place(host) < place]
        reason = self.obstacle(host, waiter.ticket, ahead)
        if reason is None and time.monotonic() < self._open_at and not host.config.only_observes:
            reason = "its turn, while colod starts"
        return None if reason is None else Told(reason, len(ahead), waiter.asked_at)

    def obstacle(self, host: HostState, ticket: Ticket, ahead: list[Ticket]) -> str | None:
        promised = {job: terms.memory for job, terms in self._ledger.terms.items() if terms.memory}
        return obstacle(host, self._view(), promised, ticket, ahead)

    def leave(self, caller: Process) -> None:
        with self._lock:
            self._waiting.pop(caller._replace(ppid=0), None)

    def waiting(self, host: HostState) -> list[tuple[Process, Waiter]]:
        with self._lock:
            return self._in_order(host, MAX_WAITING)

    def _in_order(self, host: HostState, checked: int) -> list[tuple[Process, Waiter]]:
        now, groups = time.monotonic(), host.config.groups
        if checked:
            self._checked_at = now
        live = (
            e
            for e in self._waiting.items()
            if now - e[1].asked_at < _SILENT_SECONDS and e[1].ticket.group in groups
        )
        ordered = sorted(live, key=lambda each: each[1].ticket.place(host))
        self._waiting = {who: each for n, (who, each) in enumerate(ordered) if n >= checked or _is_alive(who)}
        return list(self._waiting.items())


def _is_alive(caller: Process) -> bool:
    try:
        found = identify(caller.pid)
    except OSError:
        return False
    return found.started == caller.started and not found.ended


def since_when(caller: Process, claimed: float | None) -> float:
    """Seconds since boot. A caller that comes back says when it first asked, which cannot be before it began."""
    now = round(uptime(), 3)
    return now if claimed is None else min(now, max(claimed, caller.started / os.sysconf("SC_CLK_TCK")))
