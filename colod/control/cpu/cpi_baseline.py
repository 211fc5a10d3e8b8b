"""Learns a service's usual CPI at each level of load, and tells when it has risen."""

import math
from collections.abc import Mapping

import msgspec

from colod.core.readings.probes import Counters

LEAST_CYCLES = 2e7  # a second; below this, CPI shows the cost of waking up and little else
LEARNING_WINDOWS = 12  # at one level of load, before any judgement
_MEMORY_WINDOWS = 200
_SIGMAS = 2.0
LEAST_RISE = 0.1
LASTING_WINDOWS = 3
RELEARN_WINDOWS = 120  # a rise that nothing cured for so long is the service's new nature
_HISTORY = 24


class Usual(msgspec.Struct, frozen=True):
    windows: int = 0
    mean: float = 0.0
    variance: float = 0.0

    def learn(self, cpi: float) -> "Usual":
        weight, gap = 1 / min(self.windows + 1, _MEMORY_WINDOWS), cpi - self.mean
        variance = (1 - weight) * (self.variance + weight * gap * gap)
        return Usual(self.windows + 1, self.mean + weight * gap, variance)


class Window(msgspec.Struct, frozen=True):
    at: float
    cpi: float
    usual: float
    batch: Mapping[str, float]  # the cores that each BE group was using

    @property
    def rise(self) -> float:
        return self.cpi / self.usual - 1


class Baseline(msgspec.Struct, frozen=True):
    usual: dict[int, Usual] = {}  # by level of load
    history: tuple[Window, ...] = ()  # the latest windows that could be judged
    high: int = 0  # how many in a row were too high

    @property
    def has_risen(self) -> bool:
        return self.high >= LASTING_WINDOWS


def observe(state: Baseline, now: float, counters: Counters, batch: Mapping[str, float]) -> Baseline:
    cpi = counters.cpi
    if cpi is None or counters.cycles < LEAST_CYCLES * counters.seconds:
        return Baseline(state.usual, state.history)
    # Load is instructions a second. CPU use would not do: it rises with CPI itself.
    level = round(2 * math.log2(counters.instructions / counters.seconds))
    learned = state.usual | {level: state.usual.get(level, Usual()).learn(cpi)}
    # A saturated service that slows down also drops a level, so the one above may have to judge it.
    known = (state.usual.get(near, Usual()) for near in (level, level + 1))
    usual = next((usual for usual in known if usual.windows >= LEARNING_WINDOWS), None)
    if usual is None:
        return Baseline(learned, state.history)
    history = (*state.history[1 - _HISTORY :], Window(now, cpi, usual.mean, batch))
    if cpi <= usual.mean + max(_SIGMAS * math.sqrt(usual.variance), LEAST_RISE * usual.mean):
        return Baseline(learned, history)
    return Baseline(state.usual, history, state.high + 1) if state.high < RELEARN_WINDOWS else Baseline()
