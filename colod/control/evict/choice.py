"""Picks the job to go next, for memory and CPU alike."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from colod.config import Config, Priority
from colod.core.readings.jobs import Evictions
from colod.model.layout import HostState, Job

# Nothing goes if all jobs together would free less than this much of what is needed.
_WORTHWHILE = 0.25
# When even all of them are not enough, one with less than this much of the largest stays.
_NEGLIGIBLE = 0.1


class Candidate(NamedTuple):
    job: Job
    order: tuple[int, int]  # the lowest goes first
    frees: float  # bytes or cores
    work: float  # CPU seconds that would be lost
    stalled: bool = False
    blame: float = 0.0  # above 0 if its growth caused the shortage; the highest grew last


def order_of(config: Config, job: Job) -> tuple[int, int]:
    group = config.groups[job.group]
    return -(group.effective_priority or Priority.BATCH).rank, group.evict_order


def whose_turn(
    host: HostState, evictions: Evictions, candidates: Sequence[Candidate], starved_at: float | None = None
) -> list[Candidate]:
    """Leaves out the jobs that a manager wants evicted last, or has lately kept. `starved_at` is for CPU."""
    config = host.config

    def is_last(job: Job) -> bool:
        managed = config.groups[job.group].manager.user is not None
        return managed and job.name in evictions.go_last.get(job.group, ())

    def stays(job: Job) -> bool:
        if starved_at is None or config.groups[job.group].manager.kill_starved:
            return False
        return (
            is_last(job)
            or starved_at - evictions.kept_at.get(job.group, -math.inf) < config.evict.starvation_window
        )

    others = {c.job.group for c in candidates if c.frees > 0 and not is_last(c.job)}
    return [c for c in candidates if not (stays(c.job) or (is_last(c.job) and c.job.group in others))]


def choose(candidates: Sequence[Candidate], amount: float, least: float | None = None) -> Candidate | None:
    """Finds the jobs that have to go to free `amount`, and returns the first. None if no job's end can help.

    If all jobs together cannot free that, only those go that free `least`.
    """
    useful = [candidate for candidate in candidates if candidate.frees > 0]
    total = sum(candidate.frees for candidate in useful)
    if not useful or amount <= 0 or total < amount * _WORTHWHILE:
        return None
    if cause := _cause(useful, amount):
        return cause
    if total < amount and least is not None:
        return choose(useful, least)
    if total < amount:
        noticeable = max(candidate.frees for candidate in useful) * _NEGLIGIBLE
        return min((c for c in useful if c.frees >= noticeable), key=lambda c: (c.order, -c.frees))
    doomed = _enough(useful, amount)
    # A job that was taken on the way is spared if those after it, which have to go anyway, are enough.
    spare = sum(candidate.frees for candidate in doomed) - amount
    for candidate in doomed[-2::-1]:
        if candidate.frees <= spare:
            spare -= candidate.frees
            doomed.remove(candidate)
    return doomed[0]


def _cause(candidates: list[Candidate], amount: float) -> Candidate | None:
    """The job whose growth caused the shortage. Lower priorities make way for it until it is larger than they all."""
    # One that has only just begun may have taken the last of the room, but its end would change little.
    cause = max(candidates, key=lambda c: (bool(c.blame) and c.frees >= amount / 2, c.blame))
    below = sum(candidate.frees for candidate in candidates if candidate.order < cause.order)
    return cause if cause.blame and cause.frees >= below else None


def _enough(candidates: list[Candidate], amount: float) -> list[Candidate]:
    """In order, and among equals the largest first, until a single job can free the rest."""
    doomed: list[Candidate] = []
    for _, equals in groupby(sorted(candidates, key=lambda c: (c.order, -c.frees)), key=lambda c: c.order):
        left = list(equals)
        for index, largest in enumerate(left):
            if largest.frees >= amount:
                sufficient = (candidate for candidate in left[index:] if candidate.frees >= amount)
                return [*doomed, min(sufficient, key=lambda c: (not c.stalled, c.work))]
            doomed.append(largest)
            amount -= largest.frees
    return doomed
