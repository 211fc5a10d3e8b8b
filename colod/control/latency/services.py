"""Follows each service from second to second: how busy it is, and whether it calls for a trial."""

import math

import msgspec
from msgspec.structs import replace

from colod.control.latency import turns
from colod.control.latency.estimate import Estimate, Pair
from colod.core.readings.latency import LatencySource, Served, Timed, Totals

LEAST_RATE = 3.0  # requests a second, for a trial
_TURN_REQUESTS, _TURN_RESPONSES = 40, 8  # a turn should hold so many, and last so many times as long as one
_PAGE_TURN_SECONDS = 0.4
QUIET_SECONDS = 10.0
_RISE, _USUAL_SECONDS = 1.3, 20.0
MOST_PAIRS, _OLDEST_SECONDS = 120, 900.0
_MOST_CROWDING = 10.0
STALLS_TO_STOP = 3.0
_STALLS_WEIGHT = 0.05  # of the newest second


class Service(msgspec.Struct, frozen=True):
    source: LatencySource
    mark: Totals | None = None  # of about a second ago
    rate: float = 0.0
    lasting_rate: float = 0.0  # over some seconds
    mean: float = 0.0
    usual: float = 0.0  # its mean over a longer time
    risen: bool = False
    active_at: float = -math.inf
    triable: bool = False
    triable_at: float = -math.inf
    pairs: tuple[Pair, ...] = ()  # with all batch work held, since the holds last changed
    estimate: Estimate | None = None  # the last that had enough pairs
    probed_at: float = -math.inf
    paired_at: float = -math.inf  # when a pair for it last came about
    missed_at: float = -math.inf  # when a pair last had too few of its requests
    crowding: float = 1.0  # how many times its usual rate of requests the last pair met, as in a burst
    stalls: float = 0.0  # counts up while it stalls in pauses, and only in those
    usual_stalls: float = 0.0  # the share of other seconds in which it does
    # Until when, and for how long that was: no check on a mere rise; and no search, since the last found nobody.
    unchecked: tuple[float, float] = (-math.inf, 0.0)
    unsearched: tuple[float, float] = (-math.inf, 0.0)

    @property
    def stalls_anyway(self) -> bool:
        return self.usual_stalls > _STALLS_WEIGHT * 1.2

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
    lasting_rate = (totals.requests - timed.earlier.requests) / max(seconds, totals.at - timed.earlier.at)
    rate = max(requests / seconds, lasting_rate)
    mean = (totals.seconds - mark.seconds) / requests if requests else old.mean
    usual = old.usual + (mean - old.usual) * min(1.0, seconds / _USUAL_SECONDS) if old.usual else mean
    triable = rate >= LEAST_RATE and min(mean, usual) < turns.LONGEST_SECONDS / 3 and not timed.slow
    return replace(
        _with_stalls(old, totals.since(mark), mark.at, paused),
        mark=totals,
        rate=rate,
        lasting_rate=lasting_rate,
        mean=mean,
        usual=usual,
        risen=mean > old.usual * _RISE > 0,
        active_at=totals.at if requests >= seconds else old.active_at,
        triable=triable,
        triable_at=totals.at if triable else old.triable_at,
    )


def _with_stalls(old: Service, served: Served | None, since: float, paused: tuple[float, float]) -> Service:
    """A request that waits for paused work ends after its turn, so no pair shows it. Whole seconds do."""
    ended, length = paused
    stalled = bool(served and served.buckets and served.buckets[-1].high > max(length, old.turn_seconds) / 2)
    if ended <= since - length:
        return replace(old, usual_stalls=old.usual_stalls + (stalled - old.usual_stalls) * _STALLS_WEIGHT)
    return replace(
        old, stalls=old.stalls + 1 if stalled and not old.stalls_anyway else max(0.0, old.stalls - 0.5)
    )


def after_own_pair(service: Service, pair: Pair, measured_seconds: float) -> Service:
    rate = (pair.free.requests + pair.held.requests) / measured_seconds
    crowding = min(_MOST_CROWDING, rate / service.lasting_rate) if service.lasting_rate else 1.0
    return replace(service, paired_at=pair.at, crowding=max(1.0, crowding))


def with_pair(service: Service, pair: Pair) -> Service:
    kept = (each for each in service.pairs[1 - MOST_PAIRS :] if each.at > pair.at - _OLDEST_SECONDS)
    return replace(service, pairs=(*kept, pair), probed_at=pair.at, paired_at=pair.at)
