"""Puts the metrics on the socket, and keeps the TCP listener in line with the config."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import psutil

from colod.api.messages import Document, Route
from colod.apply.context import Context
from colod.config.history import Address
from colod.control.health.controller import HealthController
from colod.core.engine import View
from colod.core.snapshot import Source
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, State
from colod.record.metrics.exposition import CONTENT_TYPE, render
from colod.worker import Worker

if TYPE_CHECKING:
    from colod.record.metrics.listener import Listener

# A page is served again for a second, or for this many times its cost, so scrapes cannot keep the daemon busy.
_FRESH_SECONDS, _FRESH_COSTS, _STALEST_SECONDS = 1.0, 100, 10.0
_RETRY_SECONDS = 5.0
_REMEDY = "free the port, or change metrics.listen; colod keeps trying"


class Exporter:
    def __init__(
        self, context: Context, replies: Callable[[], tuple[dict[str, Any], dict[str, Any]]]
    ) -> None:
        """`replies` gives those to /v1/status and /v1/capacity."""
        self._context = context
        self._view: View | None = None
        self._replies = replies
        self._be_seconds = self._other_seconds = 0.0
        self._page, self._fresh_until = b"", -math.inf
        self._lock = threading.Lock()
        self._worker = Worker("metrics setup")
        self._listener: Listener | None = None
        self._asked: Address | None = None
        self._problem: str | None = None
        self._retry_at = 0.0

    def record(self, view: View) -> None:
        self._view, host, snapshot = view, view.host, view.snapshot
        if (use := snapshot.cpu) and Source.CPU in snapshot.fresh:
            self._be_seconds += use.be_used * use.interval
            self._other_seconds += use.others_used * use.interval
        # A dry run must not take the port of the real daemon.
        address = None if self._context.dry_run else host.config.metrics.listen
        if address != self._asked or (self._problem and snapshot.time >= self._retry_at):
            self._asked, self._retry_at = address, snapshot.time + _RETRY_SECONDS
            self._worker.submit(partial(self._listen, address), "listen")

    def _listen(self, address: Address | None) -> None:
        from colod.record.metrics.listener import Listener

        if listener := self._listener:
            if listener.address == address:
                return
            self._listener = None
            listener.close()
        try:
            self._listener, self._problem = address and Listener(address, self.page), None
        except OSError as error:
            problem = f"cannot listen on {address}: {error.strerror}"
            if problem != self._problem:
                self._context.events.record("metrics.listen", problem, level="warning")
            self._problem = problem

    def page(self) -> bytes:
        from colod.record.metrics import programs
        from colod.record.metrics.families import FAMILIES
        from colod.record.metrics.replies import Replies

        with self._lock:
            if time.monotonic() >= self._fresh_until:
                cost, outcomes = time.thread_time(), self._view.outcomes.values() if self._view else ()
                own = {
                    "cpu_seconds": round(time.process_time(), 3),
                    "resident": psutil.Process().memory_info().rss,
                    "ceilings": [each for outcome in outcomes for each in outcome.ceilings],
                    "health": self._view and self._view.state_of(HealthController).tracks,
                    "losses": self._context.events.losses_by_group(),
                    "used": {"be": round(self._be_seconds, 3), "others": round(self._other_seconds, 3)},
                }
                source = Replies(
                    self._context.host().config, *self._replies(), self._context.events.counts(), own
                )
                counted = self._view and self._view.snapshot.programs
                self._page = render(
                    [*FAMILIES, *programs.families(counted.metrics if counted else ())], source
                )
                rest = max(_FRESH_SECONDS, (time.thread_time() - cost) * _FRESH_COSTS)
                self._fresh_until = time.monotonic() + min(rest, _STALEST_SECONDS)
            return self._page

    def routes(self) -> list[Route]:
        return [Route("GET", "/metrics", lambda _: Document(CONTENT_TYPE, self.page()))]

    def status(self, host: HostState) -> FeatureStatus:
        listener, problem = self._listener, self._problem
        figures = {"listen": str(listener.address) if listener else None}
        if problem:
            return FeatureStatus(State.DEGRADED, problem, _REMEDY, figures)
        where = f"the socket and at http://{listener.address}/metrics" if listener else "the socket only"
        return FeatureStatus(State.ACTIVE, f"/metrics is on {where}", figures=figures)
