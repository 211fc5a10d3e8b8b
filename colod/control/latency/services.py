"""Follows each service from second to second: how busy it is, and whether it calls for a trial."""

import math

import msgspec
from msgspec.structs import replace

from colod.control.latency import turns
from colod.control.latency.estimate import Estimate, Pair
from colod.core.readings.latency import LatencySource, Timed, Totals

LEAST_RATE = 3.0  # requests a second, for a trial
_TURN_REQUESTS, _TURN_RESPONSES = 40, 8  # a turn should hold so many, and last so many times as long as one
_PAGE_TURN_SECONDS = 0.4
QUIET_SECONDS = 10.0
_RISE, _USUAL_SECONDS = 1.3, 20.0
_MOST_PAIRS, _OLDEST_SECONDS = 60, 900.0
STALLS_TO_STOP = 3.0


class Service(msgspec.Struct, frozen=True):
    source: LatencySource
    mark: Totals | None = None  # of about a second ago
    rate: float = 0.0
    mean: float = 0.0
    usual: float = 0.0  # its mean over a longer time
    risen: bool = False
    active_at: float = -math.inf
    triable: bool = False
    pairs: tuple[Pair, ...] = ()  # with all batch work held, since the holds last changed
    estimate: Estimate | None = None  # the last that had enough pairs
    probed_at: float = -math.inf
    missed_at: float = -math.inf  # when a pair last had too few of its requests
    stalls: float = 0.0  # counts up while it stalls in pauses, and only in those
    # Until when, and for how long that was: no check on a mere rise; and no search, since the last found nobody.
    unchecked: tuple[float, float] = (-math.inf, 0.0)
    unsearched: tuple[float, float] = (-math.inf, 0.0)

    @property
    def turn_seconds(self) -> float:
        if self.source is LatencySource.CPI:
            return turns.SHORTEST_SECONDS
        shortest = _PAGE_TURN_SECONDS if self.source is LatencySource.HISTOGRAM else turns.SHORTEST_SECONDS
        wanted = max(
            _TURN_REQUESTS / max(self.rate, LEAST_RATE), _TURN_RESPONSES * min(self.mean, self.usual)
        )
        return min(turns.LONGEST_SECONDS, max(shortest, wanted))


def follow(old: Service, timed: Timed, paused: tuple[float, float]) -> Service:
    """`paused` tells when the last pause of batch work ended, and how long it was."""
    totals, mark = timed.totals, old.mark or timed.earlier
    seconds, requests = totals.at - mark.at, totals.requests - mark.requests
    if mark.run != totals.run:
        return replace(old, mark=totals)
    if seconds < 0.9:
        return old
    rate = max(
        requests / seconds,
        (totals.requests - timed.earlier.requests) / max(seconds, totals.at - timed.earlier.at),
    )
    mean = (totals.seconds - mark.seconds) / requests if requests else old.mean
    usual = old.usual + (mean - old.usual) * min(1.0, seconds / _USUAL_SECONDS) if old.usual else mean
    stalls, (ended, length) = old.stalls, paused
    if (in_pause := ended > mark.at - length) or stalls:
        served = totals.since(mark)
        stalled = bool(served and served.buckets and served.buckets[-1].high > length / 2)
        stalls = (stalls + 1 if stalled else max(0.0, stalls - 0.5)) if in_pause else stalls * (not stalled)
    return replace(
        old,
        mark=totals,
        rate=rate,
        mean=mean,
        usual=usual,
        risen=mean > old.usual * _RISE > 0,
        active_at=totals.at if requests >= seconds else old.active_at,
        triable=rate >= LEAST_RATE and min(mean, usual) < turns.LONGEST_SECONDS / 3 and not timed.slow,
        stalls=stalls if min(mean, usual) < length / 8 else 0.0,
    )


def with_pair(service: Service, pair: Pair) -> Service:
    kept = (each for each in service.pairs[1 - _MOST_PAIRS :] if each.at > pair.at - _OLDEST_SECONDS)
    return replace(service, pairs=(*kept, pair), probed_at=pair.at)
