"""Runs one pair of turns: one with some batch work, and one without. Each settles, and is then measured."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from colod.control.latency.estimate import Pair
from colod.core.holds import NO_HOLDS, Holds
from colod.core.readings.latency import LatencySource, Served, Timed, Totals

SHORTEST_SECONDS, LONGEST_SECONDS = 0.06, 1.0
_SETTLING = 0.3  # queues drain in this share of a turn
# A reading that takes longer ends the pair, so that no turn outlasts its time by more.
PATIENCE_SECONDS = 0.5
_LEAST_REQUESTS = 2
_LISTEN_SECONDS = 3.0
_MOST_USELESS = 1  # one may have been under way already


class Timing(NamedTuple):
    settles: float
    measures: float


# A service refills a large cache in under a tenth of a second, but a job takes several tenths to empty it again.
LEAST_TIMINGS = Timing(0.2, 0.15), Timing(0.08, 0.07)  # of the free turn, and of the held one


def chance(now: float) -> float:
    """From 0 to 1. The clock's last digits are as good as dice, and a test can repeat them."""
    return zlib.crc32(repr(now).encode()) * 2654435761 % 2**32 / 2**32


class Turns(msgspec.Struct, frozen=True):
    service: str  # whose readings it waits for; others of the same source are measured along
    source: LatencySource
    timings: tuple[Timing, Timing]  # of the free turn, and of the held one
    free: Holds
    held: Holds
    held_first: bool
    due: float  # when the next reading is needed
    opening: dict[str, Totals] | None = None  # of this turn, once it has settled
    first: dict[str, Served] | None = None  # what the first turn gave, once it is over
    listens_until: float | None = None  # it has not begun, and waits for a burst of requests
    useless: int = 0  # readings since it was due, which lacked its service

    @property
    def holds(self) -> Holds:
        if self.listens_until:
            return NO_HOLDS
        return self.held if self.is_held else self.free

    @property
    def is_held(self) -> bool:
        return self.held_first == (self.first is None)

    @property
    def timing(self) -> Timing:
        return self.timings[self.is_held]

    @property
    def paused_seconds(self) -> float:
        return sum(self.timings[1])

    def is_late(self, now: float) -> bool:
        return now > self.due + PATIENCE_SECONDS


def begin(
    service: str, source: LatencySource, seconds: float, free: Holds, held: Holds, now: float, listens: bool
) -> Turns:
    """The free turn comes first, to show the harm in full. Its random wait keeps pairs out of step with any load.

    A pair that `listens` for a burst has to fit into it. So its turns are short, and their order is random.
    """
    even = Timing(seconds * _SETTLING, seconds * (1 - _SETTLING))
    if listens:
        due, until = now + even.settles, now + _LISTEN_SECONDS
        return Turns(service, source, (even, even), free, held, chance(now) < 0.5, due, listens_until=until)
    first, second = (Timing(*map(max, even, least)) for least in LEAST_TIMINGS)
    return Turns(
        service, source, (first, second), free, held, False, now + first.settles * (0.75 + chance(now))
    )


def advance(turns: Turns, now: float, readings: Mapping[str, Timed], fresh: bool) -> Turns | dict[str, Pair]:
    """Once the pair is over, what it gave for each service."""
    totals = {name: each.totals for name, each in readings.items() if each.totals.at >= turns.due}
    if turns.is_late(now):
        return {}
    if turns.service not in totals:
        useless = turns.useless + (fresh and now >= turns.due)
        return replace(turns, useless=useless) if useless <= _MOST_USELESS else {}
    turns = replace(turns, useless=0)
    if turns.listens_until:
        due, before = now + turns.timing.settles, (turns.opening or totals)[turns.service]
        if totals[turns.service].requests > before.requests:
            return replace(turns, listens_until=None, opening=None, due=due)
        return replace(turns, opening=totals, due=due) if now < turns.listens_until else {}
    if turns.opening is None:
        return replace(turns, opening=totals, due=now + turns.timing.measures)
    served = {
        name: found
        for name, opening in turns.opening.items()
        if name in totals
        and (found := totals[name].since(opening))
        and found.requests >= _LEAST_REQUESTS
        and found.seconds > 0
    }
    if turns.first is None:
        turns = replace(turns, opening=None, first=served)
        return replace(turns, due=now + turns.timing.settles) if served else {}
    free, held = (served, turns.first) if turns.held_first else (turns.first, served)
    return {name: Pair(free[name], held[name], now) for name in free.keys() & held.keys()}
