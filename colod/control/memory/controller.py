"""Holds BE to a memory ceiling, and keeps the services' working sets from reclaim."""

import math
from typing import Any, NamedTuple

import msgspec

from colod.config.memory import Strategy
from colod.control.memory import notes, protection, standing
from colod.control.memory.ceiling import BAND_PERCENT
from colod.control.memory.notes import Told
from colod.control.memory.plan import MemoryPlan, cold_cache, plan
from colod.core.controller import Ceiling, Controller, Decision, Inputs, Note
from colod.core.laws import remembered
from colod.core.readings.memory import MemoryUse
from colod.core.snapshot import AT_REST, EACH_TICK, URGENT, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.settings import MEMORY_HIGH, MEMORY_MAX, Want
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.text import size_text

_RECLAIM_SECONDS = 1.0
# Memory is watched at each tick for this long after it has moved, and while less than this much is headroom.
_MOVING_SECONDS, _AMPLE_PERCENT = 5.0, 33.0
# Jobs are measured again when this much of memory has changed hands.
_WEIGH_PERCENT = 0.5
_V1_GAPS = (
    "on cgroup v1, services have no memory.low or memory.min, and BE's ceiling is a hard limit "
    "that takes only its cache"
)


class Reclaim(NamedTuple):
    """Takes cold cache from a cgroup."""

    path: str
    amount: int


class MemoryState(msgspec.Struct, frozen=True):
    use: MemoryUse | None = None  # what the plan was made from; None while there is no BE job
    plan: MemoryPlan = MemoryPlan()
    strategy: Strategy | None = None
    moved_at: float = -math.inf
    reclaimed_at: float = -math.inf
    told: Told = Told()


class MemoryController(Controller[MemoryState]):
    name = "memory"

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        return CgroupControllers(frozenset({"memory"}), frozenset({"memory"}))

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
        moved = weighed is None or max(
            abs(use.be_fixed - weighed[0]), abs(use.headroom - weighed[1])
        ) >= use.share(_WEIGH_PERCENT)
        return {Source.MEMORY: _pace(state, host, use)} | ({Source.JOBS: EACH_TICK} if moved else {})

    def step(self, state: MemoryState, inputs: Inputs) -> Decision[MemoryState]:
        host, config, use, v1 = (
            inputs.host,
            inputs.host.config.memory,
            inputs.snapshot.memory,
            standing.on_v1(inputs.host),
        )
        if use is None or not standing.guards(host):
            return Decision(MemoryState())
        if config.strategy is not state.strategy:
            state = MemoryState(strategy=config.strategy)
        told: list[Note] = []
        amounts: dict[str, int] = {}
        if Source.MEMORY in inputs.snapshot.fresh:
            planned = plan(state.plan, config, use, v1, inputs.applies(MemoryController))
            said, told = notes.tell(state.told, config, use, planned)
            if not v1 and use.time >= state.reclaimed_at + _RECLAIM_SECONDS:
                amounts = cold_cache(planned, config, use)
            still = state.use and abs(use.available - state.use.available) <= use.share(BAND_PERCENT)
            times = state.moved_at if still else use.time, use.time if amounts else state.reclaimed_at
            state = MemoryState(use, planned, config.strategy, *times, said)
        limit = state.plan.ceiling.limit if state.plan.ceiling else None
        return Decision(
            state,
            _wants(host, state.plan.highs, state.plan.limits, state.plan.lows),
            [Reclaim(path, amount) for path, amount in amounts.items()],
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
            "gaps": gaps,
        }
        if host.layout.be is None:
            reason = "there is no BE group to hold back"
        elif limit is None:
            reason = f"BE is held only by its backstop of {size_text(standing.backstop(host))}"
        else:
            reason = f"BE's ceiling is {size_text(limit)} of {size_text(host.machine.usable_memory)}"
        if standing.on_v1(host) and host.layout.be and config.acts:
            return degraded(
                [Problem(f"{reason}; {_V1_GAPS}", "boot with systemd.unified_cgroup_hierarchy=1")], figures
            )
        if guarded and len(guarded.be) > 1 and config.acts:
            reason += (
                "; each unit or container in place has the whole backstop to itself, so none holds all of BE"
            )
            return degraded(
                [Problem(reason, "start them in their group's cgroup, as its notes say")], figures
            )
        return FeatureStatus(State.ACTIVE, "; ".join([reason, *gaps]), figures=figures)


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
        "without PSI, harm to services shows only in refaults and allocation latency": use
        and not use.has_psi,
    }
    return [gap for gap, present in gaps.items() if present]
