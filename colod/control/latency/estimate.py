"""What pairs of turns say about a service. In one turn of each pair some batch work ran, and in the other it was held.

Load and other tenants drift, so a turn is only ever compared with its partner.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from colod.config import Config
from colod.core.readings.latency import Served, pooled

# No client can tell less than this, whatever share of a response time it is.
LEAST_SECONDS = 20e-6
TAIL_SHARE, TAIL_FACTOR = 0.01, 3
KNOWN_PAIRS = 8
_TAIL_REQUESTS = 300  # in each arm, before a 99th percentile means anything
_FULL_WEIGHT = 25.0  # with more requests than about twice this, a turn's error is drift and not chance
# Harm often comes in spells, and one bad pair would make the others look unsure. So but for the mean, which is
# reported, a pair counts for at most so many times the budget, or so many slow requests if that is more.
_MOST_BUDGETS, _FEW_REQUESTS = 6.0, 3
_SURE, _LIKELY, _RANGE = 2.33, 1.65, 1.96  # standard errors: for 99% and 95% on one side, and 95% on both


class Pair(NamedTuple):
    free: Served
    held: Served
    at: float


class Budget(NamedTuple):
    slowdown: float  # a share
    target: float | None


def budget_of(config: Config, service: str) -> Budget:
    group = config.groups[service]
    return Budget((group.max_slowdown or config.latency.max_slowdown) / 100, group.latency_target)


class Measure(NamedTuple):
    """The share of requests over `limit`, or else a mean in which none counts for over a multiple of a percentile."""

    limit: float | None = None
    percentile: float = 99.0
    multiple: float = 3.0


MEAN = Measure()
# One hiccup of the host can drown the mean of a few pairs, but not this.
BULK = Measure(percentile=85.0, multiple=1.0)


class Effect(NamedTuple):
    """What the batch work adds to a measure."""

    measure: Measure
    base: float  # without it
    added: float
    error: float  # the standard error
    pairs: float  # how many of equal weight would say as much
    allowed: float

    def margin(self, errors: float = _RANGE) -> float:
        """Widened as Student's distribution does, since the error is itself an estimate."""
        z, freedom = errors * errors, max(1.0, self.pairs - 1)
        return self.error * errors * (1 + (z + 1) / 4 / freedom + (5 * z * z + 16 * z + 3) / 96 / freedom**2)

    def at_least(self, sure: bool = True) -> float:
        return self.added - self.margin(_SURE if sure else _LIKELY) if self.pairs >= 3.5 else -math.inf

    @property
    def at_most(self) -> float:
        """Less sure than `at_least`: a trial that ends too soon is repeated, but a wrong hold costs work."""
        return self.added + self.margin(1.0) if self.pairs >= 2.5 else math.inf

    @property
    def load(self) -> float:
        """The share of the budget that is used."""
        return self.added / self.allowed

    @property
    def is_over(self) -> bool:
        return self.load > 1 and self.at_least(sure=False) > self.allowed / 3


def effect(pairs: Sequence[Pair], measure: Measure, budget: Budget, arms: Sequence[Served] = ()) -> Effect:
    """`arms` are the pairs' turns pooled, if that is done already."""
    free, held = arms or _arms(pairs)
    if (limit := measure.limit) is None:
        cap = measure.multiple * max(arm.percentile(measure.percentile) or math.inf for arm in (free, held))
        values = [(pair.free.capped_mean(cap), pair.held.capped_mean(cap)) for pair in pairs]
    else:
        values = [(pair.free.share_over(limit), pair.held.share_over(limit)) for pair in pairs]
    weights = [min(_FULL_WEIGHT, 1 / (1 / pair.free.requests + 1 / pair.held.requests)) for pair in pairs]
    weights = [weight / total for total in [sum(weights)] for weight in weights]
    base = sum(weight * b for weight, (_, b) in zip(weights, values, strict=True))
    if limit is None:
        allowed = max(budget.slowdown * base, LEAST_SECONDS if free.buckets else 0.0)
    else:
        allowed = max(TAIL_SHARE - base, TAIL_SHARE / 4)
    gaps = []
    for pair, (a, b) in zip(pairs, values, strict=True):
        most = max(_MOST_BUDGETS * allowed, 0.0 if limit is None else _FEW_REQUESTS / pair.free.requests)
        gaps.append(a - b if measure == MEAN else max(-most, min(most, a - b)))
    added = sum(weight * gap for weight, gap in zip(weights, gaps, strict=True))
    count = 1 / sum(weight * weight for weight in weights)
    spread = sum((weight * (gap - added)) ** 2 for weight, gap in zip(weights, gaps, strict=True))
    error = math.sqrt(spread * count / (count - 1)) if count > 1.01 else math.inf
    if limit is not None:  # slow requests are few, so pairs can agree by chance
        error = max(error, math.sqrt(max(1.0, (2 * base + added) * free.requests)) / free.requests)
    return Effect(measure, base, added, error, count, allowed)


def _arms(pairs: Sequence[Pair]) -> tuple[Served, Served]:
    return pooled(pair.free for pair in pairs), pooled(pair.held for pair in pairs)


class Estimate(NamedTuple):
    """What all batch work costs a service."""

    at: float
    budget: Budget
    pairs: int
    mean: Effect
    p99: float | None
    bound: tuple[Effect, ...]  # the effects that its budget bounds
    slow_alone: bool  # it misses its target without batch work too

    @property
    def worst(self) -> Effect | None:
        """Of those that are surely over the budget, the surest."""
        over = (each for each in self.bound if each.is_over)
        return max(over, key=lambda each: each.added / (each.error or 1e-12), default=None)

    @property
    def load(self) -> float:
        return max((each.load for each in self.bound), default=0.0)

    @property
    def room(self) -> float:
        """The seconds that its budget lets batch work add to a request."""
        if self.budget.target:
            return max(0.0, self.budget.target - self.p99) / TAIL_FACTOR if self.p99 else 0.0
        return self.mean.allowed

    def is_under(self, share: float = 1.0) -> bool:
        return all(each.at_most < each.allowed * share for each in self.bound)


def estimate(pairs: Sequence[Pair], budget: Budget) -> Estimate:
    arms = free, held = _arms(pairs)
    mean, enough = effect(pairs, MEAN, budget, arms), min(free.requests, held.requests) >= _TAIL_REQUESTS
    p99, alone = (arm.percentile(99) if enough else None for arm in arms)
    by_chance = _RANGE * math.sqrt(TAIL_SHARE / held.requests)
    slow_alone = bool(budget.target and held.share_over(budget.target) > TAIL_SHARE + by_chance)
    if budget.target:
        bound = [] if slow_alone else [effect(pairs, Measure(budget.target), budget, arms)]
    else:
        bound = [mean, effect(pairs, BULK, budget, arms)]
        if alone:
            limit = alone + TAIL_FACTOR * max(budget.slowdown * alone, LEAST_SECONDS)
            bound.append(effect(pairs, Measure(limit), budget, arms))
    return Estimate(pairs[-1].at, budget, len(pairs), mean, p99, tuple(bound), slow_alone)
