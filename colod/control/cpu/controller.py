"""Holds BE to a CPU ceiling, which follows a fixed threshold or the probes' alarms."""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from colod.config import Config
from colod.config.cpu import Mode
from colod.control.cores.controller import CoresController
from colod.control.cpu import boost, ceiling, feedback, notes, relief, standing
from colod.control.cpu.boost import Boost
from colod.control.cpu.ceiling import CpuCeiling
from colod.control.cpu.feedback import WHOLE_MACHINE, Cut, Feedback
from colod.control.cpu.plan import CEILING, CpuPlan, plan
from colod.control.cpu.relief import Relief
from colod.control.probes.controller import why_blind
from colod.core.controller import Ceiling, Controller, Decision, Inputs, Note
from colod.core.holds import CpuCap
from colod.core.laws import remembered
from colod.core.readings.cpu import CpuUse
from colod.core.readings.probes import Alarm
from colod.core.snapshot import AT_REST, EACH_TICK, Needs, Snapshot, Source
from colod.cpulist import format_cpus
from colod.model.codecs import Quota
from colod.model.layout import HostState, lineage
from colod.model.settings import CPU_MAX, Want
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import FeatureStatus, State

# Moving every BE thread to other CPUs and back is too slow for a shorter cut, so that is made by quota.
_SHORTEST_CPUSET_CUT_SECONDS = 0.5


NO_BOOST = Boost()
_guaranteed = remembered(boost.guaranteed)


class CpuState(msgspec.Struct, frozen=True):
    config: Config | None = None
    fixed: CpuCeiling | None = None  # kept up to date in either mode, to fall back on
    feedback: Feedback | None = None  # None while the threshold is fixed
    blind: str | None = None  # why it is, against the config's wish
    caps: tuple[CpuCap, ...] = ()  # the slowdown budget's
    relief: Relief | None = None  # while it lasts
    last_relief: Relief | None = None
    throttled_at: float = -math.inf
    threshold: float | None = None
    cores: float | None = None
    plan: CpuPlan = CpuPlan()
    boost: Boost = NO_BOOST
    cuts: int = 0  # on alarms, since colod started
    told: tuple[float, float] | None = None  # when an event last gave the fixed ceiling, and its cores
    untold_cuts: tuple[Cut, ...] = ()
    cuts_told_at: float = -math.inf


class CpuController(Controller[CpuState]):
    name = "cpu"
    applies_holds = True

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        return standing.controllers(host.config)

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def start(self) -> CpuState:
        return CpuState()

    def needs(self, state: CpuState, host: HostState, snapshot: Snapshot) -> Needs:
        """While no ceiling lasts, an alarm is all that calls for haste."""
        cut = state.feedback.cut if state.feedback else None
        lasts = state.cores is not None and (cut is None or cut.span > host.config.daemon.tick)
        lasts = lasts or state.boost.spare is not None
        needs = {Source.CPU: EACH_TICK if lasts and host.layout.has_be_jobs else AT_REST}
        if state.boost is not NO_BOOST:
            needs[Source.JOBS] = AT_REST
        return needs | {Source.PROBES: AT_REST} if host.config.probes.enabled else needs

    def step(self, state: CpuState, inputs: Inputs) -> Decision[CpuState]:
        host, snapshot, now = inputs.host, inputs.snapshot, inputs.snapshot.time
        config, cpus, use = host.config.cpu, len(host.machine.cpus), snapshot.cpu
        if use is None or host.layout.be is None:
            return self.rest(state, host, now)
        told: list[Note] = []
        state = _choose_mode(state, host, why_blind(host.config, snapshot.probes), told)
        if Source.CPU in snapshot.fresh or state.fixed is None:
            fixed = ceiling.step(state.fixed, config, cpus, use, config.threshold_percent)
            throttled_at = now if relief.binds(state.plan.quotas, use) else state.throttled_at
            state = replace(state, fixed=fixed, throttled_at=throttled_at)
        if state.caps:
            state = replace(state, throttled_at=now)
        alarms = [harm.evidence for harm in inputs.harm if isinstance(harm.evidence, Alarm)]
        alarms = [
            a
            for a in alarms
            if a.on_lock or a.waited_us >= a.waits * inputs.holds.marks.get(a.group, 0) * 1e6
        ]
        if alarms and host.config.probes.acts:
            state = _answer(state, host, use, now, alarms, told)
        state, wake = _decide(state, inputs, use)
        if Source.CPU in snapshot.fresh:  # a cut on an alarm waits for no event
            state = _tell(state, host, use, told)
        ceilings = [Ceiling("cpu", None, "cores", cpus, state.cores)]
        state = _boost(state, inputs, use)
        wants = [
            *state.plan.wants,
            *state.boost.wants,
            *(Want(c.cgroup, CPU_MAX, Quota.of(c.cores), c.reason) for c in state.caps),
        ]
        return Decision(state, wants, notes=told, ceilings=ceilings, wake=wake, relieved=bool(state.relief))

    def rest(self, state: CpuState, host: HostState, now: float) -> Decision[CpuState]:
        floor = ceiling.floor(host.config.cpu, len(host.machine.cpus))
        told = [notes.alarm_cuts(state.untold_cuts, now, floor)] if state.untold_cuts else []
        return Decision(CpuState(cuts=state.cuts), notes=told)

    def status(self, state: CpuState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        config, cpus, cores = host.config.cpu, len(host.machine.cpus), state.cores
        caps: dict[str, float] = {}
        for cap in (cap for cap in state.caps if cap.cpi_of):
            caps[cap.cpi_of] = caps.get(cap.cpi_of, 0.0) + cap.cores
        figures: dict[str, Any] = {
            "policy": config.policy,
            "mode": config.mode,
            "idle_class": standing.idle_class(host),
            "threshold_percent": round(state.threshold or config.threshold_percent, 1),
            "threshold_fixed": state.feedback is None,
            "ceiling": None if cores is None else round(cores, 3),
            "cpus": format_cpus(state.plan.choice.cpus) if state.plan.choice else None,
            "alarm_cuts": state.cuts,
            "cpi_caps": {name: round(cap, 3) for name, cap in caps.items()},
        }
        if host.layout.be is None:
            return FeatureStatus(State.ACTIVE, "there is no BE group to hold back", figures=figures)
        reason = "BE has no ceiling" if cores is None else f"BE's ceiling is {cores:.2f} of {cpus} cores"
        if state.relief:
            reason += " for now, because its quota seemed to stall a service on a kernel lock"
            remedy = "keep batch jobs out of that service's files and directories; see `colodctl events`"
            return FeatureStatus(State.DEGRADED, reason, remedy, figures)
        if state.blind:
            reason += f"; the threshold is fixed, because {state.blind}"
        elif state.feedback:
            reason += "; probes move the threshold"
        return FeatureStatus(State.ACTIVE, reason, figures=figures)


def _choose_mode(state: CpuState, host: HostState, blind: str | None, told: list[Note]) -> CpuState:
    config = host.config.cpu
    if config.mode is Mode.THRESHOLD:
        return replace(state, feedback=None, blind=None)
    if blind != state.blind:
        told.append(notes.mode(blind, config.threshold_percent))
    if blind:
        return replace(state, feedback=None, blind=blind)
    if state.feedback and state.config is host.config:
        return state
    services = {group.name for group in host.layout.service_groups()}
    return replace(
        state,
        config=host.config,
        blind=None,
        feedback=feedback.forget(state.feedback or Feedback(), services),
    )


def _answer(
    state: CpuState, host: HostState, use: CpuUse, now: float, alarms: list[Alarm], told: list[Note]
) -> CpuState:
    for alarm in alarms:
        if alarm.on_lock and (granted := relief.grant(state.last_relief, alarm, state.throttled_at)):
            state = replace(state, relief=granted, last_relief=granted)
            told.append(notes.relief(granted))
    before, groups = state.feedback, host.layout.groups
    if (
        before is None or state.relief or not host.layout.has_be_jobs
    ):  # schedstat suspects BE even without jobs
        return state
    waits = [alarm for alarm in alarms if not alarm.on_lock]
    used = {alarm.group: use.used_by(groups[alarm.group].cgroups) for alarm in waits if alarm.group in groups}
    after = feedback.step(before, host.config.cpu, now, waits, used)
    told += [
        notes.held_off(new) for name, new in after.hold_offs.items() if new is not before.hold_offs.get(name)
    ]
    if after.cut and after.cut is not before.cut:
        state = replace(state, cuts=state.cuts + 1, untold_cuts=(*state.untold_cuts, after.cut))
    return replace(state, feedback=after)


def _decide(state: CpuState, inputs: Inputs, use: CpuUse) -> tuple[CpuState, float]:
    """Also returns when to decide again."""
    assert state.fixed
    host, now, config = inputs.host, inputs.snapshot.time, inputs.host.config.cpu
    if state.relief and now < state.relief.until:
        return replace(
            state, threshold=WHOLE_MACHINE, cores=None, plan=CpuPlan(), caps=()
        ), state.relief.until
    threshold, brief, wake = config.threshold_percent, False, math.inf
    cores: float | None = state.fixed.cores
    if moving := state.feedback:
        threshold, cores = feedback.threshold(moving, config, now), None
        if moving.cut and threshold < WHOLE_MACHINE:
            cores = ceiling.steady_ceiling(config, len(host.machine.cpus), state.fixed.others_used, threshold)
            brief = moving.cut.span < _SHORTEST_CPUSET_CUT_SECONDS
            wake = now + max(1e-4, feedback.next_change(moving, now) or 0.0)
    # The CPUs that reserved cores, SMT and NUMA leave to BE.
    allowed = inputs.state_of(CoresController).allowed if inputs.applies(CoresController) else None
    within = allowed.cpus or None if allowed else None
    planned = plan(state.plan, host, use, cores, CEILING, brief, within)
    return replace(
        state, relief=None, threshold=threshold, cores=cores, plan=planned, caps=inputs.holds.cpu
    ), wake


def _boost(state: CpuState, inputs: Inputs, use: CpuUse) -> CpuState:
    host, snapshot, promotions = inputs.host, inputs.snapshot, inputs.promotions
    if not (guarantees := _guaranteed(host)) and not promotions:
        return state if state.boost is NO_BOOST else replace(state, boost=NO_BOOST)
    assert host.layout.be
    found, top = boost.targets(host, promotions, guarantees, snapshot.jobs), host.layout.be
    weights = boost.weigh(state.boost, found, len(host.machine.cpus), Source.JOBS in snapshot.fresh)
    # A trial's cap on all of BE is a ceiling like any other, and no cap binds what a target was promised.
    limits = [cap.cores for cap in state.caps if cap.cgroup == top] + [state.cores] * (
        state.cores is not None
    )
    ceiling = min(filter(None, limits), default=None)
    after = boost.step(
        state.boost, host, use, Source.CPU in snapshot.fresh, found, weights, ceiling, snapshot.jobs
    )
    caps, least = [], boost.promised(found.values()) if state.caps else {}
    groups = {c.path: each.cores for key, each in found.items() if isinstance(key, str) for c in each.cgroups}
    for cap in (cap for cap in state.caps if not (cap.cgroup == top and after.holds_ceiling)):
        path = cap.cgroup.path
        cores = max(cap.cores, least.get(path, 0.0), *(groups.get(level, 0.0) for level in lineage(path)))
        caps += [cap._replace(cores=cores)] * (cores < math.inf)
    plan = CpuPlan() if after.holds_ceiling else state.plan
    return replace(state, boost=after, plan=plan, caps=tuple(caps))


def _tell(state: CpuState, host: HostState, use: CpuUse, told: list[Note]) -> CpuState:
    config, cpus, choice = host.config.cpu, len(host.machine.cpus), state.plan.choice
    if state.untold_cuts and use.time >= state.cuts_told_at + notes.CUTS_SECONDS:
        told.append(notes.alarm_cuts(state.untold_cuts, use.time, ceiling.floor(config, cpus)))
        state = replace(state, untold_cuts=(), cuts_told_at=use.time)
    if state.feedback or state.relief or state.fixed is None:
        return replace(state, told=None)
    where = f" on CPUs {format_cpus(choice.cpus)}" if choice else ""
    if note := notes.fixed_ceiling(state.told, state.fixed, use, cpus, config.threshold_percent, where):
        told.append(note)
        return replace(state, told=(use.time, state.fixed.cores))
    return state
