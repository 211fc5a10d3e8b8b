"""Compares the spells in which an eviction was called for, and the first job that each would cost."""

from dataclasses import dataclass
from typing import Any

from colod.config import Config
from colod.config.evict import OnStarvation
from colod.control.evict.needs import Trigger
from colod.control.evict.starvation import action_for
from colod.record.history import records
from colod.record.replay.track import GAP_SECONDS, Stage

_REPLAYED = {each for each in Trigger if not each.is_exact} - {Trigger.JOB_STALL, Trigger.LIMIT}


@dataclass
class _Spell:
    trigger: str
    since: float
    until: float
    job: str | None = None


class Spells:
    """A replayed eviction frees nothing, so its need lasts for as long as the recorded shortage did."""

    def __init__(self, config: Config, stage: Stage) -> None:
        self.demand_known = False
        self._stage = stage
        self._recorded: list[_Spell] = []
        self._replayed: list[_Spell] = []
        self._starves = config.evict.enabled and any(
            action_for(config, name) is not OnStarvation.WAIT for name in config.be_groups()
        )

    def recorded(self, row: records.Need) -> None:
        if row.trigger in _REPLAYED:
            self._extend(self._recorded, row.at, row.trigger, row.job)
        elif row.trigger == Trigger.JOB_STALL and row.job:
            self._stage.cannot_know(
                "Whether a job would still be evicted for job_stall: allowances are not replayed."
            )

    def replayed(self, at: float, trigger: Trigger, job: str | None) -> None:
        self._extend(self._replayed, at, str(trigger), job)

    def _extend(self, spells: list[_Spell], at: float, trigger: str, job: str | None) -> None:
        now = self._stage.origin + at
        for spell in spells[: -len(_REPLAYED) - 1 : -1]:
            if spell.trigger == trigger and abs(now - spell.until) <= GAP_SECONDS:
                spell.until, spell.job = max(spell.until, now), spell.job or job
                return
        spells.append(_Spell(trigger, now, now, job))

    def summary(self) -> list[dict[str, Any]]:
        """Each spell of either side, with its counterpart if the other had one at about that time."""
        if self._starves and not self.demand_known:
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
