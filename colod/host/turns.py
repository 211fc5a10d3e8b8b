"""Bounds the cost of reading many things, by taking them in turns."""

import math
from collections import deque
from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Turns(Generic[T]):
    """Hands out so many items a second, however often it is asked."""

    def __init__(self, per_second: float = 0.0) -> None:
        self.per_second = per_second
        self._queue: deque[T] = deque()
        self._taken_at = -math.inf
        self._credit = 0.0

    def follow(self, items: Iterable[T]) -> None:
        """Those that wait keep their place. Else, with items coming and going, the last would never be reached."""
        wanted = dict.fromkeys(items)
        waiting = dict.fromkeys(item for item in self._queue if item in wanted)
        self._queue = deque(waiting | wanted)

    def next(self, count: int) -> list[T]:
        """For a caller that keeps its own pace. No item comes twice in one call."""
        due = list(islice(self._queue, count))
        self._queue.rotate(-len(due))
        return due

    def take(self, now: float, faster: float = 1.0) -> list[T]:
        """Those that the time since the last call has earned."""
        earned = min(1.0, now - self._taken_at) * self.per_second * faster
        self._taken_at, self._credit = now, min(len(self._queue), self._credit + earned)
        count = max(0, round(self._credit))
        self._credit -= count
        return self.next(count)
