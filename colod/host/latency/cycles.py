"""Counts services' cycles and instructions for as long as a trial needs them."""

from colod.control.latency.signals import timed_by_cpi
from colod.core.readings.latency import Timed, Timings, Totals
from colod.host.cgroups.mounts import Cgroups
from colod.host.probes import perf
from colod.host.probes.backend import Unavailable
from colod.host.probes.counting import room
from colod.host.reader import Reader, Request
from colod.model.status import Problem
from colod.worker import Worker


class CyclesReader(Reader[Timings]):
    blocks = True

    def __init__(self, cgroups: Cgroups, events: perf.Events = perf.HARDWARE) -> None:
        self._cgroups, self._events = cgroups, events
        self._open: dict[str, tuple[perf.CgroupCounters, float]] = {}
        self._closer = Worker("counters")

    def read(self, request: Request) -> Timings:
        host, now = request.host, request.now
        tree, timed = self._cgroups.tree("perf_event") or self._cgroups.unified, {}
        try:
            left = room(self._events)
            for name in timed_by_cpi(host, request.snapshot) if tree else ():
                paths = [tree.directory(cgroup.path) for cgroup in host.layout.groups[name].cgroups if tree]
                if (left := left - len(paths)) < 0:
                    break
                if name not in self._open:
                    self._open[name] = perf.CgroupCounters(paths, self._events), now
                counters, opened = self._open[name]
                cycles, instructions, *_ = counters.read()
                totals = Totals(now, instructions or 0.0, cycles or 0.0, run=opened)
                timed[name] = Timed(totals, totals)
        except Unavailable as why:
            return Timings(problems={"": Problem(str(why))})
        return Timings(timed)

    def close(self) -> None:
        while self._open:
            counters, _ = self._open.popitem()[1]
            self._closer.submit(counters.close, counters)  # that interrupts every CPU
