"""Answers a need: picks a job and ends it, or says why not. For the eviction thread only."""

import math
import time
from collections.abc import Hashable

from msgspec.structs import replace

from colod.apply.evict.freezer import Freezer
from colod.host.jobs import measure
from colod.apply.evict.handoff import ManagerHandoff
from colod.control.evict.choice import Candidate
from colod.control.evict.choice import choose
from colod.apply.evict.identity import in_words
from colod.control.evict.needs import Need
from colod.control.evict.needs import Trigger
from colod.apply.evict.steps import Steps
from colod.apply.evict.steps import describe
from colod.record.kills import JobWatch
from colod.apply.context import Context
from colod.host.kernel import memory
from colod.core.readings.memory import MemoryUse
from colod.model.layout import Job
from colod.model.layout import HostState
from colod.model.layout import is_within
from colod.text import size_text

# What is decided but not done is recorded again after this long.
_REPEAT_SECONDS = 60.0
# For this long after an eviction, the pages that it freed may still be missing from what is available.
_LAG_SECONDS = 5.0
_HOLDERS = {
    "services": "services",
    "tmpfs": "tmpfs and shared memory",
    "exempt": "exempt jobs",
    "jobs": "the other BE jobs",
    "system": "the kernel and processes in no group",
}


class Evictor:
    def __init__(self, context: Context) -> None:
        self.freezer = Freezer(context.cgroups, context.journal)
        self.steps = Steps(context, self.freezer)
        self.charge = ManagerHandoff(context, self.steps)
        self.watch = JobWatch(context, self.steps.identities)
        # The loop and the socket read these.
        self.count = 0
        self.current: Job | None = None
        self.ended_at = -math.inf
        self.helpless: str | None = None  # why the last need for memory could not be met
        self.sufficed = False  # the last job to go for memory held all that was needed
        self._context = context
        self._freed = 0
        self._dying: set[Job] = set()
        self._unkillable: set[Job] = set()  # those of them whose unit forbids SIGKILL
        self._said: dict[Hashable, float] = {}

    def free_memory(self, host: HostState, need: Need, sample: MemoryUse, acts: bool) -> None:
        cgroups, groups = self._context.cgroups, host.config.groups
        self._dying = set(filter(self.steps.running, self._dying))
        self._unkillable &= self._dying
        coming = sum(measure.memory_held(cgroups, job) for job in self._dying - self._unkillable)
        if need.trigger is Trigger.WATERMARK and time.monotonic() - self.ended_at < _LAG_SECONDS:
            coming += min(self._freed, memory.per_cpu_free())
        if coming >= need.amount:
            return
        blame = self.watch.blame(host, sample)
        jobs = [
            self._weigh(host, (job, *parts), need, blame)
            for job, parts in measure.wholes(host).items()
            if is_within(job.cgroup.path, need.within)
            and job not in self._dying - self._unkillable
            and any(map(self.steps.running, (job, *parts)))
        ]
        candidates = [
            c for c in jobs if not groups[c.job.group].evict_exempt and c.job not in self._unkillable
        ]
        cause = max(jobs, key=lambda each: each.blame, default=None)
        if need.trigger is Trigger.JOB_STALL and cause and cause.blame and cause not in candidates:
            candidates = []  # no service would gain, and the room would go to the job that may not be ended
        self._context.tape.put("jobs", time.monotonic(), "memory", candidates)
        need = replace(need, figures=need.figures | {"needed": int(need.amount)})
        least = None if need.least is None else need.least - coming
        if victim := self._choose(host, candidates, need.amount - coming, least):
            self.helpless, self._freed = None, int(victim.frees)
            self.sufficed = victim.frees + coming >= need.amount
            self.evict(host, victim, need, acts)
        else:
            self._spare(host, need)

    def _weigh(self, host: HostState, whole: tuple[Job, ...], need: Need, blame: dict[str, float]) -> Candidate:
        cgroups = self._context.cgroups
        held = sum(measure.memory_held(cgroups, job) for job in whole)
        stalled = need.trigger is Trigger.JOB_STALL and any(
            measure.waits_for_memory(cgroups, j) for j in whole
        )
        found = measure.candidate(cgroups, host, whole[0], held, stalled)
        return found._replace(blame=sum(blame.get(job.cgroup.path, 0.0) for job in whole))

    def _choose(
        self, host: HostState, candidates: list[Candidate], amount: float, least: float | None
    ) -> Candidate | None:
        """A job that goes last waits for the rest of its group, but counts when asking whether any should go."""
        victim = choose(candidates, amount, least)
        due = self.charge.narrow(host.config, candidates, starved=False)
        if victim is None or victim in due:
            return victim
        return max((each for each in due if each.job.group == victim.job.group), key=lambda each: each.frees)

    def evict(self, host: HostState, victim: Candidate, need: Need, acts: bool, at_once: bool = False) -> None:
        self._context.tape.put("need", time.monotonic(), need, victim.job)
        if not acts or self.steps.called_off(need):
            self.would("evict", host, victim, need)
            return
        self.current = self.watch.evicted = victim.job
        if not (at_once or self._falls_to_us(host, victim, need)):
            return
        self.count += 1
        try:
            if not self.steps.evict(victim, need, host.config, at_once):
                self._unkillable.add(victim.job)
        finally:
            doomed = set() if self.steps.called_off(need) else {victim.job}
            self._dying = set(filter(self.steps.running, self._dying | doomed))
            self.current, self.ended_at = None, time.monotonic()
            self._context.tape.put("evicted", self.ended_at, self.sufficed)

    def _falls_to_us(self, host: HostState, victim: Candidate, need: Need) -> bool:
        """Gives the group's manager, if it has one, the chance to end this job or another in its place."""
        outcome: Job | bool = False
        try:
            outcome = self.charge.offer(host, victim, need)
        finally:
            if outcome is not True:
                self.count += isinstance(outcome, Job)
                self.sufficed &= outcome == victim.job
                # A starved job that stays changes nothing that was measured of memory.
                if outcome or need.trigger is not Trigger.CPU_STARVATION:
                    self.ended_at = time.monotonic()
                if isinstance(outcome, Job):
                    self._context.tape.put("evicted", self.ended_at, self.sufficed)
                self.current = None
        return outcome is True

    def would(self, verb: str, host: HostState, victim: Candidate, need: Need) -> None:
        job = victim.job
        if self._is_news((verb, job, need.trigger)):
            identity = self.steps.identify(job)
            self._context.events.record(
                "evict.would",
                f"would {verb} {in_words(job, identity)}: {need.reason}",
                applied=False,
                memory=measure.memory_held(self._context.cgroups, job),
                **describe(victim, identity, need, host.config),
            )

    def _spare(self, host: HostState, need: Need) -> None:
        holders = measure.memory_holders(self._context.cgroups, host)
        cause = max(holders, key=lambda holder: holders[holder])
        if need.trigger in (Trigger.JOB_STALL, Trigger.OVERRUN) and holders["exempt"] >= need.amount:
            cause = "exempt"  # it is BE that is too large, whoever holds more
        self.helpless = (
            f"{need.reason}; no job's end can help, because {_HOLDERS[cause]} hold {size_text(holders[cause])} "
            f"and the jobs that may go hold {size_text(holders['jobs'])}"
        )
        if self._is_news((cause, need.trigger)):
            self._context.events.record(
                "evict.spared",
                self.helpless,
                level="warning",
                trigger=need.trigger,
                cause=cause,
                held=holders,
                **need.figures,
            )

    def _is_news(self, key: Hashable) -> bool:
        now = time.monotonic()
        self._said = {said: at for said, at in self._said.items() if now - at < _REPEAT_SECONDS}
        return self._said.setdefault(key, now) == now
