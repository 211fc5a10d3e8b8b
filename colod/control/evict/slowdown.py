"""Asks a manager to move a job that the slowdown budget keeps holding, since another host may have room for it."""

import math
from collections.abc import Iterable, Mapping

from colod.control.evict.actions import End
from colod.control.evict.choice import Candidate, order_of
from colod.control.evict.needs import Need, Trigger
from colod.control.latency.holds import Hold
from colod.core.controller import Decision
from colod.core.readings.jobs import Evictions
from colod.model.layout import HostState, Job

Held = Mapping[Job, float]  # the managed jobs that are held, with the time from which each counts
_RECHECK_SECONDS = 1.0
_MOST_LEVEL = 0.5  # a job that keeps more than this of its speed would gain less from a move than it lost


def step(
    state: Held, host: HostState, holds: Iterable[Hold], evictions: Evictions, now: float
) -> Decision[Held]:
    paths = {hold.suspect.cgroup.path for hold in holds if hold.suspect and hold.level <= _MOST_LEVEL}
    groups = host.config.groups
    managed = (g for g in host.layout.be_groups() if paths and groups[g.name].manager.user)
    held = {job: state.get(job, now) for group in managed for job in group.jobs if job.cgroup.path in paths}
    due = {
        job: since + groups[job.group].manager.max_hold
        for job, since in held.items()
        if not groups[job.group].evict_exempt
    }
    job = min(due, key=due.__getitem__, default=None)
    if job is None or due[job] > now or evictions.current:
        return Decision(held, wake=max(due[job], now + _RECHECK_SECONDS) if job else math.inf)
    reason = f"it slows a service, and has been held for {now - held[job]:.0f} s"
    end = End(Candidate(job, order_of(host.config, job), 0.0, 0.0), Need(Trigger.SLOWDOWN, reason), now)
    return Decision({**held, job: now}, actions=[end], wake=now + _RECHECK_SECONDS)
