"""Keeps what batch work adds to each service's response time within that service's budget."""

import math
from typing import Any

from msgspec.structs import replace

from colod.control.latency import figures, holds, notes, schedule, services, signals, turns, verdicts
from colod.control.latency.estimate import budget_of
from colod.control.latency.services import QUIET_SECONDS, STALLS_TO_STOP, Service
from colod.control.latency.state import LatencyState
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.harm import Resource
from colod.core.holds import NO_HOLDS
from colod.core.laws import hold_off
from colod.core.readings.latency import LatencySource
from colod.core.snapshot import AT_ONCE, AT_REST, Needs, Snapshot, Source
from colod.model.layout import HostState, JobKind
from colod.model.settings import Manager, own_cgroup
from colod.model.standing import Standing
from colod.model.status import FeatureStatus

_FORGET_SECONDS = 900.0


class LatencyController(Controller[LatencyState]):
    name = "latency"

    def standing(self, host: HostState) -> Standing:
        """A unit in a group's slice can be held alone only if it has a cgroup of its own under the controller."""
        wanted = {Resource.CPU: "cpu", Resource.DISK: "io"}
        return Standing(
            accounting=tuple(
                (job.cgroup, item)
                for group in (host.layout.be_groups() if host.layout.ls else ())
                for job in group.jobs
                if job.kind is JobKind.UNIT and job.cgroup.unit and job.cgroup not in group.in_place
                for controller in (wanted[each] for each in wanted if each in signals.holdable(host.config))
                if (version := host.machine.controllers.get(controller))
                if (item := own_cgroup(controller, Manager(0, version == 1)))
            )
        )

    def start(self) -> LatencyState:
        return LatencyState()

    def needs(self, state: LatencyState, host: HostState, snapshot: Snapshot) -> Needs:
        needs = dict.fromkeys(figures.readings(host), AT_REST)
        if state.services and host.layout.has_be_jobs and signals.holdable(host.config):
            needs[Source.SUSPECTS] = AT_REST
        if pair := state.turns:
            needs[signals.READINGS[pair.source]] = AT_ONCE if snapshot.time >= pair.due else AT_REST
        return needs

    def step(self, state: LatencyState, inputs: Inputs) -> Decision[LatencyState]:
        host, snapshot, now = inputs.host, inputs.snapshot, inputs.snapshot.time
        told: list[Note] = []
        state = _follow_services(state, host, snapshot, told)
        if not (inputs.applies(LatencyController) and signals.holdable(host.config)):
            known = {name: replace(each, pairs=(), estimate=None) for name, each in state.services.items()}
            return Decision(LatencyState(known, pairs=state.pairs))
        state, wake = _follow_jobs(state, host, snapshot, told), math.inf
        if inputs.relieved or now < state.stopped[0] or not snapshot.suspects or not host.layout.has_be_jobs:
            state = replace(state, turns=None, check=None, search=None)
        else:
            if state.turns:
                after = turns.advance(
                    state.turns, now, signals.timings(snapshot, state.turns.source).services
                )
                state = (
                    verdicts.after_pair(state, inputs, after, told)
                    if isinstance(after, dict)
                    else replace(state, turns=after)
                )
            if not state.turns:
                state, wake = schedule.next_pair(state, host, snapshot)
        in_force = schedule.standing(state, host.config, snapshot)
        if pair := state.turns:
            in_force = holds.joined(in_force, pair.holds)
            wake = pair.due if now < pair.due else pair.due + turns.PATIENCE_SECONDS + 1e-3
        elif state.in_force(now):  # a quiet service has no readings
            wake = min(wake, now + QUIET_SECONDS / 2)
        return Decision(state, notes=told, wake=wake, holds=NO_HOLDS if in_force == NO_HOLDS else in_force)

    def rest(self, state: LatencyState, host: HostState, now: float) -> Decision[LatencyState]:
        return Decision(LatencyState(verdicts=state.verdicts, pairs=state.pairs))

    def status(self, state: LatencyState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        return figures.status(state, host, snapshot)

    def group_figures(
        self, state: LatencyState, host: HostState, snapshot: Snapshot, group: str
    ) -> dict[str, Any]:
        return figures.of_group(state, host, snapshot, group)


def _follow_services(
    state: LatencyState, host: HostState, snapshot: Snapshot, told: list[Note]
) -> LatencyState:
    now, found = snapshot.time, {}
    names = {group.name for group in host.layout.service_groups()}
    for name, (source, timed) in signals.timed(snapshot).items():
        old = state.services.get(name)
        found[name] = services.follow(
            old if old and old.source is source else Service(source), timed, state.paused
        )
    for name in signals.timed_by_cpi(host, snapshot):
        old = state.services.get(name)
        if old is None or old.source is LatencySource.CPI or now > old.active_at + _FORGET_SECONDS:
            old = old if old and old.source is LatencySource.CPI else Service(LatencySource.CPI)
            found[name] = replace(old, active_at=now, triable=True)
    for name, old in state.services.items():
        if name not in found and (
            now < old.active_at + _FORGET_SECONDS or any(h.service == name for h in state.holds)
        ):
            found[name] = replace(old, triable=False, mark=None) if old.mark or old.triable else old
    found = {name: each for name, each in found.items() if name in names}
    for name in found.keys() & state.services.keys():
        if (estimate := found[name].estimate) and estimate.budget != budget_of(host.config, name):
            state = replace(state, to_check=state.to_check | {name}, search=None, check=None, turns=None)
            state = replace(
                state, holds=tuple(hold for hold in state.holds if hold.service != name), verdicts={}
            )
            found[name] = replace(found[name], estimate=None, unsearched=(now, 0.0))
    if stalled := next((name for name, each in found.items() if each.stalls >= STALLS_TO_STOP), None):
        seconds = hold_off(state.stopped[1], 600.0, 6 * 3600.0)
        told.append(notes.stopped(stalled, seconds))
        found[stalled] = replace(found[stalled], stalls=0.0, pairs=(), estimate=None)
        state = replace(state, stopped=(now + seconds, seconds))
    if state.turns and state.turns.service not in found:
        state = replace(state, turns=None)
    return replace(state, services=found)


def _follow_jobs(state: LatencyState, host: HostState, snapshot: Snapshot, told: list[Note]) -> LatencyState:
    """Drops the holds that have lost their ground, and greets new jobs with a check or with their program's verdict."""
    now, resources = snapshot.time, signals.holdable(host.config)
    if state.holds:
        running = {
            c for g in host.layout.be_groups() if g.jobs for c in (None, g.own, *(j.cgroup for j in g.jobs))
        }
        kept = [
            h
            for h in state.holds
            if h.key[0] in running and h.resource in resources and h.service in state.services
        ]
        told += [
            notes.released(hold, "it has ended, or is no longer managed")
            for hold in state.holds
            if hold not in kept
        ]
        state = replace(
            state, holds=tuple(kept), to_recall=tuple(each for each in state.to_recall if each.hold in kept)
        )
    if Source.SUSPECTS not in snapshot.fresh or snapshot.suspects is None:
        return state
    present = frozenset(each.cgroup for each in snapshot.suspects)
    taken = {hold.key[0] for hold in state.holds} | state.cleared
    for each in snapshot.suspects:
        verdict = state.verdicts.get(each.program)
        if verdict and each.cgroup not in taken and verdict.hold.service in state.services:
            hold = verdict.hold._replace(suspect=each, since=now, changed_at=now)
            told.append(notes.held(hold, recalled=True))
            verdict = verdict._replace(hold=hold)
            state = replace(state, holds=(*state.holds, hold), to_recall=(*state.to_recall, verdict))
            state = replace(state, verdicts=state.verdicts | {each.program: verdict})
    to_check = frozenset(state.services) if present - state.known else state.to_check
    return replace(state, known=present, cleared=state.cleared & present, to_check=to_check)
