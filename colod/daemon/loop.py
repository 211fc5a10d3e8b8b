"""The control loop: measure, ask each feature, apply. It sleeps until a tick is due or an alarm rings."""

import heapq
import itertools
import select
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import structlog

from colod.apply.settings.values import Values
from colod.daemon import pace
from colod.daemon.wakeup import Wakeup
from colod.apply.context import Feature
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.host.cpu import Sensor

Reaction = Callable[[], Sequence[Want] | None]

_RECENT_TICKS = 20
# A tick says nothing about a feature's alarms, so the failure of one stays in status for this long.
_ALARM_FAILURE_SECONDS = 10.0
# Ceilings are lifted once the host could not be measured for this long.
_BLIND_SECONDS = 1.0

log = structlog.get_logger()


class Loop:
    def __init__(self, sensor: Sensor, values: Values, paused: Callable[[], bool]) -> None:
        self.wakeup = Wakeup()
        self.recent: deque[CpuUse] = deque(maxlen=_RECENT_TICKS)
        self.failures: dict[str, str] = {}  # by feature
        self.blind: str | None = None  # why the host cannot be measured
        self.ticks = 0
        self.stopping = False
        self._sensor = sensor
        self._pace = pace.Pace()
        self._values = values
        self._paused = paused
        self._poll = select.epoll()
        self._poll.register(self.wakeup, select.EPOLLIN)
        self._watched: dict[int, tuple[Feature, Reaction, int]] = {}
        self._muted: set[int] = set()  # watched, but left out of the poll until the next tick
        self._heals_at: dict[str, float] = {}  # by feature
        self._blind_since = 0.0
        self._timers: list[tuple[float, int, Feature, Reaction]] = []
        self._wanting: set[str] = set()  # the features that may have a want to withdraw
        self._order = itertools.count()
        self._posted: deque[Callable[[], None]] = deque()

    def watch(self, feature: Feature, fd: int, react: Reaction, urgent: bool = False) -> None:
        self._poll.register(fd, events := select.EPOLLPRI if urgent else select.EPOLLIN)
        self._watched[fd] = feature, react, events

    def unwatch(self, fd: int) -> None:
        if self._watched.pop(fd, None) and fd not in self._muted:
            self._poll.unregister(fd)
        self._muted.discard(fd)

    def after(self, feature: Feature, seconds: float, react: Reaction) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), feature, react))

    def post(self, work: Callable[[], None]) -> None:
        """Has the loop's thread do something quick. Any thread may call this."""
        self._posted.append(work)
        self.wakeup.ring()

    def stop(self) -> None:
        self.stopping = True
        self.wakeup.ring()

    def run(
        self, features: Sequence[Feature], host: Callable[[], HostState], ticked: Callable[[float], None]
    ) -> None:
        self._features, self._host = features, host
        due = time.monotonic()
        try:
            while not self.stopping:
                if (now := time.monotonic()) >= due:
                    if self._tick(now):
                        ticked(now)
                    due = now + max(host().config.daemon.tick, self._pace.seconds)
                while self._timers and self._timers[0][0] <= now:
                    self._alarm(*heapq.heappop(self._timers)[2:])
                self._sleep(min(due, self._timers[0][0]) if self._timers else due)
        finally:
            self.lift()

    def lift(self) -> None:
        """Lifts every ceiling."""
        for feature in self._features:
            self._values.want(feature.name, ())

    def _sleep(self, until: float) -> None:
        for fd, _ in self._poll.poll(max(0.0, until - time.monotonic())):
            if fd == self.wakeup.fileno():
                self.wakeup.clear()
            elif fd in self._watched and not self._alarm(*self._watched[fd][:2]) and fd in self._watched:
                self._poll.unregister(fd)  # it would stay readable, and the loop would spin
                self._muted.add(fd)
        while self._posted:
            self._posted.popleft()()

    def _tick(self, now: float) -> bool:
        host, paused, began = self._host(), self._paused(), time.thread_time()
        try:
            snapshot = self._sensor.sample(host, now)
        except OSError as error:
            self._go_blind(error, now)
            return False  # if it lasts, the watchdog ends the daemon
        if self.blind:
            self.blind = None
            log.info("the host can be measured again")
        if snapshot is None:
            return False
        self.recent.append(snapshot)
        for feature in self._features:
            answered = self._ask(feature, partial(feature.tick, host, snapshot, paused))
            if answered and now >= self._heals_at.get(feature.name, 0.0):
                self.failures.pop(feature.name, None)
        while self._muted:
            fd = self._muted.pop()
            self._poll.register(fd, self._watched[fd][2])
        self._values.verify_some()
        self.ticks += 1
        busy = snapshot.busy / max(1, len(host.machine.cpus))
        self._pace = pace.step(self._pace, host.config.daemon, time.thread_time() - began, busy)
        return True

    def _go_blind(self, error: OSError, now: float) -> None:
        if not self.blind:
            self._blind_since = now
            log.error("cannot measure the host; if that lasts, the ceilings are lifted", cause=str(error))
        self.blind = f"colod cannot measure the host, so no ceiling follows the load: {error}"
        if now - self._blind_since >= _BLIND_SECONDS:
            self.lift()

    def _alarm(self, feature: Feature, react: Reaction) -> bool:
        if not (answered := self._ask(feature, react)):
            self._heals_at[feature.name] = time.monotonic() + _ALARM_FAILURE_SECONDS
        return answered

    def _ask(self, feature: Feature, react: Reaction) -> bool:
        """A feature that fails loses its ceilings, and the others go on. Tells whether it answered."""
        try:
            wants = react()
        except Exception as error:
            if feature.name not in self.failures:
                log.exception("a feature failed, so its ceilings are lifted", feature=feature.name)
            self.failures[feature.name] = f"it failed with {type(error).__name__}"
            self._values.want(feature.name, ())
            return False
        if wants or (wants is not None and feature.name in self._wanting):
            applies = feature.acts(self._host().config) and not self._paused()
            self._values.want(feature.name, wants if applies else ())
            (self._wanting.add if wants else self._wanting.discard)(feature.name)
        return True
