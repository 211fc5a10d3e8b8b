"""Keeps what batch work adds to each service's response time within that service's budget."""

import math
from typing import Any

from msgspec.structs import replace

from colod.control.latency import figures, following, holds, loosening, schedule, signals, turns, verdicts
from colod.control.latency.services import QUIET_SECONDS
from colod.control.latency.state import LatencyState
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.harm import Resource
from colod.core.holds import NO_HOLDS
from colod.core.promotions import ORDINARY
from colod.core.snapshot import AT_ONCE, AT_REST, Needs, Snapshot, Source
from colod.model.layout import HostState, JobKind
from colod.model.settings import Manager, own_cgroup
from colod.model.standing import Standing
from colod.model.status import FeatureStatus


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
        state = following.follow_services(state, host, snapshot, told)
        if not (inputs.applies(LatencyController) and signals.holdable(host.config)):
            known = {name: replace(each, pairs=(), estimate=None) for name, each in state.services.items()}
            return Decision(LatencyState(known, verdicts=state.verdicts, pairs=state.pairs))
        state = loosening.by_time(following.follow_jobs(state, host, snapshot, told), now, told)
        state, wake = _try(replace(state, sees_all=host.config.cpu.acts), inputs, told)
        in_force = schedule.standing(state, host, snapshot)
        if pair := state.turns:
            in_force = holds.joined(in_force, pair.holds)
            wake = pair.due if now < pair.due else pair.due + turns.PATIENCE_SECONDS + 1e-3
        elif state.in_force(now):  # a quiet service has no readings
            wake = min(wake, now + QUIET_SECONDS / 2)
        if promotions := inputs.promotions:
            in_force = holds.without(
                in_force, {j.cgroup for j, p in promotions.items() if p.cores == ORDINARY}
            )
        return Decision(state, notes=told, wake=wake, holds=NO_HOLDS if in_force == NO_HOLDS else in_force)

    def rest(self, state: LatencyState, host: HostState, now: float) -> Decision[LatencyState]:
        return Decision(LatencyState(verdicts=state.verdicts, pairs=state.pairs))

    def status(self, state: LatencyState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        return figures.status(state, host, snapshot)

    def group_figures(
        self, state: LatencyState, host: HostState, snapshot: Snapshot, group: str
    ) -> dict[str, Any]:
        return figures.of_group(state, host, snapshot, group)


def _try(state: LatencyState, inputs: Inputs, told: list[Note]) -> tuple[LatencyState, float]:
    """Takes the trials one reading further. Also returns when to ask again, if no pair is under way."""
    host, snapshot = inputs.host, inputs.snapshot
    barred = (
        inputs.relieved
        or snapshot.time < state.stopped[0]
        or (snapshot.evictions and snapshot.evictions.current)
    )
    if barred or not (snapshot.suspects and host.layout.has_be_jobs):
        return replace(state, turns=None, check=None, search=None), math.inf
    if pair := state.turns:
        readings, fresh = (
            signals.timings(snapshot, pair.source).services,
            signals.READINGS[pair.source] in snapshot.fresh,
        )
        if not isinstance(after := turns.advance(pair, snapshot.time, readings, fresh), dict):
            return replace(state, turns=after), math.inf
        state = verdicts.after_pair(state, inputs, after, told)
    return schedule.next_pair(state, host, snapshot)
