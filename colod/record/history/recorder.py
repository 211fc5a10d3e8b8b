"""Keeps the history. On the loop, that costs a reference to each view in a queue; a thread does the rest."""

import math
import time
from collections import deque
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from colod.api.messages import Request, Route
from colod.apply.context import Context
from colod.core.engine import View
from colod.core.snapshot import Source
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, State
from colod.record.history.incidents import AFTER_SECONDS
from colod.record.history.marks import Marks
from colod.record.history.store import Store
from colod.record.history.wording import span_text
from colod.record.history.writer import MOST_QUEUED, HistoryWriter
from colod.text import size_text
from colod.worker import Worker

FOLDER = "history"
_WORK_SECONDS = 10.0
_DISK_SECONDS = 3.0  # the longest that a reader or a stop waits for the disk
# Small blocks waste room, so users other than root can cause only one in this time.
_USER_SEAL_SECONDS = 10.0


class HistoryRecorder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = Store(context.state_dir / FOLDER) if context.state_dir else None
        self._writer: HistoryWriter | None = None
        self._worker = Worker("history")
        self._marks = Marks()
        self._event = context.events.newest
        self._due = 0.0
        self._readers: deque[Future[dict[str, Any]]] = deque()
        self._sealed_at = -math.inf
        self._failure: str | None = None

    def record(self, view: View) -> None:
        config, snapshot, now = view.host.config, view.snapshot, view.snapshot.time
        if not (config.history.enabled and self._store):
            self._event = self._context.events.newest
            if writer := self._writer:
                self._writer = None
                self._worker.submit(partial(self._work, writer, last=True), writer)
            return
        writer = self._writer = self._writer or HistoryWriter(self._context, self._store, self._event, now)
        self._marks.follow(config)
        readings = snapshot.probes.readings if snapshot.probes and Source.PROBES in snapshot.fresh else ()
        breaches = [
            each
            for name, reading in readings
            for each in self._marks.breaches(config, name, reading, view.harm)
        ]
        writer.queue.append((view, breaches))
        if breaches or now >= self._due or len(writer.queue) > MOST_QUEUED // 2:
            self._due = now + (AFTER_SECONDS if breaches else _WORK_SECONDS)
            self._worker.submit(partial(self._work, writer), "work")

    def _work(self, writer: HistoryWriter, seal: bool = False, last: bool = False) -> None:
        try:
            writer.work(seal, last)
            self._failure = None
        except Exception as error:
            reported, self._failure = self._failure, f"it failed with {type(error).__name__}"
            if not reported:
                raise

    def routes(self) -> list[Route]:
        return [Route("GET", "/v1/history", self._locate)]

    def _locate(self, request: Request) -> dict[str, Any] | Future[dict[str, Any]]:
        """Readers open the files themselves, so that a week's query costs the daemon nothing."""
        now, writer = time.monotonic(), self._writer
        if writer is None or (request.peer.uid != 0 and now < self._sealed_at + _USER_SEAL_SECONDS):
            return self._place()
        self._sealed_at = now
        reply: Future[dict[str, Any]] = Future()
        reply.set_running_or_notify_cancel()
        self._readers.append(reply)
        self._worker.submit(partial(self._seal_for_readers, writer), "readers")
        return reply

    def _seal_for_readers(self, writer: HistoryWriter) -> None:
        readers = [self._readers.popleft() for _ in range(len(self._readers))]
        try:
            self._work(writer, seal=True)
            if self._store:
                self._store.wait(_DISK_SECONDS)
        finally:
            for reader in readers:
                reader.set_result(self._place())

    def _place(self) -> dict[str, Any]:
        return {
            "folder": str(Path(self._context.host().config.daemon.state_dir) / FOLDER),
            "recording": self._writer is not None,
            "problem": self._failure or (self._store.problem if self._store else None),
        }

    def status(self, host: HostState) -> FeatureStatus:
        config, store = host.config.history, self._store
        if not config.enabled:
            return FeatureStatus(State.OFF, "disabled in the config")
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
        if self._writer and self._store:
            self._worker.submit(partial(self._work, self._writer, last=True), "last")
            self._worker.wait(_DISK_SECONDS)
            self._store.wait(_DISK_SECONDS)
