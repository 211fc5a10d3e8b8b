"""Turns the packet classifier's counts into rates."""

from collections.abc import Callable

from colod.core.readings.links import Side, Traffic
from colod.host.reader import Reader, Request

_SHORTEST_SECONDS = 0.04
Counts = dict[Side, tuple[int, int]]  # the bytes so far of BE, and of all others


class TrafficReader(Reader[dict[Side, Traffic]]):
    def __init__(self, counts: Callable[[], Counts]) -> None:
        self._counts = counts
        self._last: tuple[float, Counts] = 0.0, {}

    def read(self, request: Request) -> dict[Side, Traffic] | None:
        now, (then, before) = request.now, self._last
        if now - then < _SHORTEST_SECONDS:
            return None
        self._last = now, (counts := self._counts())
        found = {}
        for side in counts.keys() & before.keys():
            be, others = (8 * (counts[side][whose] - before[side][whose]) / (now - then) for whose in (0, 1))
            if be >= 0 and others >= 0:  # a link that was hooked anew counts from 0
                found[side] = Traffic(now, be, others)
        return found

    def close(self) -> None:
        self._last = 0.0, {}
