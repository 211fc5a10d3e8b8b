"""Makes capacity shrink at once and grow after calm, by holding on to peaks of use. No I/O, no clock."""

from collections import deque

from colod.core.readings.cpu import CpuUse

# The kernel reports idle time in steps of 10 ms, so a single tick is too coarse.
_MEAN_SECONDS = 1.0


class CpuMean:
    """The cores that BE and all other work used in the last second."""

    def __init__(self) -> None:
        self._ticks: deque[CpuUse] = deque()

    def add(self, snapshot: CpuUse) -> tuple[float, float]:
        """Returns BE's use, and that of the rest."""
        self._ticks.append(snapshot)
        while self._ticks[0].time <= snapshot.time - _MEAN_SECONDS:
            self._ticks.popleft()
        seconds = busy = be = 0.0
        for tick in self._ticks:
            seconds += tick.interval
            busy += tick.busy * tick.interval
            be += tick.be_used * tick.interval
        return be / seconds, max(0.0, busy - be) / seconds


class Peak:
    """The highest value in a sliding window."""

    def __init__(self) -> None:
        self._falling: deque[tuple[float, float]] = deque()

    def add(self, now: float, value: float, window: float) -> float:
        falling = self._falling
        while falling and falling[-1][1] <= value:
            falling.pop()
        falling.append((now, value))
        while falling[0][0] < now - window:
            falling.popleft()
        return falling[0][1]
