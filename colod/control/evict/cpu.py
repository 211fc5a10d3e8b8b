"""Follows BE's demand for CPU, and picks the jobs to evict, freeze and thaw for it."""

import math
from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from colod.config.evict import OnStarvation
from colod.control.evict import starvation
from colod.control.evict.actions import End, Freeze, Thaw
from colod.control.evict.choice import Candidate, choose, order_of, whose_turn
from colod.control.evict.needs import Need
from colod.control.evict.starvation import RECHECK_SECONDS, action_for
from colod.core.controller import Decision
from colod.core.readings.jobs import Demand, Evictions
from colod.model.layout import HostState, Job

# Runnable threads are counted at single moments, so one look that finds BE fed does not end a starvation.
_FED_LOOKS = 2


class Starving(msgspec.Struct, frozen=True):
    since: float | None = None
    need: Need | None = None  # once it has lasted for the window
    fed_looks: int = 0
    acted_at: float = -math.inf
    roomy_since: float | None = None
    problem: str | None = None


def step(
    state: Starving, host: HostState, demand: Demand, evictions: Evictions, spared: Collection[Job] = ()
) -> Decision[Starving]:
    """The `spared` jobs are promoted, or wait for memory."""
    config, now = host.config.evict, demand.time
    state, thaws = _thaws(state, host, demand, evictions)
    if not starvation.starved(config, demand):
        state = replace(state, fed_looks=state.fed_looks + 1, need=None)
        return Decision(
            replace(state, since=None, problem=None) if state.fed_looks >= _FED_LOOKS else state,
            actions=thaws,
        )
    since = now if state.since is None else state.since
    need = starvation.need(config, demand, now - since) if now - since >= config.starvation_window else None
    state = replace(state, since=since, need=need, fed_looks=0)
    rested = now - max(state.acted_at, evictions.ended_at) >= min(config.starvation_window, RECHECK_SECONDS)
    if need is None or evictions.current or not rested:
        return Decision(state, actions=thaws)

    candidates, problem, groups = [], None, host.config.be_groups()
    for job, each in demand.jobs.items():
        if job.group not in groups or job in evictions.frozen or job in spared:
            continue
        if not each.can_freeze:
            problem = f"{job.name} cannot be frozen: it has no freezer of its own, or is frozen already"
        elif action_for(host.config, job.group) is not OnStarvation.WAIT:
            candidates.append(Candidate(job, order_of(host.config, job), each.wanted, each.cpu_seconds))
    candidates = whose_turn(host, evictions, candidates, starved_at=now)
    state = replace(state, acted_at=now, problem=problem)
    # A starved job is better off elsewhere even if the rest of BE stays starved.
    if (victim := choose(candidates, min(need.amount, sum(each.frees for each in candidates)))) is None:
        return Decision(state, actions=thaws)
    ends = action_for(host.config, victim.job.group) is OnStarvation.EVICT
    return Decision(state, actions=[*thaws, End(victim, need, now) if ends else Freeze(victim, need)])


def _thaws(
    state: Starving, host: HostState, demand: Demand, evictions: Evictions
) -> tuple[Starving, list[Thaw]]:
    config, now, thaws, staying = host.config.evict, demand.time, [], {}
    for job, frozen in evictions.frozen.items():
        listed = job in demand.jobs and job.group in host.config.be_groups()
        if not listed or action_for(host.config, job.group) is not OnStarvation.FREEZE:
            thaws.append(Thaw(job, "it has ended, or its group no longer freezes"))
        elif demand.jobs[job].signals - frozen.signals:
            thaws.append(Thaw(job, "it was sent a signal, as by its engine's stop"))
            state = replace(state, since=None)
        elif now - frozen.since >= config.max_freeze:
            thaws.append(Thaw(job, f"it was frozen for {config.max_freeze:g} s, which is the limit"))
            state = replace(state, since=None)
        else:
            staying[job] = frozen
    first = max(staying, key=lambda job: (staying[job].order, -staying[job].since), default=None)
    if first is None or not starvation.has_room(config, demand, staying[first].wanted):
        return replace(state, roomy_since=None), thaws
    if state.roomy_since is None:
        return replace(state, roomy_since=now), thaws
    if now - state.roomy_since >= min(config.starvation_window, RECHECK_SECONDS):
        thaws.append(Thaw(first, f"BE may use {demand.limit:.2f} cores again"))
    return state, thaws
