"""Connects the CPU controllers to the daemon and the probes."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from colod.config import Config
from colod.config.cpu import Cpu, Mode
from colod.cpu import ceiling, cpi, feedback, relief, standing
from colod.cpu.ceiling import Ceiling
from colod.cpu.cpi import Cpi
from colod.cpu.feedback import WHOLE_MACHINE, Feedback
from colod.cpu.plan import CEILING, Plan, plan
from colod.cpu.record import Recorder
from colod.cpu.refused import RefusedQuotas
from colod.cpu.relief import Relief
from colod.cpulist import format_cpus
from colod.feature import Context, Feature
from colod.model.layout import GroupLayout, World
from colod.model.settings import Want
from colod.model.snapshot import Snapshot
from colod.model.standing import Controllers, Standing
from colod.model.status import FeatureStatus, State
from colod.probes.feature import ProbesFeature
from colod.probes.readings import Alarm

# Moving every BE thread to other CPUs and back is too slow for a shorter cut, so that is made by quota.
_SHORTEST_CPUSET_CUT_SECONDS = 0.5


def _used(group: GroupLayout, snapshot: Snapshot) -> float:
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
        self._latest: tuple[World, Snapshot] | None = None
        self._fixed: Ceiling | None = None  # kept up to date in either mode, to fall back on
        self._feedback: Feedback | None = None  # None while the threshold is fixed
        self._blind: str | None = None  # why it is, against the config's wish
        self._cpi = Cpi()
        self._relief: Relief | None = None
        self._relieved = False
        self._throttled_at = -math.inf
        self._plan = Plan()
        self._threshold: float | None = None
        self._cores: float | None = None

    def switches(self, config: Config) -> Cpu:
        return config.cpu

    def controllers(self, config: Config) -> Controllers:
        return standing.controllers(config)

    def standing(self, world: World) -> Standing:
        return standing.standing(world)

    def tick(self, world: World, snapshot: Snapshot, paused: bool) -> Sequence[Want]:
        config, cpus = world.config.cpu, len(world.host.cpus)
        self._recorder.flush_cuts(snapshot.time, ceiling.floor(config, cpus))
        self._recorder.applied = self.acts(world.config)
        if self.acts(world.config):
            self._refused.tick(world, snapshot.time)
        if paused or not config.enabled or world.layout.be is None:
            self._rest()
            self._recorder.no_fixed_ceiling()
            return ()
        self._choose_mode(world)
        self._latest = world, snapshot
        fixed = self._fixed = ceiling.step(self._fixed, config, cpus, snapshot, config.threshold_percent)
        if self._feedback and not self._relieved:
            self._step_cpi(world, snapshot)
        if relief.binds(self._plan.quotas, snapshot):
            self._throttled_at = snapshot.time
        wants = self._decide(snapshot.time)
        if self._feedback or self._relieved:
            self._recorder.no_fixed_ceiling()
        else:
            where = f" on CPUs {format_cpus(self._plan.choice.cpus)}" if self._plan.choice else ""
            self._recorder.fixed_ceiling(fixed, snapshot, cpus, config.threshold_percent, where)
        return wants

    def _choose_mode(self, world: World) -> None:
        config = world.config.cpu
        blind = self._probes.blind if config.mode is Mode.FEEDBACK else None
        if blind != self._blind:
            self._blind = blind
            if config.mode is Mode.FEEDBACK:
                self._recorder.mode(blind, config.threshold_percent)
        if blind or config.mode is Mode.THRESHOLD:
            self._feedback, self._cpi = None, Cpi()
        elif self._feedback is None:
            self._feedback = Feedback()
        elif self._latest and self._latest[0].config is not world.config:
            self._feedback = feedback.forget(self._feedback, {g.name for g in world.layout.service_groups()})
            self._cpi = cpi.forget(
                self._cpi, {g.name for g in world.layout.service_groups()}, set(world.config.be_groups())
            )

    def _step_cpi(self, world: World, snapshot: Snapshot) -> None:
        groups = world.layout.groups
        counted = {n: c for n, c in self._probes.counted.items() if n in groups and groups[n].qos.is_service}
        batch = {g.name: _used(g, snapshot) for g in world.layout.be_groups() if g.jobs} if counted else {}
        floor = ceiling.floor(world.config.cpu, len(world.host.cpus))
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
        (world, snapshot), before = self._latest, self._feedback
        groups = world.layout.groups
        used = {a.group: _used(groups[a.group], snapshot) for a in alarms if a.group in groups}
        if not any(group.jobs for group in world.layout.be_groups()):
            return  # schedstat suspects BE even when there is none
        after = self._feedback = feedback.step(before, world.config.cpu, time.monotonic(), alarms, used)
        if after.cut is not before.cut:
            self.context.alarms.after(self, 0, self._decide_now)
            if after.cut:
                self._cuts += 1
                self._recorder.cut(after.cut)
        if after.excuses is not before.excuses:
            for name, excuse in after.excuses.items():
                if excuse is not before.excuses.get(name):
                    self._recorder.excuse(excuse)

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
        (world, snapshot), state = self._latest, self._feedback
        config, cpus, brief = world.config.cpu, len(world.host.cpus), False
        self._relieved = self._relief is not None and now < self._relief.until
        if self._relieved:
            self._threshold, self._cores, self._plan = WHOLE_MACHINE, None, Plan()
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
            world,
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

    def status(self, world: World) -> FeatureStatus:
        config, cpus, blind = world.config.cpu, len(world.host.cpus), self._blind
        cores, threshold, choice, caps = self._cores, self._threshold, self._plan.choice, self._cpi.caps
        figures: dict[str, Any] = {
            "policy": config.policy,
            "mode": config.mode,
            "idle_class": standing.idle_class(world),
            "threshold_percent": round(threshold or config.threshold_percent, 1),
            "threshold_fixed": self._feedback is None,
            "ceiling": None if cores is None else round(cores, 3),
            "cpus": format_cpus(choice.cpus) if choice else None,
            "alarm_cuts": self._cuts,
            "cpi_caps": {name: round(cap, 3) for name, cap in caps.items()},
        }
        if world.layout.be is None:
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
            world, _ = self._latest
            floor = ceiling.floor(world.config.cpu, len(world.host.cpus))
            self._recorder.flush_cuts(time.monotonic(), floor, at_once=True)
