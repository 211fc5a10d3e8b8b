"""Measures how much CPU batch jobs want, and how much they may have."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from colod.config.evict import OnStarvation
from colod.control.evict.starvation import action_for
from colod.core.readings.cpu import CpuUse
from colod.core.readings.jobs import Demand, JobDemand
from colod.core.shares import LEAST
from colod.host.cgroups.mounts import Cgroups
from colod.host.jobs import measure
from colod.host.kernel import cpus
from colod.host.reader import Reader, Request
from colod.model.layout import Cgroup, HostState, Job


class _Totals(NamedTuple):
    time: float
    idle: dict[int, float]  # seconds, by CPU
    used: dict[Cgroup, float | None]  # seconds, by each of BE's tops


def _usable(quotas: dict[str, float], use: CpuUse | None) -> float:
    """What is set aside for a cgroup at rest does not feed a job in another."""
    used = {path: use.used.get(path, 0.0) if use else 0.0 for path in quotas}
    pressing = {path: cores for path, cores in quotas.items() if used[path] > cores / 2}
    return sum((used | pressing if pressing else quotas).values())


class DemandReader(Reader[Demand]):
    blocks = True

    def __init__(
        self, cgroups: Cgroups, can_freeze: Callable[[Cgroup], bool], quotas: Callable[[], dict[str, float]]
    ) -> None:
        """`quotas` gives those that the CPU ceiling has in force, by path."""
        self._cgroups = cgroups
        self._can_freeze = can_freeze
        self._quotas = quotas
        self._last: _Totals | None = None

    def read(self, request: Request) -> Demand | None:
        host, now, cgroups = request.host, request.now, self._cgroups
        totals = {top: cgroups.cpu_seconds(top.path) for top in host.layout.be_tops()}
        last, new = self._last, _Totals(now, cpus.times().idle_by_cpu, totals)
        self._last = new
        if last is None:
            return None
        seconds, count = now - last.time, len(host.machine.cpus)
        used = {
            top: max(0.0, total - before) / seconds
            for top, total in totals.items()
            if total is not None and (before := last.used.get(top)) is not None
        }
        known = last.idle.keys() & new.idle.keys() & set(host.machine.cpus)
        be_used = sum(used.values())
        limit = min(count, be_used + sum(new.idle[cpu] - last.idle[cpu] for cpu in known) / seconds)
        if top := host.layout.be:
            own, quotas = measure.cpu_limit(cgroups, top.path), self._quotas()
            if own <= LEAST < quotas.get(top.path, math.inf):
                return None  # a trial has paused BE for a moment
            # The top's limit is the ceiling less the quotas of units in place.
            limit = min(limit, own + be_used - used.get(top, 0.0))
            if quotas and top.path not in quotas:  # as on v1 with containers
                limit = min(limit, _usable(quotas, request.snapshot.cpu))
        evictions = request.snapshot.evictions
        jobs = self._jobs(host, evictions.frozen if evictions else ())
        return Demand(now, count, limit, be_used, sum(job.wanted for job in jobs.values()), jobs)

    def _jobs(self, host: HostState, frozen: Collection[Job]) -> dict[Job, JobDemand]:
        """No job wants more than the whole host, and no group more than its own limit."""
        count, cgroups, jobs = len(host.machine.cpus), self._cgroups, {}
        for group in host.layout.be_groups():
            own = {
                j: min(count, measure.runnable_threads(cgroups, j.cgroup.path))
                for j in group.jobs
                if j not in frozen
            }
            limit, total = host.config.groups[group.name].cpu_limit, sum(own.values())
            scale = min(1.0, limit.of(count) / total) if limit and total else 1.0
            freezes = action_for(host.config, group.name) is OnStarvation.FREEZE
            for job in group.jobs:
                wanted = own.get(job, 0.0) * scale
                jobs[job] = JobDemand(
                    wanted,
                    cgroups.cpu_seconds(job.cgroup.path) or 0.0,
                    not (freezes and wanted) or self._can_freeze(job.cgroup),
                    measure.pending_signals(cgroups, job) if job.container and job in frozen else frozenset(),
                )
        return jobs

    def close(self) -> None:
        self._last = None
