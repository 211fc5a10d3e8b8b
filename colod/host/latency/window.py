"""Keeps a service's totals of the last few seconds."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_SECONDS, _STEP_SECONDS = 10.0, 0.9


class Window(Generic[T]):
    def __init__(self) -> None:
        self._kept: deque[tuple[float, T]] = deque()

    def fill(self, since: float, now: float, past: Callable[[float], T]) -> None:
        """Gives an empty window what it would hold if it had been kept from `since` on."""
        at = max(since, now - _SECONDS)
        while at < now:
            self._kept.append((at, past(at)))
            at += _STEP_SECONDS

    def oldest(self, now: float, newest: T) -> T:
        kept = self._kept
        if not kept or now - kept[-1][0] >= _STEP_SECONDS:
            kept.append((now, newest))
        while len(kept) > 1 and now - kept[1][0] >= _SECONDS:
            kept.popleft()
        return kept[0][1]
