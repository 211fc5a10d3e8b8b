"""The callers of `colodctl run` that wait. Each asks again and again, so a restart of colod loses none."""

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
# The first in line asks this often, and each later one less often by this much, up to the last.
_ASK_SECONDS, _LATER_SECONDS, _LONGEST_SECONDS = 0.2, 0.1, 5.0
_SILENT_SECONDS = 15.0  # after these a caller, such as a stopped one, is passed over until it asks again
_RETURN_SECONDS = 1.5  # after a start, those who were waiting get this long to come back
_CHECKED = 8  # so many of those ahead are checked for having ended


class Waiter(NamedTuple):
    ticket: Ticket
    user: str
    name: str | None
    program: str
    attempt: int
    reason: str = ""
    asked_at: float = 0.0


class Line:
    """Any thread may use it."""

    def __init__(self, ledger: Ledger, view: Callable[[], View]) -> None:
        self._ledger = ledger
        self._view = view
        self._waiting: dict[Process, Waiter] = {}
        self._lock = threading.Lock()
        self._open_at = math.inf

    def open(self) -> None:
        self._open_at = time.monotonic() + _RETURN_SECONDS

    def ask(self, host: HostState, caller: Process, waiter: Waiter) -> tuple[str, float] | None:
        """What the caller waits for, and the seconds after which to ask again. None if it may start."""
        now, caller = time.monotonic(), caller._replace(ppid=0)
        with self._lock:
            self._waiting.pop(caller, None)
            place = waiter.ticket.place(host)
            ahead = [
                each.ticket for _, each in self._in_order(host, _CHECKED) if each.ticket.place(host) < place
            ]
            reason = self.obstacle(host, waiter.ticket, ahead)
            if reason is None and now < self._open_at and not host.config.only_observes:
                reason = "its turn, while colod starts"
            if reason is None:
                return None
            if len(self._waiting) >= MAX_WAITING:
                raise ColodError(
                    f"{MAX_WAITING} jobs are waiting, which is the limit", "start fewer at a time"
                )
            self._waiting[caller] = waiter._replace(reason=reason, asked_at=now)
        return reason, min(_LONGEST_SECONDS, _ASK_SECONDS + _LATER_SECONDS * len(ahead))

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
