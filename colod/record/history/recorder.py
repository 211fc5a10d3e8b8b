"""Connects the history to the daemon. The loop only puts references on the tape, and looks at marks."""

import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from colod.api.messages import Request, Route
from colod.config import Config
from colod.config.keys import FeatureTable
from colod.control.cpu.controller import CpuFeature
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.record.history.incidents import AFTER_SECONDS
from colod.record.history.marks import Marks
from colod.record.history.writer import HistoryWriter
from colod.record.history.store import Store
from colod.record.history.wording import span_text
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.status import FeatureStatus, State
from colod.control.probes.controller import ProbesFeature
from colod.text import size_text
from colod.worker import Worker

FOLDER = "history"
_WORK_SECONDS = 10.0
_DISK_SECONDS = 3.0  # the longest that a reader or a stop waits for the disk
# Small blocks waste room, so users other than root can cause only one in this time.
_USER_SEAL_SECONDS = 10.0
_SWITCHES = {on: FeatureTable(enabled=on) for on in (True, False)}


class HistoryFeature(Feature):
    """It must come last in the order of a tick."""

    name = "history"
    passive = True

    def __init__(self, context: Context, probes: ProbesFeature, cpu: CpuFeature) -> None:
        super().__init__(context)
        self._probes, self._cpu = probes, cpu
        self._store = Store(context.state_dir / FOLDER) if context.state_dir else None
        self._scribe: HistoryWriter | None = None
        self._worker = Worker("history")
        self._marks = Marks()
        self._event = context.events.newest
        self._due = 0.0
        self._readers: deque[Future[dict[str, Any]]] = deque()
        self._sealed_at = -math.inf
        self._failure: str | None = None

    def switches(self, config: Config) -> FeatureTable:
        return _SWITCHES[config.history.enabled]

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        tape, now = self.context.tape, snapshot.time
        tape.running = host.config.history.enabled and self._store is not None
        if not (tape.running and self._store):
            self._event = self.context.events.newest
            if scribe := self._scribe:
                self._scribe = None
                self._worker.submit(partial(self._work, scribe, last=True), scribe)
            return ()
        self._scribe = self._scribe or HistoryWriter(self.context, self._store, self._event)
        if fresh := self._probes.fresh:
            tape.put("readings", now, fresh)
        tape.put("tick", now, host, snapshot, self._cpu.ceiling, self._probes.has_signal, paused)
        self._marks.follow(host.config)
        services = (each for each in fresh if host.config.groups[each[0]].qos.is_service)
        breaches = [
            c for name, reading in services for c in self._marks.breaches(host.config, name, reading)
        ]
        for breach in breaches:
            tape.put("breach", now, host, breach)
        if breaches or now >= self._due or tape.filling:
            self._due = now + (AFTER_SECONDS if breaches else _WORK_SECONDS)
            self._worker.submit(partial(self._work, self._scribe), "work")
        return ()

    def _work(self, scribe: HistoryWriter, seal: bool = False, last: bool = False) -> None:
        try:
            scribe.work(seal, last)
            self._failure = None
        except Exception as error:
            reported, self._failure = self._failure, f"it failed with {type(error).__name__}"
            if not reported:
                raise

    def routes(self) -> list[Route]:
        return [Route("GET", "/v1/history", self._locate)]

    def _locate(self, request: Request) -> dict[str, Any] | Future[dict[str, Any]]:
        """Readers open the files themselves, so that a week's query costs the daemon nothing."""
        now, scribe = time.monotonic(), self._scribe
        if scribe is None or (request.peer.uid != 0 and now < self._sealed_at + _USER_SEAL_SECONDS):
            return self._place()
        self._sealed_at = now
        reply: Future[dict[str, Any]] = Future()
        reply.set_running_or_notify_cancel()
        self._readers.append(reply)
        self._worker.submit(partial(self._seal_for_readers, scribe), "readers")
        return reply

    def _seal_for_readers(self, scribe: HistoryWriter) -> None:
        readers = [self._readers.popleft() for _ in range(len(self._readers))]
        try:
            self._work(scribe, seal=True)
            if self._store:
                self._store.wait(_DISK_SECONDS)
        finally:
            for reader in readers:
                reader.set_result(self._place())

    def _place(self) -> dict[str, Any]:
        return {
            "folder": str(Path(self.context.host().config.daemon.state_dir) / FOLDER),
            "recording": self._scribe is not None,
            "problem": self._failure or (self._store.problem if self._store else None),
        }

    def status(self, host: HostState) -> FeatureStatus:
        config, store = host.config.history, self._store
        if store is None:
            return FeatureStatus(State.OFF, "a dry run writes nothing")
        size = sum(store.sizes.values())
        figures = {"bytes": size, "max_bytes": config.max_size, "lost_blocks": store.lost}
        if self._failure:
            return FeatureStatus(
                State.DEGRADED, self._failure, "see the log, and report it as a bug", figures
            )
        if store.problem:
            remedy = "make room there, or move daemon.state_dir; the newest history waits in memory"
            return FeatureStatus(State.DEGRADED, store.problem, remedy, figures)
        reason = f"keeping {span_text(config.max_age)} within {size_text(config.max_size)}"
        if store.cut_short:
            reason += f"; that size has cut the {' and '.join(sorted(store.cut_short))} shorter"
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def close(self) -> None:
        if self._scribe and self._store:
            self._worker.submit(partial(self._work, self._scribe, last=True), "last")
            self._worker.wait(_DISK_SECONDS)
            self._store.wait(_DISK_SECONDS)
