"""Holds the jobs that fill a filesystem, evicts them if no room is made, and asks for groups' quotas."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from colod.config import Config
from colod.config.keys import FeatureTable
from colod.control.evict.actions import End
from colod.control.evict.choice import Candidate, order_of
from colod.control.evict.needs import Need, Trigger
from colod.control.space import law
from colod.control.space.actions import FolderQuota, SpaceHold
from colod.core.controller import Controller, Decision, Inputs, Note, act_note
from colod.core.laws import remembered
from colod.core.promotions import Cause
from colod.core.readings.jobs import Evictions
from colod.core.readings.space import Filling, Supply
from colod.core.snapshot import AT_REST, Needs, Snapshot, Source
from colod.model.layout import HostState, Job, wholes
from colod.model.standing import CgroupControllers
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.text import printable, size_text

_FAST_SECONDS = 0.1
_SOON_SECONDS = 10.0  # it is read that fast while the room would be gone, or the reserve reached, this soon
_ASK_AGAIN_SECONDS = 5.0
_RESTART_SECONDS = 60.0  # holds outlast the last service by this long


class SpaceState(NamedTuple):
    watches: dict[Supply, law.Watch] = {}
    urgent: bool = False
    asked_at: float = -math.inf  # for an eviction
    served_at: float = -math.inf  # when a service last ran beside a filesystem that is short

    @property
    def held(self) -> dict[Job, tuple[Supply, law.Held]]:
        return {
            job: (supply, hold) for supply, watch in self.watches.items() for job, hold in watch.held.items()
        }


@remembered
def _running(host: HostState) -> tuple[bool, bool]:
    return host.layout.has_services, host.layout.has_be_jobs


def _guards(state: SpaceState, host: HostState, now: float) -> bool:
    services, jobs = _running(host)
    return jobs and (services or now < state.served_at + _RESTART_SECONDS)


@remembered
def _quotas(config: Config) -> list[FolderQuota]:
    return [FolderQuota(q.folder, q.size) for group in config.groups.values() for q in group.disk_quotas]


def why_held(supply: Supply) -> str:
    return (
        f"it is using up the {'space' if supply.unit == 'bytes' else 'inodes'} of {printable(supply.point)}"
    )


class SpaceController(Controller[SpaceState]):
    name = "space"

    def switches(self, config: Config) -> FeatureTable:
        return _switches(config)

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        freezes = host.machine.cgroups == "v1" and "freezer" in host.machine.controllers
        return CgroupControllers(be=frozenset({"freezer"} if freezes and _switches(host.config).acts else ()))

    def start(self) -> SpaceState:
        return SpaceState()

    def needs(self, state: SpaceState, host: HostState, snapshot: Snapshot) -> Needs:
        needs = (
            {Source.SPACE: _FAST_SECONDS if state.urgent else AT_REST}
            if _guards(state, host, snapshot.time)
            else {}
        )
        return needs | {Source.SPACE_HOLDING: AT_REST} if state.held else needs

    def lasting(self, host: HostState, snapshot: Snapshot) -> list[FolderQuota]:
        return _quotas(host.config)

    def step(self, state: SpaceState, inputs: Inputs) -> Decision[SpaceState]:
        host, space, now = inputs.host, inputs.snapshot.space, inputs.snapshot.time
        if not (_guards(state, host, now) and space and space.short):
            return Decision(SpaceState(), notes=list(_releases(state, SpaceState(), host)))
        jobs, watches, urgent = wholes(host), {}, False
        for supply, filling in space.short.items():
            kept = law.reserve(host.config.space, supply.unit, filling.size)
            watch = state.watches.get(supply) or law.Watch(space.time - AT_REST)
            if watch.at < space.time:
                watch = law.step(watch, filling, kept, space.time)
            watches[supply] = watch._replace(
                takers={job: each for job, each in watch.takers.items() if job in jobs},
                held={job: each for job, each in watch.held.items() if job in jobs},
            )
            urgent |= watch.rate * _SOON_SECONDS > max(filling.free - kept, filling.free / 2)
        after = SpaceState(watches, urgent, state.asked_at, now if _running(host)[0] else state.served_at)
        evictions = inputs.snapshot.evictions or Evictions()
        runs = {evictions.current, *evictions.dying}
        runs |= {job for job, each in inputs.promotions.items() if each.cause is Cause.LOCK}
        holds = [
            SpaceHold(job, tuple(each.cgroup for each in (job, *jobs[job])))
            for job in after.held
            if job not in runs or job in evictions.unkillable
        ]
        end, wake = _eviction(after, inputs, space.short, runs)
        notes = [*_holds(state, after, space.short), *_releases(state, after, host)]
        return Decision(
            after._replace(asked_at=now) if end else after, holds, [end] * bool(end), notes, wake=wake
        )

    def status(self, state: SpaceState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        held = state.held
        figures: dict[str, Any] = {"held": [job.name for job in held], "quotas": len(_quotas(host.config))}
        if not held:
            return FeatureStatus(
                State.ACTIVE, "no job is about to fill a service's filesystem", figures=figures
            )
        job, (supply, hold) = min(held.items(), key=lambda item: item[1][1].since)
        reason = f"{job.name} is held, because {why_held(supply)}"
        if snapshot.time > hold.since + host.config.space.max_hold and not _may_end(host.config, job):
            return degraded([Problem(reason, "make room there, or end the job; colod may not")], figures)
        return FeatureStatus(State.ACTIVE, reason, figures=figures)


@remembered
def _switches(config: Config) -> FeatureTable:
    return FeatureTable(
        config.space.enabled, config.space.observe or config.io.observe or config.only_observes
    )


def _may_end(config: Config, job: Job) -> bool:
    return config.evict.acts and not config.groups[job.group].evict_exempt


def _shortage(supply: Supply, filling: Filling) -> str:
    left = f"{size_text(filling.free)} is" if supply.unit == "bytes" else f"{filling.free} are"
    return f"{why_held(supply)}, which {filling.writer} writes to; {left} left"


def _eviction(
    state: SpaceState, inputs: Inputs, short: dict[Supply, Filling], runs: set[Job | None]
) -> tuple[End | None, float]:
    """A job that cannot be frozen has no time to wait. Also returns when to look again."""
    config, snapshot, now, held = inputs.host.config, inputs.snapshot, inputs.snapshot.time, state.held
    loose = snapshot.space_holding.loose if snapshot.space_holding else frozenset()
    due = {
        job: hold.since + config.space.max_hold
        for job, (_, hold) in held.items()
        if job not in runs and not config.groups[job.group].evict_exempt
    }
    for job in loose & due.keys():
        supply, hold = held[job]
        due[job] = now if job in short[supply].added and short[supply].free < hold.free / 2 else due[job]
    if (first := min(due, key=due.__getitem__, default=None)) is None:
        return None, math.inf
    if (at := max(due[first], state.asked_at + _ASK_AGAIN_SECONDS)) > now:
        return None, at
    supply, hold = held[first]
    filling, use = short[supply], snapshot.jobs.jobs.get(first) if snapshot.jobs else None
    waited = "it cannot be frozen" if first in loose else f"it has been held for {now - hold.since:.0f} s"
    reason = f"{_shortage(supply, filling)}, and {waited}"
    figures = {"filesystem": supply.point, "unit": supply.unit, "free": filling.free}
    victim = Candidate(first, order_of(config, first), 0.0, use.cpu_seconds if use else 0.0)
    return End(victim, Need(Trigger.DISK_SPACE, reason, figures=figures), now), now + _ASK_AGAIN_SECONDS


def _holds(before: SpaceState, after: SpaceState, short: dict[Supply, Filling]) -> Iterator[Note]:
    for job in after.held.keys() - before.held.keys():
        supply, hold = after.held[job]
        rest = f"{job.name} of group {job.group}: {_shortage(supply, short[supply])}"
        facts: dict[str, Any] = {"job": job.name, "group": job.group, "filesystem": printable(supply.point)}
        yield act_note(
            "space.hold", "hold", "holding", rest, "warning", free=hold.free, unit=supply.unit, **facts
        )


def _releases(before: SpaceState, after: SpaceState, host: HostState) -> Iterator[Note]:
    for job in (before.held.keys() - after.held.keys()) & wholes(host).keys():
        watch = after.watches.get(before.held[job][0])
        why = (
            "holding it did not help" if watch and job in watch.cleared else "no service is short of room now"
        )
        rest = f"{job.name} of group {job.group}: {why}"
        yield act_note("space.release", "release", "released", rest, "info", job=job.name, group=job.group)
