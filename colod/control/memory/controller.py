"""Holds BE to a memory ceiling, and keeps the services' working sets from reclaim."""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from colod.config.memory import Strategy
from colod.control.memory import allowances, enforcement, job_notes, notes, protection, standing
from colod.control.memory.actions import Hold, PageOut, Reclaim
from colod.control.memory.allowances import Allowances
from colod.control.memory.ceiling import BAND_PERCENT
from colod.control.memory.line import Scene
from colod.control.memory.notes import Told
from colod.control.memory.plan import Circumstances, MemoryPlan, cold_cache, plan
from colod.control.memory.protection import protected_service
from colod.control.memory.room import Rise, Room, rise, room_left
from colod.core.controller import Ceiling, Controller, Decision, Inputs, Note
from colod.core.harm import Resource
from colod.core.laws import remembered
from colod.core.promotions import Cause
from colod.core.readings.jobs import Evictions, JobFigures
from colod.core.readings.memory import MemoryUse
from colod.core.snapshot import AT_ONCE, AT_REST, EACH_TICK, URGENT, Needs, Snapshot, Source
from colod.model.layout import HostState, Job
from colod.model.settings import MEMORY_HIGH, MEMORY_MAX, Want
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.text import size_text

_RECLAIM_SECONDS = 1.0
# Memory is watched at each tick for this long after it has moved, and while less than this much is headroom.
_MOVING_SECONDS, _AMPLE_PERCENT = 5.0, 33.0
# Jobs are measured again when this much of memory has changed hands: in a tick, and whatever that costs.
_WEIGH_PERCENT, _WEIGH_AT_ONCE_PERCENT = 0.5, 4.0
_JOBS_SECONDS = 10.0
_DISK_HARM_SECONDS = 3.0
_NO_PSI = "without PSI, harm to services shows only in refaults and allocation latency"
_V1_GAPS = (
    "on cgroup v1, services have no memory.low or memory.min, and BE's ceiling is a hard limit "
    "that takes only its cache"
)


class MemoryState(msgspec.Struct, frozen=True):
    use: MemoryUse | None = None  # what the plan was made from; None while there is no BE job
    plan: MemoryPlan = MemoryPlan()
    strategy: Strategy | None = None
    moved_at: float = -math.inf
    reclaimed_at: float = -math.inf
    told: Told = Told()
    allowances: Allowances = Allowances()
    for_jobs: tuple[Want | Hold, ...] = ()
    jobs_told: frozenset[Job] = frozenset()
    disk_harm_at: float = -math.inf
    rise: Rise | None = None


class MemoryController(Controller[MemoryState]):
    name = "memory"

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        freezes = host.machine.cgroups == "v1" and "freezer" in host.machine.controllers
        be = {"memory", "freezer"} if freezes and host.config.memory.acts else {"memory"}
        return CgroupControllers(frozenset(be), frozenset({"memory"}))

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def start(self) -> MemoryState:
        return MemoryState()

    def needs(self, state: MemoryState, host: HostState, snapshot: Snapshot) -> Needs:
        if not standing.guards(host):
            return {Source.MEMORY: AT_REST}
        if (use := snapshot.memory) is None:
            return {Source.MEMORY: EACH_TICK}
        weighed = snapshot.jobs.weighed_at if snapshot.jobs else None
        moved = max(abs(use.be_fixed - weighed[0]), abs(use.headroom - weighed[1])) if weighed else None
        needs = {Source.MEMORY: _pace(state, host, use), Source.HOLDING: AT_REST, Source.TERMS: AT_REST}
        jobs, pace = state.allowances, _JOBS_SECONDS
        if jobs.racing or jobs.paging.victims:
            needs[Source.MEMORY] = pace = URGENT
        elif jobs.line or moved is None or moved >= use.share(_WEIGH_PERCENT):
            pace = EACH_TICK
        leapt = moved and moved >= use.share(_WEIGH_AT_ONCE_PERCENT) and Source.MEMORY in snapshot.fresh
        return needs | {Source.JOBS: AT_ONCE if leapt else pace}

    def step(self, state: MemoryState, inputs: Inputs) -> Decision[MemoryState]:
        host, config, snapshot = inputs.host, inputs.host.config.memory, inputs.snapshot
        if snapshot.memory and Source.MEMORY in snapshot.fresh:
            state = replace(state, rise=rise(state.rise, snapshot.memory))
        if (use := snapshot.memory) is None or not standing.guards(host):
            # The next job will have grown from nothing.
            idle = not host.layout.has_be_jobs
            return Decision(
                MemoryState(allowances=Allowances(snapshot.time if idle else None), rise=state.rise)
            )
        if config.strategy is not state.strategy:
            state = MemoryState(
                strategy=config.strategy, allowances=Allowances(state.allowances.time), rise=state.rise
            )
        if Source.JOBS in snapshot.failed:  # no hold could be bounded
            state = replace(state, allowances=Allowances(), for_jobs=())
        if any(harm.resource is Resource.DISK for harm in inputs.harm):
            state = replace(state, disk_harm_at=snapshot.time)
        told: list[Note] = []
        actions: list[Reclaim | PageOut] = []
        figures = snapshot.jobs if Source.JOBS in snapshot.fresh else None
        if figures and figures.weighed_at and config.strategy is not Strategy.NONE:
            state = _allow(state, inputs, _scene(state, inputs, use, figures), actions, told)
        if Source.MEMORY in snapshot.fresh:
            state = _move_ceiling(state, inputs, use, actions, told)
        limit = state.plan.ceiling.limit if state.plan.ceiling else None
        return Decision(
            state,
            [*_wants(host, state.plan.highs, state.plan.limits, state.plan.lows), *state.for_jobs],
            actions,
            told,
            [Ceiling("memory", None, "bytes", use.usable, limit)],
        )

    def status(self, state: MemoryState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        config, use, ceiling = host.config.memory, snapshot.memory, state.plan.ceiling
        limit, guarded, gaps = (
            ceiling.limit if ceiling else None,
            use if standing.guards(host) else None,
            _gaps(host, use),
        )
        figures: dict[str, Any] = {
            "strategy": config.strategy,
            "usable": host.machine.usable_memory,
            "available": use.available if use else None,
            "backstop": int(standing.backstop(host)) if host.layout.be else None,
            "ceiling": None if limit is None else int(limit),
            "level": ceiling.level.name.lower() if ceiling and config.strategy is Strategy.DYNLEVEL else None,
            "be_used": guarded.be_used if guarded and guarded.be else None,
            "protected_cache": guarded.protected_cache if guarded else None,
            "stalled_for": round(state.plan.strain.stalled_for(guarded.time), 1) if guarded else None,
            "held_jobs": len(state.allowances.held),
            "gaps": gaps,
        }
        if host.layout.be is None:
            reason = "there is no BE group to hold back"
        elif limit is None:
            reason = f"BE is held only by its backstop of {size_text(standing.backstop(host))}"
        else:
            reason = f"BE's ceiling is {size_text(limit)} of {size_text(host.machine.usable_memory)}"
        if held := state.allowances.held:
            reason += f"; jobs that wait for memory: {len(held)}"
        if standing.on_v1(host) and host.layout.be and config.acts:
            return degraded(
                [Problem(f"{reason}; {_V1_GAPS}", "boot with systemd.unified_cgroup_hierarchy=1")], figures
            )
        if use and not use.has_psi and host.layout.be and host.layout.service_groups():
            return degraded([Problem(f"{reason}; {_NO_PSI}", "boot with psi=1")], figures)
        if guarded and len(guarded.be) > 1 and config.acts:
            reason += (
                "; each unit or container in place has the whole backstop to itself, so none holds all of BE"
            )
            return degraded(
                [Problem(reason, "start them in their group's cgroup, as its notes say")], figures
            )
        return FeatureStatus(State.ACTIVE, "; ".join([reason, *gaps]), figures=figures)


def _move_ceiling(
    state: MemoryState, inputs: Inputs, use: MemoryUse, actions: list[Reclaim | PageOut], told: list[Note]
) -> MemoryState:
    host, holding, config = inputs.host, inputs.snapshot.holding, inputs.host.config.memory
    given = Circumstances(
        standing.on_v1(host),
        inputs.applies(MemoryController),
        host.layout.has_services,
        bool(holding and holding.held),
        len(state.allowances.line) > len(state.allowances.held),
    )
    planned = plan(state.plan, config, use, given)
    said, news = notes.tell(state.told, config, use, planned)
    told += news
    due = not given.v1 and use.time >= state.reclaimed_at + _RECLAIM_SECONDS
    if due and (amounts := cold_cache(planned, config, use)):
        actions += (Reclaim(path, amount) for path, amount in amounts.items())
        state = replace(state, reclaimed_at=use.time)
    still = state.use and abs(use.available - state.use.available) <= use.share(BAND_PERCENT)
    return replace(state, use=use, plan=planned, moved_at=state.moved_at if still else use.time, told=said)


def _scene(state: MemoryState, inputs: Inputs, use: MemoryUse, figures: JobFigures) -> Scene:
    host, snapshot, config = inputs.host, inputs.snapshot, inputs.host.config
    groups, services, ceiling = config.be_groups(), host.layout.has_services, state.plan.ceiling
    jobs = {
        j: each for j, each in figures.jobs.items() if each.running and each.accounts and j.group in groups
    }
    withheld = room_left(config.memory, use, services, ceiling.limit if ceiling else None).withheld
    if (standing.on_v1(host) or use.swap_free) and not use.harm:
        withheld = (
            0.0  # a hold is a freeze there, which is too much for a ceiling that is only slow to recover
        )
    # Jobs may have grown since the host was measured.
    usual, last, _ = room_left(config.memory, replace(use, available=figures.available), services)
    evictions, promotions = snapshot.evictions or Evictions(), inputs.promotions
    exempt = {
        *evictions.dying,
        *filter(None, [evictions.current]),
        *(snapshot.holding.signalled if snapshot.holding else ()),
        *(job for job, promotion in promotions.items() if promotion.cause is Cause.LOCK),
    }
    return Scene(
        config,
        figures.time,
        use,
        jobs,
        Room(usual - withheld, last - withheld, withheld),
        services,
        snapshot.terms or {},
        promotions.keys(),
        exempt,
        standing.on_v1(host),
        inputs.applies(MemoryController),
        inputs.outcomes["evict"].applied,
        snapshot.time - state.disk_harm_at < _DISK_HARM_SECONDS,
    )


def _allow(
    state: MemoryState, inputs: Inputs, scene: Scene, actions: list[Reclaim | PageOut], told: list[Note]
) -> MemoryState:
    after = allowances.step(state.allowances, scene)
    service = protected_service(inputs.host, scene.use) if after.line else None
    jobs_told, news = job_notes.tell(state.jobs_told, state.allowances, after, scene, service)
    told += news
    actions += enforcement.page_outs(after, scene)
    for_jobs = enforcement.desired(after, scene, state.for_jobs)
    return replace(state, allowances=after, for_jobs=for_jobs, jobs_told=jobs_told)


def _pace(state: MemoryState, host: HostState, use: MemoryUse) -> float:
    near_eviction = use.available < use.share(100 - host.config.evict.low_percent)
    if near_eviction or use.harm or state.plan.strain.stalled_since is not None:
        return URGENT
    moving = use.time - state.moved_at < _MOVING_SECONDS or use.headroom < use.share(_AMPLE_PERCENT)
    return EACH_TICK if moving or standing.on_v1(host) else AT_REST  # v1 kills a job that outruns its limit


@remembered
def _wants(
    host: HostState, highs: dict[str, float], limits: dict[str, float], lows: dict[str, float]
) -> list[Want]:
    return [
        Want(top, setting, values[top.path], "the memory ceiling")
        for setting, values in ((MEMORY_HIGH, highs), (MEMORY_MAX, limits))
        for top in (host.layout.be_tops() if values else ())
        if top.path in values
    ] + list(protection.moving_wants(host, lows))


def _gaps(host: HostState, use: MemoryUse | None) -> list[str]:
    """What this kernel cannot do."""
    gaps = {
        _V1_GAPS: standing.on_v1(host),
        "without memory.reclaim, cold cache is not reclaimed ahead of need": use and not use.can_reclaim,
        _NO_PSI: use and not use.has_psi,
    }
    return [gap for gap, present in gaps.items() if present]
