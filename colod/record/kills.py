"""Records the kernel's OOM kills in batch jobs. Who runs each job is noted beforehand, while that can be read."""

import math
import time
from functools import partial

from colod.apply.context import Context
from colod.apply.evict.backend import EvictBackend
from colod.apply.evict.identity import fields, in_words
from colod.apply.evict.notice import tell_units
from colod.core.engine import View
from colod.core.readings.jobs import JobFigures
from colod.host.jobs import measure
from colod.host.kernel import memory
from colod.model.layout import HostState, Job, lineage
from colod.worker import Worker

# The thread rests for a multiple of its cost.
_REST_FACTOR = 20
# A new job's program is read again this long after it was first seen.
_STARTED_SECONDS = 2.0


class KillRecorder:
    def __init__(self, context: Context, evictions: EvictBackend) -> None:
        self._context = context
        self._evictions = evictions
        self._identities = evictions.steps.identities
        self._worker = Worker("kills")
        self._asked: tuple[HostState | None, object, object] = None, None, None
        self._rested_at = 0.0
        self._new: dict[Job, float] = {}  # with when each is read again
        self._seen: set[Job] = set()
        self._sizes: dict[Job, int] = {}
        self._kills: dict[str, int] | None = None  # by cgroup: of each job, and of the top-level ones

    def record(self, view: View) -> None:
        host, snapshot, now = view.host, view.snapshot, view.snapshot.time
        if now < self._rested_at or not (host.config.evict.enabled or host.config.memory.enabled):
            return
        signs = snapshot.memory and snapshot.memory.oom_kills, snapshot.jobs and snapshot.jobs.weighed_at
        if (
            host is not self._asked[0]
            or signs != self._asked[1:]
            or now >= min(self._new.values(), default=math.inf)
        ):
            self._asked = host, *signs
            self._worker.submit(partial(self._look, host, snapshot.jobs), "look")

    def _look(self, host: HostState, figures: JobFigures | None) -> None:
        began, now, jobs = (
            time.thread_time(),
            time.monotonic(),
            {job for group in host.layout.be_groups() for job in group.jobs},
        )
        if host.config.memory.enabled:
            self._note_kills(jobs)
        self._sizes = {job: use.memory for job, use in figures.jobs.items()} if figures else {}
        new = {job: at for job, at in self._new.items() if job in jobs and at > now}
        for job in jobs:
            unsure = self._sizes.get(job) and self._identities.last(job).provisional
            if job not in self._seen or (job in self._new and job not in new) or unsure:
                self._identities.of(job)
        self._new = new | dict.fromkeys(jobs - self._seen, now + _STARTED_SECONDS)
        self._seen = jobs
        self._identities.keep_only(jobs)
        self._rested_at = time.monotonic() + (time.thread_time() - began) * _REST_FACTOR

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
            if unexplained[tops[job]] > 0 and job != self._evictions.last:
                unexplained[tops[job]] -= 1
                self._record(job, 1)

    def _record(self, job: Job, count: int) -> None:
        identity = self._identities.last(job)
        what = "a process" if count == 1 else f"{count} processes"
        message = f"the kernel's OOM killer ended {what} of {in_words(job, identity)}"
        self._context.events.record(
            "job.oom",
            message,
            level="warning",
            **fields(job, identity),
            cgroup=job.cgroup.path,
            count=count,
            memory=self._sizes.get(job),
        )
        tell_units(self._context, job, message)


def _top(job: Job) -> str:
    return lineage(job.cgroup.path)[0]
