"""Answers a shortage of memory: picks the job to end, or says why no job's end can help."""

import math

import msgspec
from msgspec.structs import replace

from colod.config import Config
from colod.control.evict import needs
from colod.control.evict.actions import End
from colod.control.evict.choice import Candidate, choose, order_of, whose_turn
from colod.control.evict.needs import Need, Pressure, Trigger, Watch
from colod.control.memory.controller import MemoryController, MemoryState
from colod.control.memory.protection import protected_service
from colod.core.controller import Decision, Inputs, Note
from colod.core.readings.jobs import Evictions, JobFigures
from colod.core.readings.memory import MemoryUse
from colod.model.layout import HostState, Job, is_within
from colod.text import size_text

# Measuring every job is dear, so a need that ended no job is looked at again only after this long.
_RETRY_SECONDS = 1.0
# By then the reconciler has measured anew what waits for a limit.
_REMEASURED_SECONDS = 5.0
# For this long after an eviction, the pages that it freed may still be missing from what is available.
_LAG_SECONDS = 5.0
_REPEAT_SECONDS = 60.0
_GROWING_PERCENT = 2.0  # of memory a second
_HOLDERS = {
    "services": "services",
    "tmpfs": "tmpfs and shared memory",
    "exempt": "exempt jobs",
    "jobs": "the other BE jobs",
    "system": "the kernel and processes in no group",
}


class Shortage(msgspec.Struct, frozen=True):
    watch: Watch = Watch()
    need: Need | None = None
    asked_at: float = -math.inf  # when it last asked for the jobs to be measured
    waiting: bool = False  # for that
    freed: float = 0.0  # by the last job that it chose
    helpless: str | None = None  # why the last need could not be met
    told_at: dict[tuple[str, Trigger], float] = {}  # by holder and trigger


def step(state: Shortage, inputs: Inputs, evictions: Evictions) -> Decision[Shortage]:
    config, snapshot, memory = inputs.host.config, inputs.snapshot, inputs.state_of(MemoryController)
    if (use := memory.use) is None:
        return Decision(Shortage(told_at=state.told_at))
    watch, ended_at = state.watch, evictions.ended_at
    if evictions.sufficed and ended_at > state.asked_at:
        watch = replace(watch, over=False)  # another job goes only if the high mark is passed anew
    watch = needs.watch(watch, config, use)
    managed = any(g.jobs and config.groups[g.name].manager.user for g in inputs.host.layout.be_groups())
    rising = managed and needs.soon_short(watch, config, use) > 0
    pressure = _pressure(inputs.host, memory, use, rising)
    need = needs.memory_need(watch, config, use, pressure, ended_at)
    if need is None and rising:
        need = needs.growth_need(watch, config, use, pressure)
    if need is None and use.time - ended_at > _REMEASURED_SECONDS:
        need = needs.limit_need(snapshot.deferred or ())
    if need is None or evictions.current or use.time <= ended_at:
        return Decision(replace(state, watch=watch, need=need, waiting=False))
    state = replace(state, watch=watch, need=need)
    if not state.waiting or ended_at > state.asked_at:
        due = ended_at > state.asked_at or use.time - state.asked_at >= _RETRY_SECONDS
        return Decision(replace(state, asked_at=use.time, waiting=True) if due else state)
    if snapshot.jobs is None or snapshot.jobs.time < state.asked_at:
        return Decision(state)
    return _answer(replace(state, waiting=False), inputs, need, use, snapshot.jobs, evictions)


def _pressure(host: HostState, memory: MemoryState, use: MemoryUse, rising: bool) -> Pressure:
    jobs = memory.allowances
    stuck_for = None if jobs.due_since is None or jobs.stuck_since is None else use.time - jobs.stuck_since
    near = rising or use.available < use.share(100 - host.config.evict.low_percent)
    service = protected_service(host, use) if near or jobs.line or memory.plan.strain.overrun else None
    return Pressure(service, jobs.paging.capacity, stuck_for, memory.plan.strain.overrun)


def _answer(
    state: Shortage, inputs: Inputs, need: Need, use: MemoryUse, figures: JobFigures, evictions: Evictions
) -> Decision[Shortage]:
    config, dying = inputs.host.config, evictions.dying - evictions.unkillable
    groups = config.be_groups()
    running = {job: each for job, each in figures.jobs.items() if each.running and job.group in groups}
    coming: float = sum(running[job].memory for job in dying & running.keys())
    if (
        need.trigger in (Trigger.WATERMARK, Trigger.GROWTH)
        and figures.time - evictions.ended_at < _LAG_SECONDS
    ):
        coming += min(state.freed, figures.per_cpu_free)
    if coming >= need.amount:
        return Decision(state)
    jobs = [
        Candidate(job, order_of(config, job), each.memory, each.cpu_seconds, blame=each.blame)
        for job, each in running.items()
        if job not in dying and is_within(job.cgroup.path, need.within)
    ]
    if need.trigger is Trigger.JOB_STALL:
        # As with the kernel, the largest goes; but only one that is still growing. Its files in tmpfs count too.
        turns = inputs.state_of(MemoryController).allowances.turns
        sizes = {job: turn.fixed for job, turn in turns.items() if turn.stopped}
        jobs = [
            each._replace(frees=max(each.frees, size), stalled=size > 0, blame=size)
            for each in jobs
            for size in [sizes.get(each.job, 0)]
        ]
    candidates = [
        c for c in jobs if not (config.groups[c.job.group].evict_exempt or c.job in evictions.unkillable)
    ]
    cause = max(jobs, key=lambda each: each.blame, default=None)
    if need.trigger is Trigger.JOB_STALL and cause and cause.blame and cause not in candidates:
        candidates = []  # no service would gain, and the room would go to the job that may not be ended
    need = replace(need, figures=need.figures | {"needed": int(need.amount)})
    victim = choose(candidates, need.amount - coming, None if need.least is None else need.least - coming)
    if need.trigger.only_asks and not (victim and config.groups[victim.job.group].manager.user):
        return Decision(state)  # the job whose turn it is can be ended in time once the mark is passed
    if victim is None:
        return _spare(state, need, use, _holders(config, use, figures))
    if need.trigger is Trigger.WATERMARK:
        if victim.blame and _is_better_capped(victim.job, inputs, use, figures):
            return Decision(state)
        # While the services are still growing, a small job would only be the first of several.
        if state.watch.growth > max(use.share(_GROWING_PERCENT), victim.frees - need.amount):
            victim = max(
                (each for each in candidates if each.order == victim.order), key=lambda each: each.frees
            )
    # A job that goes last waits for the rest of its group, but counts when asking whether any should go.
    if victim not in (due := whose_turn(inputs.host, evictions, candidates)):
        group = victim.job.group
        victim = max((each for each in due if each.job.group == group), key=lambda each: each.frees)
    end = End(
        victim,
        need,
        state.asked_at,
        victim.frees + coming >= need.amount,
        not inputs.applies(MemoryController),
    )
    return Decision(replace(state, freed=victim.frees, helpless=None), actions=[end])


def _is_better_capped(job: Job, inputs: Inputs, use: MemoryUse, figures: JobFigures) -> bool:
    """A job of many processes that has overshot its allowance is held by that, and then loses only one of them."""
    turn = inputs.state_of(MemoryController).allowances.turns.get(job)
    critical = needs.used_percent(use.usable, use.available) >= inputs.host.config.evict.critical_percent
    return figures.jobs[job].spread and turn is not None and turn.allowance is not None and not critical


def _holders(config: Config, use: MemoryUse, figures: JobFigures) -> dict[str, int]:
    """Who holds the memory that is not available, in bytes."""
    holders = {
        "services": sum(each.private for each in use.services.values()),
        "tmpfs": use.shmem,
        "exempt": 0,
        "jobs": 0,
    }
    for job, each in figures.jobs.items():
        if group := config.groups.get(job.group):
            holders["exempt" if group.evict_exempt else "jobs"] += each.memory
    return holders | {"system": max(0, use.usable - use.available - sum(holders.values()))}


def _spare(state: Shortage, need: Need, use: MemoryUse, holders: dict[str, int]) -> Decision[Shortage]:
    cause = max(holders, key=lambda holder: holders[holder])
    if need.trigger in (Trigger.JOB_STALL, Trigger.OVERRUN) and holders["exempt"] >= need.amount:
        cause = "exempt"  # it is BE that is too large, whoever holds more
    helpless = (
        f"{need.reason}; no job's end can help, because {_HOLDERS[cause]} hold {size_text(holders[cause])} "
        f"and the jobs that may go hold {size_text(holders['jobs'])}"
    )
    if use.time - state.told_at.get((cause, need.trigger), -math.inf) < _REPEAT_SECONDS:
        return Decision(replace(state, helpless=helpless))
    note = Note(
        "evict.spared",
        helpless,
        {"trigger": need.trigger, "cause": cause, "held": holders, **need.figures},
        "warning",
    )
    return Decision(
        replace(state, helpless=helpless, told_at=state.told_at | {(cause, need.trigger): use.time}),
        notes=[note],
    )
