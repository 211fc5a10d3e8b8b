"""Connects eviction to the daemon. The loop only notices a need; one thread does the rest, a job at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from colod.api.messages import Route
from colod.config import Config
from colod.config.evict import Evict, OnStarvation
from colod.errors import ColodError
from colod.host.jobs import measure
from colod.control.evict import needs
from colod.daemon.routes import evictions
from colod.control.evict.cpu import CpuWatch
from colod.control.evict.cpu import action_for
from colod.apply.evict.backend import Evictor
from colod.control.evict.needs import Need
from colod.control.evict.needs import Trigger
from colod.control.evict.needs import Watch
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.control.memory.controller import MemoryFeature
from colod.control.memory.controller import Outlook
from colod.model.layout import Job
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.standing import Controllers
from colod.model.status import FeatureStatus, State
from colod.worker import Worker

# Measuring every job is dear, so a need that ended no job is looked at again only after this long.
_RETRY_SECONDS = 1.0
# BE's demand for CPU is measured this often in a starvation window, within these bounds in seconds.
_LOOKS_IN_WINDOW, _LOOK_LEAST, _LOOK_MOST = 10, 0.5, 5.0
_CLOSE_SECONDS = 5.0
# By then the keeper has measured anew what waits for a limit.
_REMEASURED_SECONDS = 5.0


class EvictFeature(Feature):
    name = "evict"

    def __init__(self, context: Context, memory: MemoryFeature) -> None:
        super().__init__(context)
        self._memory = memory
        self._evictor = Evictor(context)
        self.charge = self._evictor.charge
        self._cpu = CpuWatch(context, self._evictor)
        self._worker = Worker("evict")
        self._host: HostState | None = None
        self._watch = Watch()
        self._need: Need | None = None
        self._asked_at = 0.0
        self._watches_cpu = False
        self._snapshots: list[CpuUse] = []
        self._evictor.freezer.thaw_all()  # what a crashed daemon left

    def switches(self, config: Config) -> Evict:
        return config.evict

    def controllers(self, config: Config) -> Controllers:
        freezes = any(action_for(config, name) is OnStarvation.FREEZE for name in config.be_groups())
        on_v1_alone = self.context.cgroups.unified is None
        return Controllers(be=frozenset({"freezer"} if freezes and on_v1_alone and config.evict.acts else ()))

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        config = host.config
        if host is not self._host:
            self._host = host
            groups = (group.name for group in host.layout.be_groups() if group.jobs)
            self._watches_cpu = any(action_for(config, name) is not OnStarvation.WAIT for name in groups)
        if config.evict.enabled or config.memory.enabled:
            seen = self._memory.outlook
            self._evictor.watch.tick(
                host, seen.sample if seen else None, seen and seen.oom_kills, snapshot.time
            )
        resting = paused or not config.evict.enabled
        self._evictor.steps.held_back = resting or not self.acts(config)
        if resting or self._memory.outlook is None:
            self._watch, self._need = Watch(), None
        else:
            self._watch_memory(host, self._memory.outlook)
        self._evictor.steps.memory_short = self._need is not None
        self.charge.note_memory(self._need is not None, snapshot.time)
        if resting or not self._watches_cpu or (self._cpu.frozen and not self.acts(config)):
            self._rest_cpu(
                "colod is paused" if paused else "it has ended, or the config no longer freezes it"
            )
        else:
            self._watch_cpu(host, snapshot)
        return ()

    def _watch_memory(self, host: HostState, outlook: Outlook) -> None:
        config, sample, ended_at = host.config, outlook.sample, self._evictor.ended_at
        acts = self.acts(config) and config.memory.acts
        if self._evictor.sufficed and ended_at > self._asked_at:
            # Another job goes only if the high mark is passed anew.
            self._watch = msgspec.structs.replace(self._watch, over=False)
        self._watch = needs.watch(self._watch, config, sample)
        need = needs.memory_need(self._watch, config, sample, outlook.plan.strain, ended_at)
        if need is None and sample.time - ended_at > _REMEASURED_SECONDS:
            need = needs.limit_need(self.context.deferred[:])
        self._need = need
        if need is None:
            return
        self.context.tape.put("need", sample.time, need, None)
        due = ended_at > self._asked_at or sample.time - self._asked_at >= _RETRY_SECONDS
        if due and self._evictor.current is None and sample.time > ended_at:
            self._asked_at = sample.time
            self._submit(partial(self._evictor.free_memory, host, need, sample, acts), "memory", sample.time)

    def _submit(self, work: Callable[[], None], key: str, measured_at: float) -> None:
        """The work is dropped if another eviction gets in first, since that changes what was measured."""
        self._worker.submit(lambda: work() if self._evictor.ended_at < measured_at else None, key)

    def _watch_cpu(self, host: HostState, snapshot: CpuUse) -> None:
        self._snapshots.append(snapshot)
        period = min(max(host.config.evict.starvation_window / _LOOKS_IN_WINDOW, _LOOK_LEAST), _LOOK_MOST)
        if sum(each.interval for each in self._snapshots) >= period:
            snapshots, self._snapshots = self._snapshots, []
            self._submit(
                partial(self._cpu.look, host, snapshots, self.acts(host.config)), "cpu", snapshot.time
            )

    def _rest_cpu(self, why: str) -> None:
        self._snapshots = []
        if self._cpu.demand or self._cpu.frozen:
            self._worker.submit(partial(self._cpu.rest, why), "cpu")

    def routes(self) -> list[Route]:
        return evictions.routes(self.context, self._by_hand)

    def _by_hand(self, job: Job, reason: str, at_once: bool) -> bool:
        host = self.context.host()
        if not host.config.evict.enabled:
            raise ColodError("eviction is disabled in the config", "set enabled = true in [evict]")
        acts = self.acts(host.config)

        def evict() -> None:
            victim = measure.candidate(self.context.cgroups, host, job, 0.0)
            self._evictor.evict(host, victim, Need(Trigger.MANUAL, reason), acts, at_once)

        self._worker.submit(evict, job)
        return acts

    def status(self, host: HostState) -> FeatureStatus:
        config, evictor, demand = host.config, self._evictor, self._cpu.demand
        current, need = evictor.current, self._need
        figures: dict[str, Any] = {
            "evictions": evictor.count,
            "evicting": current.name if current else None,
            "frozen": [job.name for job in self._cpu.frozen],
            "cpu_wanted": round(demand.wanted, 2) if demand else None,
            "cpu_limit": round(demand.limit, 3) if demand else None,
        }
        if current:
            return FeatureStatus(State.ACTIVE, f"evicting {current.name}", figures=figures)
        if need and evictor.helpless:
            remedy = "free that memory, or give the host more"
            return FeatureStatus(State.DEGRADED, evictor.helpless, remedy, figures)
        if self._cpu.problem:
            remedy = "on cgroup v1, run the unit in its group's slice"
            return FeatureStatus(State.DEGRADED, self._cpu.problem, remedy, figures)
        return FeatureStatus(State.ACTIVE, _triggers(config), figures=figures)

    def close(self) -> None:
        self._evictor.steps.stopping.set()
        self._worker.submit(partial(self._cpu.rest, "colod is stopping"), "cpu")
        self._worker.wait(_CLOSE_SECONDS)


def _triggers(config: Config) -> str:
    causes = []
    if config.memory.acts:
        causes.append(f"from {config.evict.high_percent:g}% of memory in use, on lasting memory stalls")
    if any(action_for(config, name) is not OnStarvation.WAIT for name in config.be_groups()):
        causes.append("on CPU starvation")
    return f"jobs go {', '.join(causes)} and by hand" if causes else "jobs go only by hand"
