"""Compares two courses of one ceiling: the recorded and the replayed. No I/O, no clock."""

import heapq
import math
from dataclasses import dataclass
from typing import Any

from colod.record.history.figures import CUT_SHARE

# No controller is silent for this long, so a longer pause is a gap in the record.
GAP_SECONDS = 12.0
# The courses differ in a second if their means are this share of the whole apart.
SAME_SHARE = 0.02
_JOINED_SECONDS = 5.0
_MOST_SPELLS = 10


@dataclass
class _Course:
    value: float | None = None
    area: float = 0.0
    in_second: float = 0.0
    held: float = 0.0
    lowest: float = math.inf
    cuts: int = 0


@dataclass
class _Spell:
    tighter: bool
    since: float
    until: float
    seconds: float = 0.0
    recorded: float = 0.0  # areas
    replayed: float = 0.0
    weight: float = 0.0


class Track:
    """Times are seconds since the epoch. No ceiling counts as `whole`, in means and in comparing."""

    def __init__(self, resource: str, name: str | None, unit: str, since: float) -> None:
        self.resource, self.name = resource, name
        self.whole = 0.0
        self.seconds = 0.0
        self._unit = unit
        self._since = since  # what comes earlier only warms the controllers up
        self._time = -math.inf
        self._courses = _Course(), _Course()
        self._second = 0.0  # how much of the present one has passed
        self._differed = {True: 0.0, False: 0.0}  # by whether the replay was tighter
        self._spell: _Spell | None = None
        self._spells: list[_Spell] = []

    def recorded(self, time: float, ceiling: float | None) -> None:
        self._set(self._courses[0], time, ceiling)

    def replayed(self, time: float, ceiling: float | None) -> None:
        self._set(self._courses[1], time, ceiling)

    def _level(self, ceiling: float | None) -> float:
        return self.whole if ceiling is None else min(self.whole, ceiling)

    def _set(self, course: _Course, time: float, ceiling: float | None) -> None:
        self._advance(time)
        if time >= self._since and ceiling is not None and ceiling != course.value:
            course.cuts += self._level(course.value) - self._level(ceiling) >= self.whole * CUT_SHARE > 0
        course.value = ceiling

    def _advance(self, time: float) -> None:
        passed = time - self._time
        if abs(passed) > GAP_SECONDS:
            self._end_second()
            self._time = time
        elif passed > 0:
            self._time = time
            if time > self._since:
                self._count(min(passed, time - self._since))

    def _count(self, seconds: float) -> None:
        self.seconds += seconds
        self._second += seconds
        for course in self._courses:
            course.in_second += self._level(course.value) * seconds
            if course.value is not None:
                course.held += seconds
                course.lowest = min(course.lowest, course.value)
        if self._second >= 1:
            self._end_second()

    def _end_second(self) -> None:
        seconds, self._second = self._second, 0.0
        recorded, replayed = (course.in_second for course in self._courses)
        for course in self._courses:
            course.area, course.in_second = course.area + course.in_second, 0.0
        if abs(replayed - recorded) <= self.whole * SAME_SHARE * seconds or not self.whole:
            return
        tighter, spell, since = replayed < recorded, self._spell, self._time - seconds
        self._differed[tighter] += seconds
        if spell is None or spell.tighter != tighter or abs(since - spell.until) > _JOINED_SECONDS:
            spell = self._spell = _Spell(tighter, since, self._time)
            self._spells = [*self._largest(), spell]
        spell.until, spell.seconds = self._time, spell.seconds + seconds
        spell.recorded, spell.replayed = spell.recorded + recorded, spell.replayed + replayed
        spell.weight += abs(replayed - recorded) / self.whole

    def _largest(self) -> list[_Spell]:
        return heapq.nlargest(_MOST_SPELLS, self._spells, key=lambda spell: spell.weight)

    def summary(self) -> dict[str, Any]:
        self._end_second()
        recorded, replayed = (
            {
                "mean": round(course.area / self.seconds, 3),
                "lowest": round(course.lowest, 3) if course.held else None,
                "held_seconds": round(course.held, 1),
                "cuts": course.cuts,
            }
            for course in self._courses
        )
        return {
            "resource": self.resource,
            "name": self.name,
            "unit": self._unit,
            "seconds": round(self.seconds, 1),
            "recorded": recorded,
            "replayed": replayed,
            "tighter_seconds": round(self._differed[True], 1),
            "looser_seconds": round(self._differed[False], 1),
            "differences": [
                {
                    "since": round(spell.since, 1),
                    "until": round(spell.until, 1),
                    "recorded": round(spell.recorded / spell.seconds, 3),
                    "replayed": round(spell.replayed / spell.seconds, 3),
                }
                for spell in sorted(self._largest(), key=lambda spell: spell.since)
            ],
        }


class Stage:
    """What the replays of all resources share."""

    def __init__(self, since: float) -> None:
        self.since = since
        self.origin = 0.0  # turns a row's `at` into seconds since the epoch
        self.tracks: dict[tuple[str, str | None], Track] = {}
        self.unknowns: dict[str, None] = {}  # in order, and each once

    def track(self, resource: str, name: str | None, unit: str, whole: float) -> Track:
        if (resource, name) not in self.tracks:
            self.tracks[resource, name] = Track(resource, name, unit, self.since)
        track = self.tracks[resource, name]
        track.whole = whole
        return track

    def cannot_know(self, what: str) -> None:
        self.unknowns[what] = None
