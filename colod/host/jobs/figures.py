"""Measures each batch job's CPU time and memory, and tells whose growth took the last of the host's."""

import os
import time
from contextlib import suppress

from colod.control.memory.standing import guards
from colod.core.readings.jobs import JobFigures, JobUse
from colod.core.readings.memory import MemoryUse
from colod.host.cgroups.mounts import Cgroups, cpu_seconds_in
from colod.host.jobs import growth, measure
from colod.host.kernel import memory, process
from colod.host.kernel.boot import uptime
from colod.host.kernel.held import Held
from colod.host.reader import Reader, Request
from colod.model.layout import Job, Layout

# The reader rests for a multiple of its cost: a small one while an eviction may depend on its figures.
_REST_FACTOR, _REST_FACTOR_WITHOUT_MEMORY = 20, 500
_OLD_SECONDS = 10.0


class JobsReader(Reader[JobFigures]):
    blocks = True

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._layout: Layout | None = None
        self._held = Held()
        self._weighed: set[Job] = set()
        self._weighed_at = 0.0
        self._growth: dict[str, growth.Grown] = {}

    def read(self, request: Request) -> JobFigures:
        began, cgroups, last, now = time.thread_time(), self._cgroups, request.snapshot.jobs, request.now
        if request.host.layout is not self._layout:
            self._layout, self._held = request.host.layout, Held()
        held = self._held
        use = request.snapshot.memory if guards(request.host) else None
        wholes = {job: (job, *parts) for job, parts in measure.wholes(request.host).items()}
        sizes = {
            job: measure.memory_held(cgroups, job, held) for whole in wholes.values() for job in whole if use
        }
        blame = self._blame(sizes, use) if use else {}

        jobs = {}
        for job, whole in wholes.items():
            seconds, before = (
                sum(cpu_seconds_in(held.read(cgroups.cpu_file(j.cgroup.path))) or 0.0 for j in whole),
                last and last.jobs.get(job),
            )
            cores = max(0.0, seconds - before.cpu_seconds) / (now - last.time) if last and before else None
            jobs[job] = JobUse(seconds, cores)
            if use:
                jobs[job] = jobs[job]._replace(
                    memory=sum(sizes[each] for each in whole),
                    stalled=any(measure.waits_for_memory(cgroups, each, held) for each in whole),
                    blame=sum(blame.get(each.cgroup.path, 0.0) for each in whole),
                    running=any(measure.is_running(cgroups, each) for each in whole),
                )
        figures = (
            JobFigures(now, jobs, (use.be_fixed, use.headroom), memory.per_cpu_free())
            if use
            else JobFigures(now, jobs)
        )
        self.rest_seconds = (time.thread_time() - began) * (
            _REST_FACTOR if guards(request.host) else _REST_FACTOR_WITHOUT_MEMORY
        )
        return figures

    def _blame(self, by_job: dict[Job, int], use: MemoryUse) -> dict[str, float]:
        """By cgroup."""
        sizes, info = {job.cgroup.path: size for job, size in by_job.items()}, memory.meminfo()
        sizes[growth.REST] = info.usable - info.available + use.protected_cache - sum(sizes.values())
        # Work that has run for a while before it joined BE has not grown by joining.
        joined = (job for job in by_job.keys() - self._weighed if self._growth and self._is_old(job))
        before, now = self._growth | {job.cgroup.path: growth.Grown(by_job[job]) for job in joined}, uptime()
        self._growth = growth.step(before, sizes, info.usable, now - self._weighed_at)
        self._weighed, self._weighed_at = set(by_job), now
        return growth.blame(self._growth)

    def _is_old(self, job: Job) -> bool:
        with suppress(OSError, ValueError):
            first = process.identify(min(self._cgroups.primary.pids(job.cgroup.path)))
            return not job.cgroup.owned and first.started / os.sysconf("SC_CLK_TCK") < uptime() - _OLD_SECONDS
        return False
