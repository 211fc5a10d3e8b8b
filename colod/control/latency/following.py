"""Keeps the state in line with the services and jobs that there are."""

import math

from msgspec.structs import replace

from colod.control.latency import holds, notes, search, services, signals
from colod.control.latency.estimate import budget_of
from colod.control.latency.services import STALLS_TO_STOP, Service
from colod.control.latency.state import LatencyState
from colod.core.controller import Note
from colod.core.laws import hold_off
from colod.core.readings.latency import LatencySource, Suspect
from colod.core.snapshot import Snapshot, Source
from colod.model.layout import Cgroup, HostState

_FORGET_SECONDS = 900.0
_FIRST_STOP_SECONDS, _LONGEST_STOP_SECONDS = 600.0, 6 * 3600.0


def follow_services(
    state: LatencyState, host: HostState, snapshot: Snapshot, told: list[Note]
) -> LatencyState:
    now, found = snapshot.time, {}
    for name in signals.timed_by_cpi(host, snapshot):
        old = state.services.get(name, Service(LatencySource.CPI))
        if old.source is LatencySource.CPI or now > old.triable_at + _FORGET_SECONDS:
            old = old if old.source is LatencySource.CPI else Service(LatencySource.CPI)
            found[name] = replace(old, active_at=now, triable=True, triable_at=now)
    for name, (source, timed) in signals.timed(snapshot).items():
        old = state.services.get(name, Service(source))
        if name not in found:
            found[name] = services.follow(
                old if old.source is source else Service(source), timed, state.paused
            )
    held_for = {hold.service for hold in state.holds}
    for name, old in state.services.items():
        if name not in found and (now < old.active_at + _FORGET_SECONDS or name in held_for):
            found[name] = replace(old, triable=False, mark=None) if old.mark or old.triable else old
    groups = host.config.groups
    found = {name: each for name, each in found.items() if name in groups and groups[name].qos.is_service}
    state = replace(
        state, services=found, turns=state.turns if state.turns and state.turns.service in found else None
    )
    for name, each in found.items():
        if each.estimate and each.estimate.budget != budget_of(host.config, name):
            state = _start_over(state, name, told)
    return _follow_stalls(state, now, told)


def _start_over(state: LatencyState, name: str, told: list[Note]) -> LatencyState:
    told += [
        notes.released(hold, f"{name}'s budget has changed") for hold in state.holds if hold.service == name
    ]
    return replace(
        state.with_service(name, estimate=None, pairs=(), unsearched=(0.0, 0.0)),
        holds=tuple(hold for hold in state.holds if hold.service != name),
        verdicts={program: each for program, each in state.verdicts.items() if each.hold.service != name},
        to_recall=tuple(each for each in state.to_recall if each.hold.service != name),
        to_check=state.to_check | {name},
        search=None,
        check=None,
        turns=None,
    )


def _follow_stalls(state: LatencyState, now: float, told: list[Note]) -> LatencyState:
    until, seconds = state.stopped
    if now < until:
        service = state.services.get(state.stopped_for)
        if service and not service.stalls_anyway:
            return state
        return replace(
            state, stopped=(now, 0.0), to_check=frozenset(state.services)
        )  # pauses were not the cause
    if name := next((name for name, each in state.services.items() if each.stalls >= STALLS_TO_STOP), None):
        seconds = hold_off(seconds * (now < until + seconds), _FIRST_STOP_SECONDS, _LONGEST_STOP_SECONDS)
        told.append(notes.stopped(name, seconds))
        state = state.with_service(name, stalls=0.0, pairs=(), estimate=None)
        return replace(state, stopped=(now + seconds, seconds), stopped_for=name)
    return state


def follow_jobs(state: LatencyState, host: HostState, snapshot: Snapshot, told: list[Note]) -> LatencyState:
    """A new job calls for a check, or starts with its program's verdict."""
    state, now = _without_ended(state, host, told) if state.holds else state, snapshot.time
    if Source.SUSPECTS not in snapshot.fresh or snapshot.suspects is None:
        return state
    present = frozenset(each.cgroup for each in snapshot.suspects)
    judged = {hold.key[0] for hold in state.holds} | state.cleared
    for each in snapshot.suspects:
        verdict = state.verdicts.get(each.program)
        if verdict and each.cgroup not in judged and verdict.hold.service in state.services:
            hold = verdict.hold._replace(suspect=each, since=now, changed_at=now)
            if hold.resource in signals.holdable(host.config) and holds.reaches(each, hold.resource):
                told.append(notes.held(hold, recalled=True))
                recall = (*state.to_recall, verdict._replace(hold=hold))
                state = replace(state, holds=(*state.holds, hold), to_recall=recall)
    if state.search:
        spared = state.known | {hold.key[0] for hold in state.holds}
        state = _in_search(
            state, host, [each for each in snapshot.suspects if each.cgroup not in spared], now
        )
    to_check = frozenset(state.services) if present - state.known else state.to_check
    return replace(state, known=present, cleared=state.cleared & present, to_check=to_check)


def _running(host: HostState) -> set[Cgroup | None]:
    groups = (group for group in host.layout.be_groups() if group.jobs)
    return {cgroup for group in groups for cgroup in (None, group.own, *(job.cgroup for job in group.jobs))}


def _in_search(state: LatencyState, host: HostState, new: list[Suspect], now: float) -> LatencyState:
    assert state.search
    service = state.services.get(state.search.service)
    after = search.follow(state.search, _running(host), new, now if service and service.risen else math.inf)
    if after.queue[:1] == state.search.queue[:1]:
        return replace(state, search=after)
    cleared = state.cleared | {each.cgroup for each in after.cleared}
    return replace(state, search=after if after.queue else None, turns=None, cleared=cleared)


def _without_ended(state: LatencyState, host: HostState, told: list[Note]) -> LatencyState:
    running, resources = _running(host), signals.holdable(host.config)
    kept = tuple(
        hold
        for hold in state.holds
        if hold.key[0] in running and hold.resource in resources and hold.service in state.services
    )
    told += [
        notes.released(hold, "it has ended, or is no longer managed")
        for hold in state.holds
        if hold not in kept
    ]
    return replace(state, holds=kept, to_recall=tuple(each for each in state.to_recall if each.hold in kept))
