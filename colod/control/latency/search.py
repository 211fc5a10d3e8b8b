"""Finds what slows a service, by a series of trials. Each trial is as many pairs of turns as its answer takes.

Jobs are tried while all others are paused, because a neighbour that takes a held job's place can hide its harm.
Nothing is held until a last trial, with everything else running, has shown that holding it helps.
"""

import math
from collections.abc import Collection, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from colod.control.latency import holds
from colod.control.latency.estimate import MEAN, Budget, Effect, Measure, Pair, effect
from colod.control.latency.holds import FLOOR, Hold
from colod.core.harm import Resource
from colod.core.holds import TRIAL, Holds
from colod.core.readings.latency import Suspect

_ONE_BY_ONE = 4  # with more suspects than this, all but the likeliest are tried in halves
# After the first time, guilty sets are no longer halved. After the second, the search is given up.
_HALVING_SECONDS, _LONGEST_SECONDS = 60.0, 180.0
# Jobs are guilty if they cause this much of the harm that would fall to them by their use.
_FAIR_SHARE = 0.7


class Question(StrEnum):
    GUILT = auto()  # do these jobs slow the service, when they alone run?
    DISK = auto()  # does that go, if only their disk requests are held?
    HELP = auto()  # do these holds help, while everything else runs?


_MOST_PAIRS = {Question.GUILT: 20, Question.DISK: 20, Question.HELP: 60}


class Trial(NamedTuple):
    question: Question
    suspects: tuple[Suspect, ...] = ()
    holds: tuple[Hold, ...] = ()
    whole: tuple[Suspect, ...] = ()  # a guilty set, whose other half was not guilty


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
    proven: tuple[Hold, ...] = ()  # once it has ended well
    recalled: bool = False  # its holds are in force already, on an earlier run's verdict


def begin(
    service: str, over: Effect, suspects: Sequence[Suspect], shared: Sequence[Resource], now: float
) -> Search:
    """`suspects` come likeliest first."""
    singly = len(suspects) if len(suspects) <= _ONE_BY_ONE else 1
    sets = [*((each,) for each in suspects[:singly]), *_halves(suspects[singly:])]
    queue = [Trial(Question.HELP, holds=(Hold(None, resource, service),)) for resource in shared]
    queue += [Trial(Question.GUILT, each) for each in sets if each]
    return Search(service, over.measure, over.load, tuple(suspects), tuple(queue), began=now)


def recall(hold: Hold, measure: Measure) -> Search:
    return Search(hold.service, measure, 1.0, (), (Trial(Question.HELP, holds=(hold,)),), recalled=True)


def _halves(suspects: Sequence[Suspect]) -> list[tuple[Suspect, ...]]:
    return [tuple(suspects[: len(suspects) // 2]), tuple(suspects[len(suspects) // 2 :])]


def arms(search: Search, present: Sequence[Suspect], resources: Collection[Resource]) -> tuple[Holds, Holds]:
    """What the trial adds to the standing holds, in its free turn and in its held one."""
    trial = search.queue[0]
    if trial.question is Question.HELP:
        return Holds(), holds.limits((hold._replace(level=FLOOR) for hold in trial.holds), (), TRIAL)
    tried = {each.cgroup for each in trial.suspects}
    others = holds.pause((each for each in present if each.cgroup not in tried), resources)
    held = holds.pause(trial.suspects, [Resource.DISK] if trial.question is Question.DISK else resources)
    return others, holds.joined(others, held)


def step(search: Search, pair: Pair, budget: Budget, resources: Collection[Resource]) -> Search:
    """It has ended when its queue is empty."""
    if pair.at > search.began + _LONGEST_SECONDS:
        return replace(search, queue=())
    trial, pairs = search.queue[0], (*search.pairs, pair)
    found = effect(pairs, search.measure, budget)
    least = found.allowed * max(0.5, search.load * _FAIR_SHARE * _share(search, trial))
    yes = found.added > least and found.at_least(sure=trial.question is Question.HELP) > least / 4
    if not (yes or found.at_most < least or len(pairs) >= _MOST_PAIRS[trial.question]):
        return replace(search, pairs=pairs)
    search = replace(search, queue=search.queue[1:], pairs=())
    if trial.question is Question.HELP:
        return (
            replace(search, queue=(), proven=_proven(trial, found, effect(pairs, MEAN, budget)))
            if yes
            else search
        )
    if trial.question is Question.DISK:
        return _accuse(search, trial.suspects, Resource.DISK if yes else Resource.CPU)
    return _after_guilt(search, trial, yes, resources, pair.at)


def _share(search: Search, trial: Trial) -> float:
    """Of the suspects' CPU use, or of their number if that is less."""
    tried = trial.suspects or [hold.suspect for hold in trial.holds if hold.suspect]
    if not (tried and search.suspects):
        return 0.5
    cores = sum(each.cores for each in tried) / (sum(each.cores for each in search.suspects) or 1.0)
    return min(cores, len(tried) / len(search.suspects), 0.5)


def _after_guilt(
    search: Search, trial: Trial, guilty: bool, resources: Collection[Resource], now: float
) -> Search:
    queue, suspects = search.queue, trial.suspects
    if guilty and queue and suspects[0] in queue[0].whole:
        queue = (queue[0]._replace(whole=()), *queue[1:])
    if guilty and len(suspects) > 1 and now < search.began + _HALVING_SECONDS:
        first, second = _halves(suspects)
        return replace(
            search, queue=(Trial(Question.GUILT, first), Trial(Question.GUILT, second, (), suspects), *queue)
        )
    if not (culprits := suspects if guilty else trial.whole):
        return replace(search, cleared=(*search.cleared, *suspects))
    if Resource.CPU in resources and Resource.DISK in resources and any(each.disk for each in culprits):
        return replace(search, queue=(Trial(Question.DISK, culprits), *queue))
    return _accuse(
        replace(search, queue=queue), culprits, Resource.CPU if Resource.CPU in resources else Resource.DISK
    )


def _accuse(search: Search, suspects: Sequence[Suspect], resource: Resource) -> Search:
    culprits = (*search.culprits, *(Hold(each, resource, search.service) for each in suspects))
    return replace(search, culprits=culprits, queue=(Trial(Question.HELP, holds=culprits), *search.queue))


def _proven(trial: Trial, found: Effect, mean: Effect) -> tuple[Hold, ...]:
    """Harm is taken to grow in step with use, and the holds leave it a quarter of the budget."""
    level, slowdown = max(FLOOR, min(0.5, 0.25 / found.load)), mean.added / mean.base / len(trial.holds)
    return tuple(hold._replace(level=level, slowdown=slowdown) for hold in trial.holds)
