"""Decides which jobs are promoted: by hand, for a deadline, or for a lock or memory that a service needs."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from colod.control.jobs import deadlines, locks
from colod.control.jobs.deadlines import Progress
from colod.control.jobs.locks import Credit
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.laws import remembered
from colod.core.promotions import ORDINARY, Cause, Promotion
from colod.core.snapshot import AT_REST, Needs, Snapshot, Source
from colod.model.layout import HostState, Job
from colod.model.status import FeatureStatus, State

_LOCK_SECONDS = 0.4
# From this share of the CPUs on, other work may starve a job.
_BUSY_SHARE = 0.5
_BY_HAND = Promotion(Cause.MANUAL, ORDINARY, "an administrator asked for it")
# A process frees its memory at its own priority, and once it has begun, neither colod nor the kernel can do it instead.
_TO_EXIT = Promotion(Cause.EVICTION, ORDINARY, "it is being killed, and a service needs its memory")


class JobsState(msgspec.Struct, frozen=True):
    promotions: dict[Job, Promotion] = {}  # those in force
    called_for: dict[Job, Promotion] = {}  # the same, even while the CPU controller only observes
    progress: dict[Job, Progress] = {}
    credits: dict[str, Credit] = {}
    may_starve: bool = False


class JobsController(Controller[JobsState]):
    name = "jobs"

    def start(self) -> JobsState:
        return JobsState()

    def needs(self, state: JobsState, host: HostState, snapshot: Snapshot) -> Needs:
        needs = {Source.TERMS: AT_REST, Source.CPU: AT_REST, Source.EVICTIONS: AT_REST}
        if any(terms.deadline for terms in (snapshot.terms or {}).values()):
            needs[Source.JOBS] = AT_REST
        return needs | {Source.LOCKS: _LOCK_SECONDS} if state.may_starve else needs

    def step(self, state: JobsState, inputs: Inputs) -> Decision[JobsState]:
        host, snapshot, now = inputs.host, inputs.snapshot, inputs.snapshot.time
        terms, progress = snapshot.terms or {}, {} if Source.JOBS in snapshot.failed else state.progress
        if (figures := snapshot.jobs) and Source.JOBS in snapshot.fresh:
            progress = {
                job: deadlines.step(progress.get(job), each, figures.jobs[job], figures.time)
                for job, each in terms.items()
                if each.deadline is not None and job in figures.jobs
            }
        progress = {job: each for job, each in progress.items() if job in terms and terms[job].deadline}
        credits = locks.step(state.credits, snapshot.locks or (), now)
        by_hand = {job: until for job, each in terms.items() if (until := each.promoted_until or 0.0) > now}
        wanted = {j: p.promotion for j, p in progress.items() if p.promotion and terms[j].may_promote}
        wanted |= dict.fromkeys(by_hand, _BY_HAND)
        wanted |= {job: each for credit in credits.values() for job, each in credit.promotions.items()}
        if snapshot.evictions and (killed := snapshot.evictions.awaited):
            wanted[killed] = _TO_EXIT
        wanted = {job: each for job, each in wanted.items() if job in _be_jobs(host)}
        acts = inputs.outcomes["cpu"].applied
        after = JobsState(wanted if acts else {}, wanted, progress, credits, _may_starve(state, inputs))
        wake = min(by_hand.values(), default=math.inf)
        return Decision(after, notes=list(_notes(state, after, acts)), wake=wake, promotions=after.promotions)

    def status(self, state: JobsState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        figures = {"promoted": [job.name for job in state.promotions]}
        reason = f"promoted jobs: {len(state.promotions)}" if state.promotions else "no job is promoted"
        if not host.config.cpu.enabled:
            return FeatureStatus(State.OFF, "no job is promoted, because [cpu] is disabled", figures=figures)
        if host.config.cpu.observe:
            return FeatureStatus(State.OBSERVING, f"{reason} while [cpu] observes", figures=figures)
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def group_figures(
        self, state: JobsState, host: HostState, snapshot: Snapshot, group: str
    ) -> dict[str, Any]:
        if not host.layout.groups.get(group) or host.config.groups[group].qos.is_service:
            return {}
        own = [each for job, each in state.progress.items() if job.group == group]
        return {
            "jobs_at_risk": sum(each.at_risk for each in own),
            "jobs_late": sum(each.late for each in own),
            "jobs_promoted": sum(job.group == group for job in state.promotions),
        }


@remembered
def _be_jobs(host: HostState) -> frozenset[Job]:
    return frozenset(job for group in host.layout.be_groups() for job in group.jobs)


def _may_starve(state: JobsState, inputs: Inputs) -> bool:
    """Whether colod, or the services' load, may be keeping a job from running."""
    host, snapshot, cpu = inputs.host, inputs.snapshot, inputs.outcomes["cpu"]
    if not (cpu.applied and host.layout.has_services and host.layout.has_be_jobs):
        return False
    busy = snapshot.cpu is not None and snapshot.cpu.others_used >= len(host.machine.cpus) * _BUSY_SHARE
    return busy or bool(snapshot.stopped_jobs or cpu.desired or state.promotions)


def _notes(before: JobsState, after: JobsState, acts: bool) -> Iterator[Note]:
    def note(kind: str, job: Job, message: str, level: str, **data: Any) -> Note:
        named = f"{job.name}{f' ({job.label})' * bool(job.label)} of group {job.group}"
        facts = {"job": job.name, "group": job.group, "name": job.label or None, **data}
        return Note(kind, message.replace("{}", named, 1), facts, level)

    for job, progress in after.progress.items():
        old = before.progress.get(job)
        if progress.promotion and not progress.late and not (old and old.promotion):
            yield note(
                "job.at_risk", job, f"{{}} may miss its deadline: {progress.promotion.reason}", "warning"
            )
        if progress.late and not (old and old.late):
            yield note("job.late", job, "{} has missed its deadline", "warning")
    for job, new in after.called_for.items():
        if job not in before.called_for or before.called_for[job].step != new.step:
            message = f"{'gave' if acts else 'would give'} {{}} {new.in_words()}: {new.reason}"
            yield note("job.promote", job, message, "info", applied=acts, cause=new.cause, step=new.step)
    for job in before.promotions.keys() - after.promotions.keys():
        yield note("job.demote", job, "the promotion of {} is over", "debug")
