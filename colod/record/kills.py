"""Follows each BE job: who runs it, how it grows, and whether the kernel kills in it."""

import os
import threading
import time
from contextlib import suppress

from colod.host.jobs import growth
from colod.host.jobs import measure
from colod.apply.evict.identity import Identities
from colod.apply.evict.identity import fields
from colod.apply.evict.identity import in_words
from colod.apply.evict.notice import tell_units
from colod.apply.context import Context
from colod.host.kernel import memory
from colod.host.kernel import process
from colod.host.kernel.boot import uptime
from colod.core.readings.memory import MemoryUse
from colod.model.layout import Job
from colod.model.layout import HostState
from colod.model.layout import lineage
from colod.worker import Worker

# Jobs are weighed when this much of memory has changed hands, and the thread rests for a multiple of the cost.
_MOVED_PERCENT, _REST_FACTOR = 0.5, 20
# A new job's program is read again this long after it was first seen.
_STARTED_SECONDS = 2.0
_OLD_SECONDS = 10.0


class JobWatch:
    """`tick` is for the loop, and reads nothing. `blame` is for the eviction thread."""

    def __init__(self, context: Context, identities: Identities) -> None:
        self.evicted: Job | None = None  # the last, whose end is no sign of a kill
        self._context = context
        self._identities = identities
        self._worker = Worker("jobs")
        self._lock = threading.Lock()
        self._asked: tuple[HostState, MemoryUse | None, int | None] | None = None
        self._rested_at = 0.0
        self._new: dict[Job, float] = {}  # with when each is read again
        self._seen: set[Job] = set()
        self._sizes: dict[Job, int] = {}
        self._growth: dict[str, growth.Grown] = {}
        self._weighed_at = 0.0
        self._kills: dict[str, int] | None = None  # by cgroup: of each job, and of the top-level ones

    def tick(self, host: HostState, sample: MemoryUse | None, oom_kills: int | None, now: float) -> None:
        last_host, last, last_kills = self._asked or (None, None, None)
        moved = bool(sample) and (not last or _has_moved(last, sample or last))
        due = (
            host is not last_host
            or oom_kills != last_kills
            or (self._new and now >= min(self._new.values()))
        )
        if (moved or due) and now >= self._rested_at:
            self._asked = host, sample if moved else last, oom_kills
            self._worker.submit(lambda: self._look(host, sample if moved else None), moved)

    def blame(self, host: HostState, sample: MemoryUse) -> dict[str, float]:
        """By cgroup."""
        self._weigh(set(measure.be_jobs(host)), sample)
        return growth.blame(self._growth)

    def _look(self, host: HostState, sample: MemoryUse | None) -> None:
        began, now, jobs = time.thread_time(), time.monotonic(), set(measure.be_jobs(host))
        if host.config.memory.enabled:
            self._note_kills(jobs)
        if sample:
            self._weigh(jobs, sample)
        new = {job: at for job, at in self._new.items() if job in jobs and at > now}
        for job in jobs:
            unsure = sample and self._identities.last(job).provisional
            if job not in self._seen or (job in self._new and job not in new) or unsure:
                self._identities.of(job)
        self._new = new | dict.fromkeys(jobs - self._seen, now + _STARTED_SECONDS)
        self._seen = jobs
        self._identities.keep_only(jobs)
        self._rested_at = time.monotonic() + (time.thread_time() - began) * _REST_FACTOR

    def _weigh(self, jobs: set[Job], sample: MemoryUse) -> None:
        with self._lock:
            known, self._sizes = (
                self._sizes,
                {job: measure.memory_held(self._context.cgroups, job) for job in jobs},
            )
            sizes, info = {job.cgroup.path: size for job, size in self._sizes.items()}, memory.meminfo()
            sizes[growth.REST] = info.usable - info.available + sample.protected_cache - sum(sizes.values())
            # Work that has run for a while before it joined BE has not grown by joining.
            joined = {
                job.cgroup.path: size
                for job, size in self._sizes.items()
                if job not in known and self._is_old(job)
            }
            before = self._growth | {
                path: growth.Grown(size) for path, size in joined.items() if self._growth
            }
            now = uptime()
            self._growth = growth.step(before, sizes, info.usable, now - self._weighed_at)
            self._weighed_at = now

    def _is_old(self, job: Job) -> bool:
        with suppress(OSError, ValueError):
            first = process.identify(min(self._context.cgroups.primary.pids(job.cgroup.path)))
            return not job.cgroup.owned and first.started / os.sysconf("SC_CLK_TCK") < uptime() - _OLD_SECONDS
        return False

    def _note_kills(self, jobs: set[Job]) -> None:
        """A job's count ends with its cgroup. So a kill that no job shows is that of one which has just ended."""
        cgroups, before, total = self._context.cgroups, self._kills, memory.vmstat().oom_kills or 0
        if before:
            # A unit may have had kills before it joined BE, and its last run may have had this path.
            for path in (job.cgroup.path for job in jobs - self._seen if not job.cgroup.owned):
                before[path] = max(0, measure.oom_kills(cgroups, path) - (total - before["/"]))
            if before["/"] == total:
                return
        everyone = sorted(jobs | self._seen, key=lambda job: -self._sizes.get(job, 0))
        tops = {job: _top(job) for job in everyone}
        paths = {*(job.cgroup.path for job in everyone), *tops.values()}
        counts = self._kills = {path: measure.oom_kills(cgroups, path) for path in paths} | {"/": total}
        if before is None:
            return
        tree = cgroups.tree("memory")
        # On v1, a cgroup's kills are not counted above it.
        tops = dict.fromkeys(tops, "/") if tree and tree.v1 else tops
        unexplained = {
            top: min(total - before["/"], counts[top] - before.get(top, 0)) for top in tops.values()
        }
        ended = [job for job in everyone if cgroups.primary.inode(job.cgroup.path) != job.cgroup.inode]
        for job in (job for job in everyone if job not in ended):
            if (
                count := min(total - before["/"], counts[job.cgroup.path] - before.get(job.cgroup.path, 0))
            ) > 0:
                unexplained[tops[job]] -= count
                self._record(job, count)
        for job in ended:
            if unexplained[tops[job]] > 0 and job != self.evicted:
                unexplained[tops[job]] -= 1
                self._record(job, 1)

    def _record(self, job: Job, count: int) -> None:
        identity = self._identities.last(job)
        what = "a process" if count == 1 else f"{count} processes"
        message = f"the kernel's OOM killer ended {what} of {in_words(job, identity)}"
        self._context.events.record(
            "job.oom", message, level="warning", **fields(job, identity), cgroup=job.cgroup.path, count=count
        )
        tell_units(self._context, job, message)


def _top(job: Job) -> str:
    return lineage(job.cgroup.path)[0]


def _has_moved(last: MemoryUse, sample: MemoryUse) -> bool:
    changes = (sample.be_fixed - last.be_fixed, sample.headroom - last.headroom)
    return max(map(abs, changes)) >= sample.share(_MOVED_PERCENT)
