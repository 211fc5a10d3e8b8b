"""Follows BE's hunger for CPU, and evicts, freezes and thaws for it. For the eviction thread only."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from colod.config import Config
from colod.config.evict import OnStarvation
from colod.control.cpu.plan import CEILING
from colod.errors import ColodError
from colod.host.jobs import measure
from colod.control.evict import starvation
from colod.control.evict.choice import Candidate
from colod.control.evict.choice import choose
from colod.apply.evict.backend import Evictor
from colod.apply.evict.identity import in_words
from colod.control.evict.needs import Need
from colod.control.evict.starvation import RECHECK_SECONDS
from colod.control.evict.starvation import Demand
from colod.apply.evict.steps import describe
from colod.apply.context import Context
from colod.model.layout import Job
from colod.model.layout import HostState
from colod.model.settings import CPU_MAX
from colod.core.readings.cpu import CpuUse

# Runnable threads are counted at single moments, so one look that finds BE fed does not end a starvation.
FED_LOOKS = 2


class _Frozen(NamedTuple):
    victim: Candidate
    since: float
    pending: frozenset[tuple[int, int]]  # the signals that a container had blocked already


def action_for(config: Config, group: str) -> OnStarvation:
    """An exempt group is frozen only if it asks for that itself, and is never evicted."""
    own = config.groups[group].on_starvation
    if config.groups[group].evict_exempt:
        return OnStarvation.FREEZE if own is OnStarvation.FREEZE else OnStarvation.WAIT
    return own or config.evict.on_starvation


class CpuWatch:
    def __init__(self, context: Context, evictor: Evictor) -> None:
        # The loop and the socket read these; `frozen` is replaced whole.
        self.frozen: dict[Job, _Frozen] = {}
        self.demand: Demand | None = None
        self.problem: str | None = None
        self._context = context
        self._evictor = evictor
        self._starved_since: float | None = None
        self._roomy_since: float | None = None
        self._acted_at = -math.inf
        self._fed_looks = 0

    def look(self, host: HostState, snapshots: Sequence[CpuUse], acts: bool) -> None:
        config, wants = host.config.evict, self._wants(host)
        demand = self.demand = self._demand(host, snapshots, sum(wants.values()))
        self._context.tape.put("demand", demand.time, demand)
        self._thaw_due(host, demand)
        if not starvation.starved(config, demand):
            self._fed_looks += 1
            if self._fed_looks >= FED_LOOKS:
                self._starved_since = self.problem = None
            return
        self._fed_looks = 0
        since = self._starved_since = self._starved_since or demand.time
        rested = demand.time - self._acted_at >= min(config.starvation_window, RECHECK_SECONDS)
        if rested and demand.time - since >= config.starvation_window:
            self._relieve(host, wants, starvation.need(config, demand, demand.time - since), acts)
            self._acted_at = time.monotonic()

    def _wants(self, host: HostState) -> dict[Job, float]:
        """No job wants more than the whole host, and no group more than its own limit."""
        cpus = len(host.machine.cpus)
        wants: dict[Job, float] = {}
        for group in host.layout.be_groups():
            jobs = (job for job in group.jobs if job not in self.frozen)
            own = {job: min(cpus, measure.runnable_threads(self._context.cgroups, job)) for job in jobs}
            limit, total = host.config.groups[group.name].cpu_limit, sum(own.values())
            scale = min(1.0, limit.of(cpus) / total) if limit and total else 1.0
            wants |= {job: want * scale for job, want in own.items()}
        return wants

    def _demand(self, host: HostState, snapshots: Sequence[CpuUse], wanted: float) -> Demand:
        cpus, top, seconds = len(host.machine.cpus), host.layout.be, sum(s.interval for s in snapshots)
        used = sum(s.be_used * s.interval for s in snapshots) / seconds
        limit = max(used, cpus - sum(s.others_used * s.interval for s in snapshots) / seconds)
        if top:
            # The top's limit is the ceiling less the quotas of units in place.
            inside = sum(s.used.get(top.path, 0.0) * s.interval for s in snapshots) / seconds
            limit = min(limit, measure.cpu_limit(self._context.cgroups, top.path) + max(0.0, used - inside))
            wants = (want for _, want in self._context.actuator.values.wanted() if want.reason == CEILING)
            quotas = {want.cgroup.path: want.value.cores for want in wants if want.setting is CPU_MAX}
            if quotas and top.path not in quotas:  # as on v1 with containers
                limit = min(limit, sum(quotas.values()))
        return Demand(time.monotonic(), cpus, limit, used, wanted)

    def _relieve(self, host: HostState, wants: dict[Job, float], need: Need, acts: bool) -> None:
        candidates, self.problem = [], None
        for job, want in wants.items():
            action = action_for(host.config, job.group)
            if (
                action is OnStarvation.FREEZE
                and want
                and acts
                and not self._evictor.freezer.can_freeze(job.cgroup)
            ):
                self.problem = (
                    f"{job.name} cannot be frozen: it has no freezer of its own, or is frozen already"
                )
            elif action is not OnStarvation.WAIT:
                candidates.append(measure.candidate(self._context.cgroups, host, job, want))
        candidates = self._evictor.charge.narrow(host.config, candidates, starved=True)
        # A starved job is better off elsewhere even if the rest of BE stays starved.
        victim = choose(candidates, min(need.amount, sum(candidate.frees for candidate in candidates)))
        self._context.tape.put("jobs", time.monotonic(), "cpu", candidates)
        self._context.tape.put("need", time.monotonic(), need, victim.job if victim else None)
        if victim is None:
            return
        if action_for(host.config, victim.job.group) is OnStarvation.EVICT:
            self._evictor.evict(host, victim, need, acts)
        elif acts:
            self._freeze(host, victim, need)
        else:
            self._evictor.would("freeze", host, victim, need)

    def _freeze(self, host: HostState, victim: Candidate, need: Need) -> None:
        job = victim.job
        pending = measure.pending_signals(self._context.cgroups, job) if job.container else frozenset()
        try:
            self._evictor.freezer.freeze(job.cgroup)
        except ColodError as error:
            self.problem = str(error)
            return
        self.frozen = self.frozen | {job: _Frozen(victim, time.monotonic(), pending)}
        identity = self._evictor.steps.identify(job)
        message = f"froze {in_words(job, identity)}: {need.reason}"
        self._context.events.record(
            "evict.freeze", message, applied=True, **describe(victim, identity, need, host.config)
        )

    def _thaw_due(self, host: HostState, demand: Demand) -> None:
        config, jobs = host.config.evict, set(measure.be_jobs(host))
        for job, frozen in self.frozen.items():
            if job not in jobs or action_for(host.config, job.group) is not OnStarvation.FREEZE:
                self._thaw(job, "it has ended, or its group no longer freezes")
            elif job.container and measure.pending_signals(self._context.cgroups, job) - frozen.pending:
                self._thaw(job, "it was sent a signal, as by its engine's stop")
                self._starved_since = None
            elif demand.time - frozen.since >= config.max_freeze:
                self._thaw(job, f"it was frozen for {config.max_freeze:g} s, which is the limit")
                self._starved_since = None
        first = max(
            self.frozen.values(), key=lambda frozen: (frozen.victim.order, -frozen.since), default=None
        )
        if first is None or not starvation.has_room(config, demand, first.victim.frees):
            self._roomy_since = None
        elif self._roomy_since is None:
            self._roomy_since = demand.time
        elif demand.time - self._roomy_since >= min(config.starvation_window, RECHECK_SECONDS):
            self._thaw(first.victim.job, f"BE may use {demand.limit:.2f} cores again")

    def rest(self, why: str) -> None:
        """Thaws every job, and forgets how long BE has starved."""
        for job in self.frozen:
            self._thaw(job, why)
        self.demand = self.problem = self._starved_since = None

    def _thaw(self, job: Job, why: str) -> None:
        self._evictor.freezer.thaw(job.cgroup)
        self.frozen = {other: frozen for other, frozen in self.frozen.items() if other != job}
        message = f"thawed {job.name} of group {job.group}: {why}"
        self._context.events.record("evict.thaw", message, job=job.name, group=job.group)
