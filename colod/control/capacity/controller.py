"""Connects capacity and load to the daemon. It only measures and tells, so it has no switches."""

import math
import time
from array import array
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from itertools import takewhile
from typing import Annotated, Any

import msgspec

from colod.api.notifier import Notifier
from colod.api.messages import Request, Route, Stream
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.host.kernel import memory
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.status import FeatureStatus, State
from colod.control.capacity import forecast
from colod.control.capacity import load
from colod.control.capacity.exclusive import IdleExclusive
from colod.control.capacity.load import Judgement
from colod.control.capacity.load import Use
from colod.control.capacity.load import LoadVerdict
from colod.control.capacity.replies import Measured
from colod.control.capacity.replies import Usage
from colod.control.capacity.replies import capacity_reply
from colod.control.capacity.replies import is_news
from colod.host.pressure import ClassSensor
from colod.host.pressure import pressure
from colod.control.capacity.smoothing import CpuMean
from colod.control.capacity.smoothing import Peak
from colod.apply.forecast import ForecastStore
from colod.text import size_text

_SAMPLE_SECONDS = 0.95  # so that a tick which is a little early does not put the sample off
# The first seconds hold colod's own start, which says nothing about the host.
_START_SECONDS = 3.0
_HEARTBEAT_SECONDS = 5.0
_CLOSE_SECONDS = 2.0


class _StreamQuery(msgspec.Struct, forbid_unknown_fields=True):
    after: Annotated[int, msgspec.Meta(ge=0)] | None = None


class OfferFeature(Feature):
    name = "capacity"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sensor = ClassSensor(context.cgroups)
        self._store = ForecastStore(context.state_dir, context.events)
        self._peaks = self._store.load()
        self._forecast: forecast.Forecast | None = None
        self._cpu_mean, self._cpu_peak, self._memory_peak = CpuMean(), Peak(), Peak()
        self._exclusive = IdleExclusive()
        self._started = self._period_began = math.inf
        self._period_cpu = self._period_memory = 0.0
        self._bell = Notifier()
        self._history: deque[Use] = deque(maxlen=int(max(load.WINDOWS.values()) / _SAMPLE_SECONDS) + 1)
        self._memory = Usage(None, 0.0, 0.0)
        # The socket opens after the first tick, which sets these.
        self._reading: Measured | None = None
        self._told: Measured | None = None
        self._judgement: Judgement | None = None
        context.events.listeners.append(self._bell.ring)

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        now, config, before = snapshot.time, host.config.capacity, self._reading
        self._started = min(self._started, now)
        calm = config.calm if now - self._started >= _START_SECONDS else 0.0
        be, others = self._cpu_mean.add(snapshot)
        taken = others + self._exclusive.add(host, snapshot)
        cpu = Usage(be, others, self._cpu_peak.add(now, taken, calm))
        if not self._history or now - self._history[-1].time >= _SAMPLE_SECONDS:
            self._sample(host, snapshot, be, others, calm)
        if before is None or before.host.config is not host.config:
            self._forecast = forecast.forecast(self._peaks, config)
        if now - self._started >= _START_SECONDS:
            self._learn(host, now, taken)
        reading = self._reading = Measured(host, cpu, self._memory, self._forecast, self._peaks.seconds)
        if self._told is None or is_news(self._told, reading):
            self._told = reading
            self._bell.ring()
        return ()

    def _sample(self, host: HostState, snapshot: CpuUse, be: float, others: float, calm: float) -> None:
        now, sensor, machine = snapshot.time, self._sensor, host.machine
        sensor.follow(host.layout)
        held, used = sensor.memory(), max(0, machine.memory - memory.meminfo().available)
        rest = max(0, used - sensor.known_be_memory())
        be_memory = None if math.isnan(held[-1]) else held[-1]
        self._memory = Usage(be_memory, rest, self._memory_peak.add(now, rest, calm))
        cpu = load.columns([*sensor.service_cpu(snapshot), be], be + others)
        self._history.append(Use(now, array("f", cpu), array("d", load.columns(held, used))))
        self._judge(host, now)

    def _judge(self, host: HostState, now: float) -> None:
        config, before = host.config.load, self._judgement
        recent = list(takewhile(lambda use: use.time > now - config.window, reversed(self._history)))
        after = self._judgement = load.judge(config, recent, len(host.machine.cpus), host.machine.memory)
        if before is None or after.verdict is before.verdict:
            return
        self._bell.ring()
        if LoadVerdict.HOT in (before.verdict, after.verdict):
            message = f"the host is {after.verdict}: {load.explain(config, after)}"
            self.context.events.record("load", message, level="debug", verdict=after.verdict)

    def _learn(self, host: HostState, now: float, cpu: float) -> None:
        config = host.config.capacity
        self._period_began = min(self._period_began, now)
        self._period_cpu = max(self._period_cpu, cpu)
        self._period_memory = max(self._period_memory, self._memory.others)
        if (seconds := now - self._period_began) >= config.peak_period:
            self._peaks = forecast.learn(self._peaks, config, seconds, self._period_cpu, self._period_memory)
            self._forecast = forecast.forecast(self._peaks, config)
            self._period_began, self._period_cpu, self._period_memory = now, 0.0, 0.0
            self._store.save(self._peaks)

    def capacity(self) -> dict[str, Any]:
        assert self._reading
        return capacity_reply(self._reading)

    def load(self) -> dict[str, Any]:
        host, history = self.context.host(), list(self._history)
        return {
            **self._verdict(),
            "seconds": round(history[-1].time - history[0].time),
            "cpu": load.summary(history, "cpu", 3),
            "memory": load.summary(history, "memory", None),
            "pressure": pressure(self.context.cgroups, host.layout),
        }

    def _verdict(self) -> dict[str, Any]:
        judgement = self._judgement
        assert judgement
        return {
            "verdict": judgement.verdict,
            "reason": load.explain(self.context.host().config.load, judgement),
            "cpu_percent": round(judgement.cpu_percent, 1),
            "memory_percent": round(judgement.memory_percent, 1),
        }

    def routes(self) -> list[Route]:
        return [Route("GET", "/v1/load", lambda _: self.load()), Route("GET", "/v1/stream", self._stream)]

    def _stream(self, request: Request) -> Stream:
        after, newest = request.parameters(_StreamQuery).after, self.context.events.newest
        return Stream(self._changes(newest if after is None else min(after, newest)))

    async def _changes(self, after: int) -> AsyncGenerator[dict[str, Any], None]:
        """Each line tells the present, so nothing queues up for a slow reader."""
        told, verdict, events = None, None, self.context.events
        beat_due = time.monotonic() + _HEARTBEAT_SECONDS
        with self._bell.listening() as rung:
            while True:
                if (current := self._verdict())["verdict"] is not verdict:
                    verdict = current["verdict"]
                    yield _line("load", current)
                if self._told is not told:
                    told = self._told
                    yield _line("capacity", self.capacity())
                for event in events.since(after) if events.newest > after else ():
                    after = event.id
                    if event.kind.startswith("evict."):
                        yield _line("eviction", {"event": event})
                if time.monotonic() >= beat_due:
                    beat_due = time.monotonic() + _HEARTBEAT_SECONDS
                    yield _line("heartbeat", {})
                await rung(beat_due - time.monotonic())

    def status(self, host: HostState) -> FeatureStatus:
        if self._reading is None:
            return FeatureStatus(State.DEGRADED, "nothing has been measured yet", "see the log")
        reply, verdict = self.capacity(), self._verdict()["verdict"]
        figures = {name: reply[name] for name in ("batch_cpu", "batch_memory", "mid_cpu", "mid_memory")}
        figures["verdict"] = verdict
        reason = (
            f"the host is {verdict}, with room for {reply['batch_cpu']:.2f} cores "
            f"and {size_text(reply['batch_memory'])} of batch work"
        )
        if problem := self._store.problem:
            reason += f"; a restart would lose the forecast: {problem}"
            return FeatureStatus(State.DEGRADED, reason, "make daemon.state_dir writable", figures)
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def close(self) -> None:
        self._store.flush(_CLOSE_SECONDS)


def _line(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": kind, "time": round(time.time(), 3), **fields}
