"""Connects the memory controllers to the daemon."""

import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from colod.apply.settings import reclaim
from colod.config import Config
from colod.config.memory import Memory, Strategy
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.host.kernel import memory
from colod.control.memory import protection
from colod.control.memory import standing
from colod.control.memory.plan import MemoryPlan
from colod.control.memory.plan import cold_cache
from colod.control.memory.plan import plan
from colod.control.memory.notes import Recorder
from colod.core.readings.memory import MemoryUse
from colod.host.memory.use import MemorySensor
from colod.model.layout import HostState
from colod.model.settings import MEMORY_HIGH, MEMORY_MAX, Want
from colod.core.readings.cpu import CpuUse
from colod.model.standing import Controllers, Standing
from colod.model.status import FeatureStatus, State
from colod.control.probes.controller import ProbesFeature
from colod.text import size_text
from colod.worker import Worker

_RECLAIM_SECONDS = 1.0
_V1_GAPS = (
    "on cgroup v1, services have no memory.low or memory.min, and BE's ceiling is a hard limit "
    "that takes only its cache"
)


class Outlook(NamedTuple):
    """The newest sample, and what was decided from it."""

    sample: MemoryUse
    plan: MemoryPlan
    oom_kills: int | None  # on the node, so far


class MemoryFeature(Feature):
    name = "memory"

    def __init__(self, context: Context, probes: ProbesFeature) -> None:
        super().__init__(context)
        self.outlook: Outlook | None = None  # None while there is no BE job
        self._new_sensor = partial(MemorySensor, context.cgroups, probes.reading)
        self._sensor = self._new_sensor()
        self._recorder = Recorder(context.events)
        self._reclaimer = Worker("reclaim")
        self._reclaim_due = 0.0
        self._trigger: int | None = None
        self._host: HostState | None = None
        self._wants: list[Want] = []
        self._busy = False
        self._paused = False

    def switches(self, config: Config) -> Memory:
        return config.memory

    def controllers(self, config: Config) -> Controllers:
        return Controllers(frozenset({"memory"}), frozenset({"memory"}))

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        if host is not self._host:
            self._follow(host)
        self._paused = paused
        return self._look(urgent=False) if self._busy else ()

    def _follow(self, host: HostState) -> None:
        before, self._host = self._host, host
        jobs = any(group.jobs for group in host.layout.be_groups())
        busy = jobs and host.config.memory.enabled and "memory" in host.machine.controllers
        if not busy or (before and before.config.memory.strategy is not host.config.memory.strategy):
            self.outlook, self._sensor, self._recorder = (
                None,
                self._new_sensor(),
                Recorder(self.context.events),
            )
        if busy and not self._busy:
            memory.stay_resident()
            self._trigger = memory.open_stall_trigger()
            if self._trigger is not None:
                self.context.alarms.watch(self, self._trigger, partial(self._look, urgent=True), urgent=True)
        elif not busy:
            self.close()
        self._busy = busy

    def _look(self, urgent: bool) -> Sequence[Want]:
        host, last = self._host, self.outlook
        assert host
        config, applied = host.config.memory, self.acts(host.config) and not self._paused
        urgent |= last is not None and _needs_watching(host.config, last)
        if sample := self._sensor.sample(host, time.monotonic(), urgent):
            before = last.plan if last else MemoryPlan()
            planned = MemoryPlan() if self._paused else plan(before, config, sample, standing.on_v1(host), applied)
            self.outlook = Outlook(sample, planned, self._sensor.oom_kills)
            self.context.tape.put("memory", sample.time, sample, planned, standing.on_v1(host), applied)
            self._wants = [*_ceilings(host, planned), *protection.moving_wants(host, planned.lows)]
            if not self._paused:
                self._recorder.note(config, sample, planned, self._sensor.oom_kills, applied)
            if applied and not standing.on_v1(host):
                self._reclaim(config, sample, planned)
        return self._wants

    def _reclaim(self, config: Memory, sample: MemoryUse, planned: MemoryPlan) -> None:
        if sample.time >= self._reclaim_due and (amounts := cold_cache(planned, config, sample)):
            self._reclaim_due = sample.time + _RECLAIM_SECONDS
            for path, amount in amounts.items():
                self._reclaimer.submit(
                    partial(reclaim.reclaim_cache, self.context.cgroups, path, amount), path
                )

    def status(self, host: HostState) -> FeatureStatus:
        config, outlook = host.config.memory, self.outlook
        ceiling = outlook.plan.ceiling if outlook else None
        limit = ceiling.limit if ceiling else None
        info, gaps = memory.meminfo(), self._gaps(host)
        figures: dict[str, Any] = {
            "strategy": config.strategy,
            "usable": info.usable,
            "available": info.available,
            "backstop": int(standing.backstop(host)) if host.layout.be else None,
            "ceiling": None if limit is None else int(limit),
            "level": ceiling.level.name.lower() if ceiling and config.strategy is Strategy.DYNLEVEL else None,
            "be_used": outlook.sample.be_used if outlook and outlook.sample.be else None,
            "protected_cache": outlook.sample.protected_cache if outlook else None,
            "stalled_for": round(outlook.plan.strain.stalled_for(outlook.sample.time), 1)
            if outlook
            else None,
            "gaps": gaps,
        }
        if host.layout.be is None:
            reason = "there is no BE group to hold back"
        elif limit is None:
            reason = f"BE is held only by its backstop of {size_text(standing.backstop(host))}"
        else:
            reason = f"BE's ceiling is {size_text(limit)} of {size_text(info.usable)}"
        if standing.on_v1(host) and host.layout.be and self.acts(host.config):
            remedy = "boot with systemd.unified_cgroup_hierarchy=1"
            return FeatureStatus(State.DEGRADED, f"{reason}; {_V1_GAPS}", remedy, figures)
        if outlook and len(outlook.sample.be) > 1 and self.acts(host.config):
            reason += (
                "; each unit or container in place has the whole backstop to itself, so none holds all of BE"
            )
            return FeatureStatus(
                State.DEGRADED, reason, "start them in their group's cgroup, as its notes say", figures
            )
        return FeatureStatus(State.ACTIVE, "; ".join([reason, *gaps]), figures=figures)

    def _gaps(self, host: HostState) -> list[str]:
        """What this kernel cannot do."""
        tree, top, gaps = self.context.cgroups.tree("memory"), host.layout.be, []
        if tree and tree.v1:
            gaps += [_V1_GAPS]
        if tree and top and tree.has(top.path, "memory.stat") and not tree.has(top.path, reclaim.FILE):
            gaps.append("without memory.reclaim, cold cache is not reclaimed ahead of need")
        if memory.stalled_seconds() is None:
            gaps.append("without PSI, harm to services shows only in refaults and allocation latency")
        return gaps

    def close(self) -> None:
        if self._trigger is not None:
            self.context.alarms.unwatch(self._trigger)
            os.close(self._trigger)
            self._trigger = None


def _needs_watching(config: Config, outlook: Outlook) -> bool:
    sample = outlook.sample
    near_eviction = sample.available < sample.share(100 - config.evict.low_percent)
    return near_eviction or sample.harm is not None or outlook.plan.strain.stalled_since is not None


def _ceilings(host: HostState, planned: MemoryPlan) -> list[Want]:
    return [
        Want(top, setting, values[top.path], "the memory ceiling")
        for setting, values in ((MEMORY_HIGH, planned.highs), (MEMORY_MAX, planned.limits))
        for top in (host.layout.be_tops() if values else ())
        if top.path in values
    ]
