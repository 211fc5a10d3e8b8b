"""Connects the CPU controllers to the daemon and the probes."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from colod.config import Config
from colod.config.cpu import Cpu, Mode
from colod.control.cpu import ceiling
from colod.control.cpu import cpi
from colod.control.cpu import feedback
from colod.control.cpu import relief
from colod.control.cpu import standing
from colod.control.cpu.ceiling import CpuCeiling
from colod.control.cpu.cpi import Cpi
from colod.control.cpu.feedback import WHOLE_MACHINE
from colod.control.cpu.feedback import Feedback
from colod.control.cpu.plan import CEILING
from colod.control.cpu.plan import CpuPlan
from colod.control.cpu.plan import plan
from colod.control.cpu.notes import Recorder
from colod.groups.refused_quotas import RefusedQuotas
from colod.control.cpu.relief import Relief
from colod.cpulist import format_cpus
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.model.layout import GroupLayout
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.standing import Controllers, Standing
from colod.model.status import FeatureStatus, State
from colod.control.probes.controller import ProbesFeature
from colod.core.readings.probes import Alarm

# Moving every BE thread to other CPUs and back is too slow for a shorter cut, so that is made by quota.
_SHORTEST_CPUSET_CUT_SECONDS = 0.5


def _used(group: GroupLayout, snapshot: CpuUse) -> float:
    return sum(snapshot.used.get(cgroup.path, 0.0) for cgroup in group.cgroups)


class CpuFeature(Feature):
    name = "cpu"

    def __init__(
        self,
        context: Context,
        probes: ProbesFeature,
        batch_cpus: Callable[[], frozenset[int] | None] = lambda: None,
    ) -> None:
        """`batch_cpus` gives the CPUs that reserved cores, SMT and NUMA leave to BE, if they hold it."""
        super().__init__(context)
        self._batch_cpus = batch_cpus
        self._probes = probes
        probes.on_alarms = self._on_alarms
        self._recorder = Recorder(context.events)
        self._refused = RefusedQuotas(context)
        self._cuts = 0
        self._wake_at: float | None = None
        self._rest()

    def _rest(self) -> None:
        self._latest: tuple[HostState, CpuUse] | None = None
        self._fixed: CpuCeiling | None = None  # kept up to date in either mode, to fall back on
        self._feedback: Feedback | None = None  # None while the threshold is fixed
        self._blind: str | None = None  # why it is, against the config's wish
        self._cpi = Cpi()
        self._relief: Relief | None = None
        self._relieved = False
        self._throttled_at = -math.inf
        self._plan = CpuPlan()
        self._threshold: float | None = None
        self._cores: float | None = None

    def switches(self, config: Config) -> Cpu:
        return config.cpu

    def controllers(self, config: Config) -> Controllers:
        return standing.controllers(config)

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        config, cpus = host.config.cpu, len(host.machine.cpus)
        self._recorder.flush_cuts(snapshot.time, ceiling.floor(config, cpus))
        self._recorder.applied = self.acts(host.config)
        if self.acts(host.config):
            self._refused.tick(host, snapshot.time)
        if paused or not config.enabled or host.layout.be is None:
            self._rest()
            self._recorder.no_fixed_ceiling()
            return ()
        self._choose_mode(host)
        self._latest = host, snapshot
        fixed = self._fixed = ceiling.step(self._fixed, config, cpus, snapshot, config.threshold_percent)
        if self._feedback and not self._relieved:
            self._step_cpi(host, snapshot)
        if relief.binds(self._plan.quotas, snapshot):
            self._throttled_at = snapshot.time
        wants = self._decide(snapshot.time)
        if self._feedback or self._relieved:
            self._recorder.no_fixed_ceiling()
        else:
            where = f" on CPUs {format_cpus(self._plan.choice.cpus)}" if self._plan.choice else ""
            self._recorder.fixed_ceiling(fixed, snapshot, cpus, config.threshold_percent, where)
        return wants

    def _choose_mode(self, host: HostState) -> None:
        config = host.config.cpu
        blind = self._probes.blind if config.mode is Mode.FEEDBACK else None
        if blind != self._blind:
            self._blind = blind
            if config.mode is Mode.FEEDBACK:
                self._recorder.mode(blind, config.threshold_percent)
        if blind or config.mode is Mode.THRESHOLD:
            self._feedback, self._cpi = None, Cpi()
        elif self._feedback is None:
            self._feedback = Feedback()
        elif self._latest and self._latest[0].config is not host.config:
            self._feedback = feedback.forget(self._feedback, {g.name for g in host.layout.service_groups()})
            self._cpi = cpi.forget(
                self._cpi, {g.name for g in host.layout.service_groups()}, set(host.config.be_groups())
            )

    def _step_cpi(self, host: HostState, snapshot: CpuUse) -> None:
        groups = host.layout.groups
        counted = {n: c for n, c in self._probes.counted.items() if n in groups and groups[n].qos.is_service}
        batch = {g.name: _used(g, snapshot) for g in host.layout.be_groups() if g.jobs} if counted else {}
        floor = ceiling.floor(host.config.cpu, len(host.machine.cpus))
        self._cpi, decisions = cpi.step(self._cpi, snapshot.time, counted, batch, floor)
        for decision in decisions:
            self._recorder.cpi(decision)

    def _on_alarms(self, alarms: Sequence[Alarm]) -> None:
        for alarm in alarms:
            if alarm.on_lock and (granted := relief.grant(self._relief, alarm, self._throttled_at)):
                self._relief = granted
                self.context.alarms.after(self, 0, self._decide_now)
                self._recorder.relief(granted)
        alarms = [alarm for alarm in alarms if not alarm.on_lock]
        if not (self._feedback and self._latest) or self._relieved:
            return
        (host, snapshot), before = self._latest, self._feedback
        groups = host.layout.groups
        used = {a.group: _used(groups[a.group], snapshot) for a in alarms if a.group in groups}
        if not any(group.jobs for group in host.layout.be_groups()):
            return  # schedstat suspects BE even when there is none
        after = self._feedback = feedback.step(before, host.config.cpu, time.monotonic(), alarms, used)
        if after.cut is not before.cut:
            self.context.alarms.after(self, 0, self._decide_now)
            if after.cut:
                self._cuts += 1
                self._recorder.cut(after.cut)
        if after.hold_offs is not before.hold_offs:
            for name, hold_off in after.hold_offs.items():
                if hold_off is not before.hold_offs.get(name):
                    self._recorder.hold_off(hold_off)

    def _decide_now(self) -> Sequence[Want]:
        wants = self._decide(now := time.monotonic())
        self.context.tape.put("cpu", now, self._cores)
        return wants

    @property
    def ceiling(self) -> float | None:
        """In cores, as last decided."""
        return self._cores

    def _decide(self, now: float) -> Sequence[Want]:
        if not (self._latest and self._fixed):
            return ()
        (host, snapshot), state = self._latest, self._feedback
        config, cpus, brief = host.config.cpu, len(host.machine.cpus), False
        self._relieved = self._relief is not None and now < self._relief.until
        if self._relieved:
            self._threshold, self._cores, self._plan = WHOLE_MACHINE, None, CpuPlan()
            return ()
        if state is None:
            self._threshold, self._cores = config.threshold_percent, self._fixed.cores
        else:
            self._threshold, self._cores = feedback.threshold(state, config, now), None
            if state.cut and self._threshold < WHOLE_MACHINE:
                self._cores = ceiling.steady_ceiling(config, cpus, self._fixed.others_used, self._threshold)
                brief = state.cut.span < _SHORTEST_CPUSET_CUT_SECONDS
            self._wake(now, feedback.next_change(state, now))
        self._plan = plan(
            self._plan,
            host,
            snapshot,
            self._cores,
            CEILING,
            self._cpi.caps,
            brief,
            self._batch_cpus(),
        )
        return self._plan.wants

    def _wake(self, now: float, seconds: float | None) -> None:
        """Has `_decide` called by then, unless an earlier call is already due."""
        if seconds is not None and not (self._wake_at and now < self._wake_at <= now + seconds + 0.001):
            self._wake_at = now + seconds
            self.context.alarms.after(self, seconds, self._decide_now)

    def status(self, host: HostState) -> FeatureStatus:
        config, cpus, blind = host.config.cpu, len(host.machine.cpus), self._blind
        cores, threshold, choice, caps = self._cores, self._threshold, self._plan.choice, self._cpi.caps
        figures: dict[str, Any] = {
            "policy": config.policy,
            "mode": config.mode,
            "idle_class": standing.idle_class(host),
            "threshold_percent": round(threshold or config.threshold_percent, 1),
            "threshold_fixed": self._feedback is None,
            "ceiling": None if cores is None else round(cores, 3),
            "cpus": format_cpus(choice.cpus) if choice else None,
            "alarm_cuts": self._cuts,
            "cpi_caps": {name: round(cap, 3) for name, cap in caps.items()},
        }
        if host.layout.be is None:
            return FeatureStatus(State.ACTIVE, "there is no BE group to hold back", figures=figures)
        reason = "BE has no ceiling" if cores is None else f"BE's ceiling is {cores:.2f} of {cpus} cores"
        if self._relieved:
            reason += " for now, because its quota seemed to stall a service on a kernel lock"
            remedy = "keep batch jobs out of that service's files and directories; see `colodctl events`"
            return FeatureStatus(State.DEGRADED, reason, remedy, figures)
        if caps:
            reason += f"; for a service's CPI, {', '.join(sorted(caps))} is capped"
        if blind:
            reason += f"; the threshold is fixed, because {blind}"
        elif self._feedback:
            reason += "; probes move the threshold"
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def close(self) -> None:
        if self._latest:
            host, _ = self._latest
            floor = ceiling.floor(host.config.cpu, len(host.machine.cpus))
            self._recorder.flush_cuts(time.monotonic(), floor, at_once=True)
