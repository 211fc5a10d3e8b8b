"""Takes each reading as often as the controllers need it, and puts them together as a snapshot.

Readings fall due on one grid of ticks, so that the daemon wakes once for all of them.
"""

import math
import select
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from colod.core.snapshot import AT_ONCE, EACH_TICK, URGENT, Needs, Snapshot, Source
from colod.host.reader import AlarmFile, Reader, Request
from colod.model.layout import HostState
from colod.model.status import REPORT_A_BUG, Problem
from colod.wakeup import Wakeup
from colod.worker import Worker

# A reading that cannot be taken for this long is dropped, which lifts the ceilings that follow it.
STALE_SECONDS = 1.0
HUNG_SECONDS = 30.0
log = structlog.get_logger()


@dataclass
class _Slot:
    source: Source
    reader: Reader[Any]
    worker: Worker | None
    pace: float | None = None  # None while nobody needs it
    due: float = math.inf
    asked_at: float = -math.inf  # when it last fell due
    rested_at: float = -math.inf
    retry_at: float = -math.inf
    behind: bool = True  # it has no reading yet, or none of this state of the host
    rang: bool = False
    busy_since: float | None = None
    result: tuple[object, Exception | None] | None = None  # the worker leaves it here
    failing_since: float | None = None
    watched: AlarmFile | None = None


class Sampler:
    """For the loop's thread, but any may call `wake` and `refresh`."""

    def __init__(
        self, readers: Mapping[Source, Reader[Any]], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.wakeup = Wakeup()
        self.shortest = 0.0  # ticks are this far apart while the host has no CPU to spare
        self._clock = clock
        self._slots = {
            source: _Slot(source, reader, Worker(f"read {source}") if reader.blocks else None)
            for source, reader in readers.items()
        }
        self._poll = select.epoll()
        self._poll.register(self.wakeup, select.EPOLLIN)
        self._snapshot = Snapshot()
        self._host: HostState | None = None
        self._needs: Needs = {}
        self._in_use: list[_Slot] = []
        self._tick = 1.0

    def refresh(self, source: Source) -> None:
        """Says that a reading has changed."""
        self._slots[source].rang = True
        self.wakeup.ring()

    def ask_for(self, host: HostState, needs: Needs) -> None:
        """After a change of the host, every reading is renewed within a tick."""
        changed = host is not self._host
        if changed or needs is not self._needs:
            self._host, self._needs, self._tick = host, needs, host.config.daemon.tick
            self._in_use = [s for s in self._slots.values() if s.source in needs or s.pace is not None]
            for slot in self._in_use:
                slot.pace, slot.behind = needs.get(slot.source, math.inf), slot.behind or changed
                self._plan(slot)

    def wait(self, until: float) -> None:
        """Sleeps until then, or until there is something to read."""
        until = min([until, *(self._next(slot) for slot in self._in_use)])
        for fd, _ in self._poll.poll(max(0.0, until - self._clock())):
            if fd == self.wakeup.fileno():
                self.wakeup.clear()
            for slot in self._in_use:
                slot.rang |= slot.watched is not None and slot.watched.fd == fd

    def sample(self) -> Snapshot:
        now, before = self._clock(), self._snapshot
        found: dict[str, Any] = {}
        failed = dict(before.failed)
        for slot in self._in_use:
            if slot.busy_since is None and slot.pace == math.inf:
                self._drop(slot, found, failed)
            elif slot.busy_since is None and now >= self._next(slot):
                self._ask(slot, now)
            if slot.result:
                self._take(slot, now, found, failed)
            elif slot.busy_since is not None and now - slot.busy_since > HUNG_SECONDS:
                failed[slot.source] = slot.reader.hung or Problem(f"reading {slot.source} hangs")
        self._snapshot = replace(
            before, time=now, fresh=frozenset(map(Source, found)), failed=failed, **found
        )
        return self._snapshot

    def close(self) -> None:
        for slot in self._in_use:
            if slot.busy_since is None:
                slot.reader.close()

    def _plan(self, slot: _Slot) -> None:
        pace, tick = slot.pace, self._tick
        if pace is None or pace == math.inf:
            slot.due = math.inf
        elif pace == AT_ONCE or slot.asked_at == -math.inf:
            slot.due = -math.inf
        else:
            if not EACH_TICK < pace < tick:
                ticks = 1 if slot.behind else round(pace / tick)
                pace = tick * max(1, ticks, math.ceil(self.shortest / tick - 0.01))
            slot.due = (round(slot.asked_at / pace) + 1) * pace

    def _next(self, slot: _Slot) -> float:
        if slot.busy_since is not None or slot.pace is None or slot.pace == math.inf:
            return math.inf
        rested_at = -math.inf if slot.pace == AT_ONCE else slot.rested_at
        return max(-math.inf if slot.rang else slot.due, rested_at, slot.retry_at)

    def _ask(self, slot: _Slot, now: float) -> None:
        assert self._host and slot.pace is not None
        request = Request(self._host, self._snapshot, now, now >= slot.due, slot.rang or slot.pace <= URGENT)
        slot.rang = False
        if request.due:
            slot.asked_at, slot.behind = now, False
        if slot.worker:
            slot.busy_since = now
            slot.worker.submit(partial(self._read, slot, request), None)
        else:
            self._read(slot, request)

    def _read(self, slot: _Slot, request: Request) -> None:
        try:
            slot.result = slot.reader.read(request), None
        except Exception as error:
            slot.result = None, error
        if slot.worker:
            self.wakeup.ring()

    def _take(self, slot: _Slot, now: float, found: dict[str, Any], failed: dict[Source, Problem]) -> None:
        assert slot.result
        (reading, error), source = slot.result, slot.source
        slot.result = slot.busy_since = None
        slot.rested_at = now + slot.reader.rest_seconds
        has_one = getattr(self._snapshot, source) is not None
        if error:
            failed[source], slot.retry_at, slot.behind = _problem(source, error), now + self._tick, True
            if slot.failing_since is None:
                slot.failing_since = now
                bug = None if isinstance(error, OSError) else error
                log.error(f"{failed[source].cause}; ceilings that follow it will be lifted", exc_info=bug)
            if has_one and now - slot.failing_since >= STALE_SECONDS:
                found[source] = None
        else:
            if slot.failing_since is not None:
                log.info(f"{source} can be measured again")
            slot.failing_since = None
            failed.pop(source, None)
            slot.behind |= reading is None and not has_one
            if reading is not None:
                found[source] = reading
        self._watch(slot)
        self._plan(slot)

    def _drop(self, slot: _Slot, found: dict[str, Any], failed: dict[Source, Problem]) -> None:
        slot.reader.close()
        self._watch(slot)
        slot.pace, slot.asked_at, slot.failing_since = None, -math.inf, None
        found[slot.source] = None
        failed.pop(slot.source, None)

    def _watch(self, slot: _Slot) -> None:
        """An alarm rings once, and is set again after each read. Else one that is not answered would spin the loop."""
        old, new = slot.watched, slot.reader.alarm
        if old and old is not new:
            with suppress(OSError):  # closing it has removed it
                self._poll.unregister(old.fd)
        if new:
            events = select.EPOLLONESHOT | (select.EPOLLPRI if new.priority else select.EPOLLIN)
            (self._poll.modify if old is new else self._poll.register)(new.fd, events)
        slot.watched = new


def _problem(source: Source, error: Exception) -> Problem:
    what = source.replace("_", " ")
    if isinstance(error, OSError):
        return Problem(f"colod cannot measure {what}: {error}")
    return Problem(f"measuring {what} failed with {type(error).__name__}", REPORT_A_BUG)
