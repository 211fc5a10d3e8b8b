"""Measures each batch job's CPU time and memory, and tells whose growth took the last of the host's."""

import os
import time
from contextlib import suppress

from colod.control.jobs.deadlines import is_watched
from colod.control.memory.standing import guards
from colod.core.readings.jobs import JobAccount, JobFigures, JobUse
from colod.core.readings.memory import MemoryUse
from colod.host.cgroups.mounts import Cgroups, cpu_seconds_in
from colod.host.jobs import growth, measure
from colod.host.kernel import memory, process
from colod.host.kernel.boot import uptime
from colod.host.kernel.held import Held
from colod.host.memory.accounts import read_account, read_swapped
from colod.host.reader import Reader, Request
from colod.model.layout import Job, Layout, wholes

# The reader rests for a multiple of its cost: while jobs race for the last room, while a decision may depend on
# its figures, and otherwise.
_REST_FACTOR_URGENT, _REST_FACTOR, _REST_FACTOR_UNUSED = 4, 20, 500
_OLD_SECONDS = 10.0
_STALLED_SHARE = 0.2
# Of memory. While less than the first is left, the processes of each job that holds the second are looked at.
_SHORT_PERCENT, _LARGE_PERCENT = 5.0, 2.0


class JobsReader(Reader[JobFigures]):
    blocks = True

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._layout: Layout | None = None
        self._held = Held()
        self._stalls: dict[Job, float | None] = {}  # running totals
        self._weighed: set[Job] = set()
        self._weighed_at = 0.0
        self._growth: dict[str, growth.Grown] = {}

    def read(self, request: Request) -> JobFigures:
        began, host, last, now = time.thread_time(), request.host, request.snapshot.jobs, request.now
        if host.layout is not self._layout:
            self._layout, self._held = host.layout, Held()
        members = {job: (job, *parts) for job, parts in wholes(host).items()}
        terms, jobs = request.snapshot.terms or {}, {}
        for job, whole in members.items():
            files = (self._cgroups.cpu_file(each.cgroup.path) for each in whole)
            seconds = sum(cpu_seconds_in(self._held.read(file)) or 0.0 for file in files)
            before = last and last.jobs.get(job)
            cores = max(0.0, seconds - before.cpu_seconds) / (now - last.time) if last and before else None
            runnable = None
            if is_watched(host.config, job, terms.get(job)):
                runnable = sum(measure.runnable_threads(self._cgroups, each.cgroup.path) for each in whole)
            jobs[job] = JobUse(seconds, cores, runnable=runnable)
        figures = JobFigures(now, jobs)
        if (use := request.snapshot.memory) and guards(host):
            figures = self._with_memory(figures, members, use, request)
        used = host.config.memory.enabled or any(each.runnable is not None for each in jobs.values())
        factor = _REST_FACTOR_URGENT if request.urgent else _REST_FACTOR if used else _REST_FACTOR_UNUSED
        self.rest_seconds = (time.thread_time() - began) * factor
        return figures

    def _with_memory(
        self, figures: JobFigures, members: dict[Job, tuple[Job, ...]], use: MemoryUse, request: Request
    ) -> JobFigures:
        cgroups, held, last = self._cgroups, self._held, request.snapshot.jobs
        found = {j: read_account(cgroups, j.cgroup.path, held) for whole in members.values() for j in whole}
        info = memory.meminfo()
        sizes = {
            job: measure.freed_by_end(cgroups, job, a.private if a else None) for job, a in found.items()
        }
        accounts = {
            job: JobAccount(
                job.cgroup,
                max(0, each.used - each.cache),
                each.cache,
                read_swapped(cgroups, job.cgroup.path, held) if info.swap_total else 0,
            )
            for job, each in found.items()
            if each
        }
        stalls, self._stalls = self._stalls, {job: each.stalled for job, each in found.items() if each}
        least = (figures.time - last.time if last else 0.0) * _STALLED_SHARE
        spare = info.available - use.protected_cache - use.share(request.host.config.memory.reserve_percent)
        blame, jobs = self._blame(sizes, use, info), {}
        for job, whole in members.items():
            size = sum(sizes[each] for each in whole)
            waits = [
                t - (stalls.get(each) or 0.0) for each in whole if (t := self._stalls.get(each)) is not None
            ]
            large = spare < use.share(_SHORT_PERCENT) and size >= use.share(_LARGE_PERCENT)
            jobs[job] = figures.jobs[job]._replace(
                memory=size,
                stalled=max(waits) > least if waits else None,
                blame=sum(blame.get(each.cgroup.path, 0.0) for each in whole),
                running=any(measure.is_running(cgroups, each) for each in whole),
                accounts=tuple(accounts[each] for each in whole if each in accounts),
                spread=large and measure.is_spread(cgroups, whole),
            )
        weighed_at = use.be_fixed, use.headroom
        return JobFigures(figures.time, jobs, weighed_at, memory.per_cpu_free(), info.available)

    def _blame(self, by_job: dict[Job, int], use: MemoryUse, info: memory.Meminfo) -> dict[str, float]:
        """By cgroup."""
        sizes = {job.cgroup.path: size for job, size in by_job.items()}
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
