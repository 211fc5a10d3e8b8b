"""Finds what slows a service, by a series of trials. Each trial is as many pairs of turns as its answer takes.

Jobs are tried while all others are paused, because a neighbour that takes a held job's place can hide its harm.
Nothing is held until a last trial, with everything else running, has shown that holding it helps.
"""

import math
from collections.abc import Collection, Sequence
from enum import auto
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from colod.control.latency import holds
from colod.control.latency.estimate import BULK, MEAN, Budget, Effect, Measure, Pair, effect
from colod.control.latency.holds import FLOOR, Hold, Key
from colod.core.harm import Resource
from colod.core.holds import TRIAL, Holds
from colod.core.readings.latency import Suspect
from colod.enums import StrEnum
from colod.model.layout import Cgroup

_ONE_BY_ONE = 4  # with more suspects than this, all but the likeliest are tried in halves
# After the first so many pairs, guilty sets are no longer halved. After the second, or after this time, the search is
# given up, and the next starts with the jobs that it did not reach.
_HALVING_PAIRS, _MOST_STEPS, _LONGEST_SECONDS = 120, 360, 1800.0
_RISE_SECONDS = 5.0
# Jobs are guilty if they cause this much of the harm that would fall to them by their use.
_FAIR_SHARE = 0.7
# A hold on the CPU slows all that a job does, so it comes last.
_BY_COST = (Resource.DISK, Resource.NETWORK, Resource.CPU)


class Question(StrEnum):
    GUILT = auto()  # do these jobs slow the service, when they alone run?
    RESOURCE = auto()  # does that go, if they are held on one resource only?
    HELP = auto()  # do these holds help, while everything else runs?


_MOST_PAIRS = {Question.GUILT: 20, Question.RESOURCE: 20, Question.HELP: 60}


class Trial(NamedTuple):
    question: Question
    suspects: tuple[Suspect, ...] = ()
    holds: tuple[Hold, ...] = ()
    whole: tuple[Suspect, ...] = ()  # a guilty set, whose other half was not guilty
    resources: tuple[Resource, ...] = ()  # that have yet to be ruled out; the first is tried


class Search(msgspec.Struct, frozen=True):
    service: str
    measure: Measure  # the one that was over the budget
    load: float  # by how many times
    suspects: tuple[Suspect, ...]
    queue: tuple[Trial, ...]  # the first is under way
    pairs: tuple[Pair, ...] = ()
    culprits: tuple[Hold, ...] = ()
    cleared: tuple[Suspect, ...] = ()
    began: float = math.inf
    steps: int = 0  # the pairs of all its trials
    seen: float = 0.0  # how many times the budget the trial under way has shown so far
    owed: tuple[float, float] = (
        -math.inf,
        0.0,
    )  # when its last pair began, and what that cost beyond the credit
    taken: frozenset[Key] = frozenset()  # held already, so holding it again would gain nothing
    proven: tuple[Hold, ...] = ()  # once it has ended well
    recalled: bool = False  # its holds are in force already, on an earlier run's verdict


def begin(
    service: str,
    over: Effect,
    suspects: Sequence[Suspect],
    shared: Sequence[Resource],
    taken: frozenset[Key],
    now: float,
) -> Search:
    """`suspects` come likeliest first. What can be held only for all of BE costs it least, and is tried before them."""
    singly = len(suspects) if len(suspects) <= _ONE_BY_ONE else 1
    sets = [*((each,) for each in suspects[:singly]), *_halves(suspects[singly:])]
    for_all = {each: Trial(Question.HELP, holds=(Hold(None, each, service),)) for each in shared}
    last = [for_all.pop(each) for each in shared if any(holds.reaches(suspect, each) for suspect in suspects)]
    queue = [*for_all.values(), *(Trial(Question.GUILT, each) for each in sets if each), *last]
    return Search(service, over.measure, over.load, tuple(suspects), tuple(queue), began=now, taken=taken)


def recall(hold: Hold, measure: Measure) -> Search:
    return Search(hold.service, measure, 1.0, (), (Trial(Question.HELP, holds=(hold,)),), recalled=True)


def _halves(suspects: Sequence[Suspect]) -> list[tuple[Suspect, ...]]:
    return [tuple(suspects[: len(suspects) // 2]), tuple(suspects[len(suspects) // 2 :])]


def follow(
    search: Search, running: Collection[Cgroup | None], new: Sequence[Suspect], rose_at: float
) -> Search:
    """Leaves out the jobs that have ended, and takes in new ones. Its queue may be empty afterwards.

    Jobs that began just before the service became slower, at `rose_at`, are tried first.
    """

    def alive(suspects: Sequence[Suspect]) -> tuple[Suspect, ...]:
        return tuple(each for each in suspects if each.cgroup in running)

    def lasting(some: Sequence[Hold]) -> tuple[Hold, ...]:
        return tuple(hold for hold in some if hold.key[0] in running)

    trials = [
        t._replace(suspects=alive(t.suspects), whole=alive(t.whole), holds=lasting(t.holds))
        for t in search.queue
    ]
    queue = [trial for trial in trials if trial.suspects or trial.holds]
    if new := () if search.recalled else tuple(new):
        queue.append(Trial(Question.GUILT, new))
    recent = max(search.began, rose_at - _RISE_SECONDS)
    if not (queue and any(each.since > recent for each in _tried(queue[0]))):
        queue.sort(key=lambda trial: not any(each.since > recent for each in trial.suspects))
    if queue[:1] != trials[:1]:
        search = replace(search, pairs=(), seen=0.0)
    suspects = (*alive(search.suspects), *new)
    return replace(search, queue=tuple(queue), suspects=suspects, culprits=lasting(search.culprits))


def paused_shares(search: Search, jobs: int) -> tuple[float, float]:
    """The shares of the jobs that the trial pauses, in its free turn and in its held one."""
    trial = search.queue[0]
    if trial.question is not Question.HELP:
        return max(0.0, 1 - len(trial.suspects) / jobs), 1.0
    if search.recalled:  # its job is held between the pairs too
        return 0.0, 0.0
    return 0.0, min(1.0, sum(1 / jobs if hold.suspect else 1.0 for hold in trial.holds))


def arms(search: Search, present: Sequence[Suspect], resources: Collection[Resource]) -> tuple[Holds, Holds]:
    """What the trial adds to the standing holds, in its free turn and in its held one."""
    trial = search.queue[0]
    if trial.question is Question.HELP:
        return Holds(), holds.limits((hold._replace(level=FLOOR) for hold in trial.holds), (), TRIAL)
    tried = {each.cgroup for each in trial.suspects}
    others = holds.pause((each for each in present if each.cgroup not in tried), resources)
    held = holds.pause(trial.suspects, trial.resources[:1] or resources)
    return others, holds.joined(others, held)


def step(search: Search, pair: Pair, budget: Budget, resources: Collection[Resource]) -> Search:
    """It has ended when its queue is empty."""
    if search.steps >= _MOST_STEPS or pair.at > search.began + _LONGEST_SECONDS:
        return replace(search, queue=(), suspects=search.cleared)
    trial, pairs, search = search.queue[0], (*search.pairs, pair), replace(search, steps=search.steps + 1)
    found = effect(pairs, search.measure, budget)
    least = found.allowed * max(0.5, search.load * _FAIR_SHARE * _share(search, trial))
    sure = any(hold.suspect is None for hold in trial.holds)  # a job has been found guilty before
    yes, no = found.added > least and found.at_least(sure) > least / 4, found.at_most < least
    if not (yes or budget.target or search.measure == BULK):  # the tail and the mean can be far noisier
        bulk = effect(pairs, BULK, budget)
        if bulk.load > 1 and bulk.at_least(sure) > bulk.allowed / 3:
            yes, found = True, bulk
    if not (yes or no or len(pairs) >= _MOST_PAIRS[trial.question]):
        return replace(search, pairs=pairs, seen=found.load)
    search = replace(search, queue=search.queue[1:], pairs=(), seen=0.0)
    if trial.question is Question.HELP:
        return (
            replace(search, queue=(), proven=_proven(trial, found, effect(pairs, MEAN, budget)))
            if yes
            else search
        )
    if trial.question is Question.RESOURCE:
        return _accuse(search, trial.suspects, trial.resources[:1] if yes else trial.resources[1:])
    return _after_guilt(search, trial, yes, resources)


def _tried(trial: Trial) -> Sequence[Suspect]:
    return trial.suspects or [hold.suspect for hold in trial.holds if hold.suspect]


def _share(search: Search, trial: Trial) -> float:
    """Of the suspects' CPU use, or of their number if that is less."""
    tried = _tried(trial)
    if not (tried and search.suspects):
        return 0.5
    cores = sum(each.cores for each in tried) / (sum(each.cores for each in search.suspects) or 1.0)
    return min(cores, len(tried) / len(search.suspects), 0.5)


def _after_guilt(search: Search, trial: Trial, guilty: bool, resources: Collection[Resource]) -> Search:
    queue, suspects = search.queue, trial.suspects
    if guilty and queue and suspects[0] in queue[0].whole:
        queue = (queue[0]._replace(whole=()), *queue[1:])
    if guilty and len(suspects) > 1 and search.steps < _HALVING_PAIRS:
        first, second = _halves(suspects)
        return replace(
            search, queue=(Trial(Question.GUILT, first), Trial(Question.GUILT, second, (), suspects), *queue)
        )
    if not (culprits := suspects if guilty else trial.whole):
        return replace(search, cleared=(*search.cleared, *suspects))
    used = [
        each
        for each in _BY_COST
        if each in resources
        if any(holds.reaches(job, each) and (job.cgroup, each) not in search.taken for job in culprits)
    ]
    return _accuse(replace(search, queue=queue), culprits, tuple(used))


def _accuse(search: Search, suspects: tuple[Suspect, ...], resources: tuple[Resource, ...]) -> Search:
    if len(resources) != 1:
        asked = [Trial(Question.RESOURCE, suspects, resources=resources)] if resources else []
        return replace(search, queue=(*asked, *search.queue))
    culprits = (*search.culprits, *(Hold(each, resources[0], search.service) for each in suspects))
    return replace(search, culprits=culprits, queue=(Trial(Question.HELP, holds=culprits), *search.queue))


def _proven(trial: Trial, found: Effect, mean: Effect) -> tuple[Hold, ...]:
    """Harm is taken to grow in step with use, and the holds leave it a quarter of the budget."""
    level, slowdown = max(FLOOR, min(0.5, 0.25 / found.load)), mean.added / mean.base / len(trial.holds)
    return tuple(hold._replace(level=level, slowdown=slowdown) for hold in trial.holds)
