"""The control loop: sample, decide, apply, record. It sleeps until a reading is due or an alarm rings."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import structlog

from colod.apply.backend import Backends
from colod.core.controller import Note
from colod.core.engine import Engine, View
from colod.core.snapshot import Snapshot, Source
from colod.daemon import pace
from colod.events import Events
from colod.host.sampler import Sampler
from colod.model.layout import HostState

_SETTLE_SECONDS = 5.0
log = structlog.get_logger()


class Loop:
    """Any thread may read `view` and `ticks`, and call `wake`, `settle` and `stop`."""

    view: View  # from the first step on

    def __init__(
        self, sampler: Sampler, engine: Engine, backends: Backends, events: Events, paused: Callable[[], bool]
    ) -> None:
        self.ticks = 0  # readings of the CPUs
        self.stopping = False
        self._sampler = sampler
        self._engine = engine
        self._backends = backends
        self._events = events
        self._paused = paused
        self._pace = pace.Pace()
        self._failing: set[str] = set()
        self._waiting: deque[threading.Event] = deque()

    def wake(self) -> None:
        self._sampler.wakeup.ring()

    def settle(self) -> None:
        """Returns once the loop has acted on the newest state of the host, and on a pause or its end."""
        self._waiting.append(done := threading.Event())
        self.wake()
        done.wait(_SETTLE_SECONDS)

    def stop(self) -> None:
        self.stopping = True
        self.wake()

    def run(self, newest: Callable[[], HostState], recorders: Sequence[Callable[[View], None]]) -> None:
        """Each recorder is given each view, and must not block."""
        host, followed_at = newest(), -math.inf
        self.view = self._engine.step(host, Snapshot(time.monotonic()), self._paused())
        try:
            self._backends.follow(self.view)
            self._tell(self.view.notes)
            while not self.stopping:
                waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
                # However fast jobs come and go, the controllers follow that once in a tick.
                if newest() is not host and (
                    waiting or time.monotonic() >= followed_at + host.config.daemon.tick
                ):
                    host, followed_at = newest(), time.monotonic()
                self._step(host, recorders)
                for done in waiting:
                    done.set()
                self._sampler.ask_for(host, self._engine.needs)
                follow_at = math.inf if newest() is host else followed_at + host.config.daemon.tick
                self._sampler.wait(min(self._engine.wake, follow_at))
        finally:
            self._backends.lift(host)
            self._tell(self._engine.last_notes(host, time.monotonic()))

    def _step(self, host: HostState, recorders: Sequence[Callable[[View], None]]) -> None:
        began, paused = time.thread_time(), self._paused()
        self._sampler.ask_for(host, self._engine.needs)
        snapshot, last = self._sampler.sample(), self.view
        news = snapshot.fresh or snapshot.failed != last.snapshot.failed or snapshot.time >= self._engine.wake
        if not (news or host is not last.host or paused != last.paused):
            return
        view = self._engine.step(host, snapshot, paused)
        self._backends.follow(view)
        self.view = view
        self._tell(view.notes)
        self._log_failures(view)
        if tick := snapshot.cpu if Source.CPU in snapshot.fresh else None:
            self._backends.maintain(host, snapshot.time)
            self.ticks += 1
        for record in recorders:
            record(view)
        if tick:
            busy = tick.busy / max(1, len(host.machine.cpus))
            self._pace = pace.step(self._pace, host.config.daemon, time.thread_time() - began, busy)
            self._sampler.shortest = self._pace.seconds

    def _tell(self, notes: Sequence[Note]) -> None:
        for note in notes:
            self._events.record(note.kind, note.message, level=note.level, **note.data)

    def _log_failures(self, view: View) -> None:
        for name in view.stepped:
            if (error := view.outcomes[name].error) is None:
                self._failing.discard(name)
            elif name not in self._failing:
                self._failing.add(name)
                log.error("a feature failed, so its ceilings are lifted", feature=name, exc_info=error)
