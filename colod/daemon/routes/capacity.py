"""What the socket tells a scheduler: capacity, load, and a stream of their changes."""

import time
from collections.abc import AsyncGenerator, Callable
from typing import Annotated, Any

import msgspec

from colod.api.messages import Request, Route, Stream
from colod.api.notifier import Notifier
from colod.apply.context import Context
from colod.control.capacity import load
from colod.control.capacity.controller import CapacityController, CapacityState
from colod.control.capacity.replies import capacity_reply
from colod.core.engine import View
from colod.errors import ColodError
from colod.host.pressure import pressure

_HEARTBEAT_SECONDS = 5.0
_UNMEASURED = "nothing has been measured yet"


class _StreamQuery(msgspec.Struct, forbid_unknown_fields=True):
    after: Annotated[int, msgspec.Meta(ge=0)] | None = None


class CapacityRoutes:
    def __init__(self, context: Context, newest: Callable[[], View]) -> None:
        self._context = context
        self._newest = newest
        self._notifier = Notifier()
        self._streamed: tuple[object, object] = None, None
        context.events.listeners.append(self._notifier.ring)

    def record(self, view: View) -> None:
        state = view.state_of(CapacityController)
        verdict = state.judgement and state.judgement.verdict
        if state.streamed is not self._streamed[0] or verdict is not self._streamed[1]:
            self._streamed = state.streamed, verdict
            self._notifier.ring()

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/v1/capacity", lambda _: self.capacity()),
            Route("GET", "/v1/load", lambda _: self._load()),
            Route("GET", "/v1/stream", self._stream),
        ]

    def _state(self) -> CapacityState:
        return self._newest().state_of(CapacityController)

    def capacity(self) -> dict[str, Any]:
        if (measured := self._state().measured) is None:
            raise ColodError(_UNMEASURED, "see `colodctl status`")
        return capacity_reply(measured)

    def _load(self) -> dict[str, Any]:
        verdict, history = self._verdict(), self._state().history
        return {
            **verdict,
            "seconds": round(history[-1].time - history[0].time),
            "cpu": load.summary(history, "cpu", 3),
            "memory": load.summary(history, "memory", None),
            "pressure": pressure(self._context.cgroups, self._context.host().layout),
        }

    def _verdict(self) -> dict[str, Any]:
        if (judgement := self._state().judgement) is None:
            raise ColodError(_UNMEASURED, "see `colodctl status`")
        return {
            "verdict": judgement.verdict,
            "reason": load.explain(self._newest().host.config.load, judgement),
            "cpu_percent": round(judgement.cpu_percent, 1),
            "memory_percent": round(judgement.memory_percent, 1),
        }

    def _stream(self, request: Request) -> Stream:
        after, newest = request.parameters(_StreamQuery).after, self._context.events.newest
        return Stream(self._changes(newest if after is None else min(after, newest)))

    async def _changes(self, after: int) -> AsyncGenerator[dict[str, Any], None]:
        """Each line tells the present, so nothing queues up for a slow reader."""
        streamed, verdict, events = None, None, self._context.events
        beat_due = time.monotonic() + _HEARTBEAT_SECONDS
        with self._notifier.listening() as rung:
            while True:
                if (current := self._verdict())["verdict"] is not verdict:
                    verdict = current["verdict"]
                    yield _line("load", current)
                if (newest := self._state().streamed) is not streamed:
                    streamed = newest
                    yield _line("capacity", self.capacity())
                for event in events.since(after) if events.newest > after else ():
                    after = event.id
                    if event.kind.startswith("evict."):
                        yield _line("eviction", {"event": event})
                if time.monotonic() >= beat_due:
                    beat_due = time.monotonic() + _HEARTBEAT_SECONDS
                    yield _line("heartbeat", {})
                await rung(beat_due - time.monotonic())


def _line(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": kind, "time": round(time.time(), 3), **fields}
