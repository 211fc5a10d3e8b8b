"""Sums up the services' response times, their slowdowns and the holds, over one step of the history."""

from collections import defaultdict
from collections.abc import Iterator

from colod.control.latency import figures, signals
from colod.control.latency.controller import LatencyController
from colod.control.latency.estimate import Estimate
from colod.control.latency.holds import Hold
from colod.core.engine import View
from colod.core.readings.latency import LatencySource, Totals
from colod.record.history.records import GroupUse, JobHeld
from colod.text import printable


class LatencyStep:
    def __init__(self, before: "LatencyStep | None" = None) -> None:
        self._first: dict[str, Totals] = dict(before._last) if before else {}
        self._last: dict[str, Totals] = {}
        self._sources: dict[str, LatencySource] = {}
        self._estimates: dict[str, Estimate] = {}
        self._held: dict[object, list[tuple[float, Hold]]] = defaultdict(list)

    def add_tick(self, view: View, seconds: float) -> None:
        if LatencyController.name not in view.outcomes:
            return
        state, snapshot = view.state_of(LatencyController), view.snapshot
        for name, (source, timed) in signals.timed(snapshot).items():
            self._last[name], self._sources[name] = timed.totals, source
            if name not in self._first or self._first[name].run != timed.totals.run:
                self._first[name] = timed.totals
        for name, service in state.services.items():
            if found := figures.current(state, snapshot, name):
                self._estimates[name], self._sources[name] = found, service.source
        for hold in state.in_force(snapshot.time):
            self._held[hold.key].append((seconds, hold))

    def fill(self, row: GroupUse) -> None:
        row.latency_source = self._sources.get(row.name)
        first, last = self._first.get(row.name), self._last.get(row.name)
        if first and last and (served := last.since(first)) and served.requests:
            row.requests_per_second = round(served.requests / (last.at - first.at), 1)
            row.latency_mean_us = figures.micros(served.mean)
            row.latency_p50_us, row.latency_p99_us = (figures.micros(served.percentile(n)) for n in (50, 99))
        if found := self._estimates.get(row.name):
            mean, margin = found.mean, found.mean.margin()
            row.slowdown_percent = round(100 * mean.added / mean.base, 1)
            row.slowdown_margin_percent = round(100 * margin / mean.base, 1)
            if row.latency_source is not LatencySource.CPI:
                row.slowdown_us, row.slowdown_margin_us = figures.micros(mean.added), figures.micros(margin)

    def holds(self, at: float) -> Iterator[JobHeld]:
        for ticks in self._held.values():
            seconds, hold = sum(length for length, _ in ticks), ticks[-1][1]
            name, group = (printable(hold.suspect.name), hold.suspect.group) if hold.suspect else (None, None)
            withheld = (
                round(sum(length * each.withheld for length, each in ticks) / seconds, 3)
                if hold.cores
                else None
            )
            yield JobHeld(
                at,
                round(seconds, 3),
                name,
                group,
                hold.service,
                hold.resource,
                round(100 * hold.slowdown, 1),
                withheld,
            )
