"""Compares the spells in which an eviction was called for, and the first job that each would cost."""

from dataclasses import dataclass
from typing import Any

from colod.config import Config, Qos
from colod.config.evict import OnStarvation
from colod.control.evict import starvation
from colod.control.evict.choice import Candidate
from colod.control.evict.choice import choose
from colod.control.evict.choice import order_of
from colod.control.evict.cpu import FED_LOOKS
from colod.control.evict.cpu import action_for
from colod.control.evict.needs import Need
from colod.control.evict.needs import Trigger
from colod.record.history import records
from colod.model.layout import Cgroup, Job, JobKind
from colod.record.replay.track import GAP_SECONDS
from colod.record.replay.track import Stage

_JOBS_SECONDS = 120.0  # an older weighing of the jobs names no victim
_REPLAYED = frozenset(Trigger) - {Trigger.LIMIT, Trigger.MANUAL}


@dataclass
class _Spell:
    trigger: str
    since: float
    until: float
    job: str | None = None
    # A replayed spell's, until jobs that were weighed within it have settled the victim.
    need: Need | None = None


def _resource(trigger: str) -> str:
    return "cpu" if trigger == Trigger.CPU_STARVATION else "memory"


class Evictions:
    """A replayed eviction frees nothing, so its need lasts for as long as the recorded shortage did."""

    def __init__(self, config: Config, stage: Stage) -> None:
        self._config = config
        self._stage = stage
        self._recorded: list[_Spell] = []
        self._replayed: list[_Spell] = []
        self._jobs: dict[str, tuple[float, list[records.JobSize]]] = {}
        self._starves = config.evict.enabled and any(
            action_for(config, name) is not OnStarvation.WAIT for name in config.be_groups()
        )
        self._starved_since: float | None = None
        self._fed_looks = 0
        self._looked_at: float | None = None

    def recorded(self, row: records.Need) -> None:
        if row.trigger in _REPLAYED:
            spell, _ = self._extend(self._recorded, row.at, row.trigger)
            spell.job = spell.job or row.job

    def replayed(self, at: float, need: Need) -> None:
        spell, new = self._extend(self._replayed, at, str(need.trigger))
        if new or spell.need:
            spell.need = need
        then, jobs = self._jobs.get(_resource(need.trigger), (0.0, []))
        if new and abs(spell.since - then) < _JOBS_SECONDS:
            spell.job = self._victim(need, jobs)

    def jobs(self, row: records.Jobs) -> None:
        now = self._stage.origin + row.at
        self._jobs[row.resource] = now, row.jobs
        for spell in self._replayed[-len(_REPLAYED) :]:
            if spell.need and _resource(spell.trigger) == row.resource and now - spell.since < GAP_SECONDS:
                spell.job, spell.need = self._victim(spell.need, row.jobs), None

    def demand(self, row: records.Demand) -> None:
        config, now = self._config.evict, self._stage.origin + row.at
        demand = starvation.Demand(row.at, row.cpus, row.limit, row.used, row.wanted)
        if self._looked_at is None or abs(now - self._looked_at) > GAP_SECONDS:
            self._starved_since = None
        self._looked_at = now
        if not (self._starves and starvation.starved(config, demand)):
            self._fed_looks += 1
            self._starved_since = None if self._fed_looks >= FED_LOOKS else self._starved_since
            return
        self._fed_looks, self._starved_since = 0, self._starved_since or now
        if now - self._starved_since >= config.starvation_window:
            self.replayed(row.at, starvation.need(config, demand, now - self._starved_since))

    def _extend(self, spells: list[_Spell], at: float, trigger: str) -> tuple[_Spell, bool]:
        now = self._stage.origin + at
        for spell in spells[: -len(_REPLAYED) - 1 : -1]:
            if spell.trigger == trigger and abs(now - spell.until) <= GAP_SECONDS:
                spell.until = max(spell.until, now)
                return spell, False
        spells.append(_Spell(trigger, now, now))
        return spells[-1], True

    def _victim(self, need: Need, jobs: list[records.JobSize]) -> str | None:
        config, for_cpu, candidates = self._config, need.trigger is Trigger.CPU_STARVATION, []
        for size in jobs:
            group = config.groups.get(size.group)
            if group is None or group.qos is not Qos.BE:
                continue
            if action_for(config, size.group) is not OnStarvation.WAIT if for_cpu else not group.evict_exempt:
                job = Job(size.name, size.group, JobKind.RUN, Cgroup(size.name))
                candidates.append(
                    Candidate(
                        job, order_of(config, job), size.frees, size.cpu_seconds, size.stalled, size.blame
                    )
                )
        amount = min(need.amount, sum(each.frees for each in candidates)) if for_cpu else need.amount
        victim = choose(candidates, amount, need.least)
        return victim.job.name if victim else None

    def summary(self) -> list[dict[str, Any]]:
        """Each spell of either side, with its counterpart if the other had one at about that time."""
        if self._starves and self._looked_at is None:
            self._stage.cannot_know(
                "Whether BE would be starved of CPU: its demand is measured only while on_starvation is set."
            )
        unmatched, pairs = list(self._replayed), []
        for spell in self._recorded:
            match = next((other for other in unmatched if _overlap(spell, other)), None)
            if match:
                unmatched.remove(match)
            pairs.append((spell, match))
        found = []
        for recorded, replayed in [*pairs, *((None, spell) for spell in unmatched)]:
            both = [spell for spell in (recorded, replayed) if spell]
            if max(spell.until for spell in both) >= self._stage.since:
                sides = {"recorded": _side(recorded), "replayed": _side(replayed)}
                found.append(
                    {"time": round(min(s.since for s in both), 1), "trigger": both[0].trigger} | sides
                )
        return sorted(found, key=lambda pair: pair["time"])


def _overlap(one: _Spell, other: _Spell) -> bool:
    apart = max(one.since, other.since) - min(one.until, other.until)
    return one.trigger == other.trigger and apart <= GAP_SECONDS


def _side(spell: _Spell | None) -> dict[str, Any] | None:
    return (
        {"since": round(spell.since, 1), "until": round(spell.until, 1), "job": spell.job} if spell else None
    )
