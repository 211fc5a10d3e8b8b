"""Reads the services' own histograms. Each page has a thread, so that a slow one delays no other."""

import math
import time
from functools import partial

from msgspec.structs import replace

from colod.config.latency import LatencyFrom
from colod.core.readings.latency import Timed, Timings, Totals
from colod.errors import ColodError
from colod.host.latency.window import Window
from colod.host.reader import Reader, Request
from colod.model.status import KEEPS_TRYING, Problem
from colod.worker import Worker

# A trial waits for the page at both ends of each turn, so one that takes longer gives figures and no more.
_QUICK_SECONDS = 0.25
_RESET_SHOWN_SECONDS = 10.0
# Between trials, reading a page takes no more than one part in so many of the time.
_REST_FACTOR = 50


class _Page:
    def __init__(self, source: LatencyFrom) -> None:
        self.source = source
        self.timed: Timed | None = None
        self.problem: Problem | None = None
        self.began = self.reset_at = -math.inf
        self.took = self.cost = 0.0
        self._window = Window[Totals]()

    def fetch(self, name: str, asked_at: float) -> None:
        from colod.host.latency import histogram  # It loads the HTTP and TLS libraries.

        cost = time.thread_time()
        try:
            totals = histogram.parse(
                histogram.fetch(self.source.url or ""), self.source.histogram or "", asked_at
            )
        except ColodError as error:
            self.timed, self.problem = None, Problem(f"{name}: {error.message}", error.hint or KEEPS_TRYING)
            return
        finally:
            self.took, self.cost = time.monotonic() - asked_at, time.thread_time() - cost
        last = self.timed.totals if self.timed else None
        if last and _continues(last, totals):
            totals = replace(totals, run=last.run)
        else:
            totals, self._window = replace(totals, run=asked_at), Window()
            self.reset_at = asked_at if last else self.reset_at
        self.timed = Timed(totals, self._window.oldest(asked_at, totals), slow=self.took > _QUICK_SECONDS)
        reset = Problem(
            f"{name}: its histogram was reset, so colod measures anew", "nothing, if it restarted"
        )
        self.problem = reset if asked_at < self.reset_at + _RESET_SHOWN_SECONDS else None


def _continues(old: Totals, new: Totals) -> bool:
    # Buckets are not read at one instant, so one alone can seem to shrink.
    return new.bounds == old.bounds and new.requests >= old.requests and new.seconds >= old.seconds


class PagesReader(Reader[Timings]):
    blocks = True

    def __init__(self) -> None:
        self._pages: dict[str, _Page] = {}
        self._workers: dict[str, Worker] = {}

    def read(self, request: Request) -> Timings:
        host, now, pages, awaited = request.host, request.now, {}, []
        for group in host.layout.service_groups():
            if not ((source := host.config.groups[group.name].latency_from).url and group.jobs):
                continue
            page = self._pages.get(group.name)
            if page is None or page.source != source:
                idle = self._workers.get(group.name)
                self._workers[group.name] = idle if idle and idle.wait(0) else Worker("page")
                page = _Page(source)
            pages[group.name], worker = page, self._workers[group.name]
            quick = page.took <= _QUICK_SECONDS and (page.timed is not None or not page.problem)
            if not worker.wait(0):
                if now > page.began + 10 * _QUICK_SECONDS:  # as when headers come a byte at a time
                    page.timed, page.problem = None, Problem(f"{group.name}: reading its page hangs")
            elif (request.urgent and quick) or now >= page.began + max(0.5, page.cost * _REST_FACTOR):
                page.began = now
                worker.submit(partial(page.fetch, group.name, now), None)
                awaited += [worker] * quick
        for worker in awaited:
            worker.wait(max(0.0, now + _QUICK_SECONDS - time.monotonic()))
        self._pages = pages
        return Timings(
            {name: timed for name, page in pages.items() if (timed := page.timed)},
            {name: problem for name, page in pages.items() if (problem := page.problem)},
        )

    def close(self) -> None:
        self._pages = {}
