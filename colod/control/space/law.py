"""Decides which jobs fill one filesystem, and when they may go on."""

import math
from typing import NamedTuple

from colod.config.space import Space
from colod.core.laws import between
from colod.core.readings.space import Filling
from colod.model.layout import Job

_RESERVE_SHARE = 0.05
_MOST_RESERVE = {"bytes": 4 << 30, "inodes": 100_000}
_WATCH_SECONDS = 30.0  # a filesystem is watched from this long before it would reach its reserve
_LEAD_SECONDS = 0.5  # a hold can take this long to bite
_RATE_SECONDS, _USUAL_SECONDS = 2.0, 20.0  # the fall's rate now, and through its bursts
# A job is held once it has taken this share of what is still free. One that only writes a log never has.
_TAKEN_SHARE = 0.25
_LEAST_TAKEN = 0.01  # of the reserve, however little is free
# BE fills a filesystem if it causes this share of the fall.
_BE_SHARE = 0.25
# If the fall has gone on beside a hold for this long, the job was not its cause.
_TRIAL_SECONDS = 3.0


class Taker(NamedTuple):
    taken: float
    most_free: float  # since it was first seen to write; it cannot have taken more than has gone since
    rate: float


class Held(NamedTuple):
    since: float
    free: int  # then
    rate: float  # of the fall, before then
    others: float = 0.0  # what has gone since, and not to BE


class Watch(NamedTuple):
    at: float
    rate: float = 0.0  # of the fall
    gone: tuple[float, float] = (0.0, 0.0)  # the recent fall, and the seconds that it took
    takers: dict[Job, Taker] = {}
    held: dict[Job, Held] = {}
    cleared: dict[Job, int] = {}  # what was free then. It is left alone until half of that is gone


def reserve(config: Space, unit: str, size: int) -> float:
    if config.reserve and unit == "bytes":
        return config.reserve.of(size)
    return min(size * _RESERVE_SHARE, _MOST_RESERVE[unit])


def is_near(kept: float, free: int, rate: float) -> bool:
    return free - max(0.0, rate) * _WATCH_SECONDS < 2 * kept


def step(before: Watch, filling: Filling, kept: float, now: float) -> Watch:
    seconds = max(now - before.at, 1e-3)
    weight = 1 - math.exp(-seconds / _RATE_SECONDS)
    fall, claimed = max(0, filling.fall), sum(filling.added.values())
    added = {job: amount * min(1.0, fall / claimed) for job, amount in filling.added.items() if amount > 0}
    rate, takers = between(before.rate, fall / seconds, weight), {}
    for job in before.takers.keys() | added.keys():
        old, amount = before.takers.get(job) or Taker(0.0, filling.free + fall, 0.0), added.get(job, 0.0)
        most_free = max(old.most_free, filling.free)
        taken = min(old.taken + amount, most_free - filling.free) if filling.free else old.taken + amount
        takers[job] = Taker(taken, most_free, between(old.rate, amount / seconds, weight))

    held = {}
    cleared = {job: free for job, free in before.cleared.items() if free / 2 < filling.free < free + kept}
    for job, hold in before.held.items():
        hold, lasted = (
            hold._replace(others=hold.others + filling.fall - sum(added.values())),
            now - hold.since,
        )
        if lasted >= _TRIAL_SECONDS and hold.others >= hold.rate * lasted * (1 - _BE_SHARE):
            cleared[job] = filling.free
        elif filling.writer and filling.free < hold.free + kept:
            held[job] = hold

    fading = math.exp(-seconds / _USUAL_SECONDS)
    gone = before.gone[0] * fading + fall, before.gone[1] * fading + seconds
    left = filling.free - max(rate, fall / seconds) * _LEAD_SECONDS
    if filling.writer and left < kept and sum(each.rate for each in takers.values()) >= rate * _BE_SHARE:
        least = max(max(left, filling.free / 2) * _TAKEN_SHARE, kept * _LEAST_TAKEN)
        fillers = (job for job in added if takers[job].taken >= least and job not in cleared)
        held = dict.fromkeys(fillers, Held(now, filling.free, gone[0] / gone[1])) | held
    return Watch(now, rate, gone, takers, held, cleared)
