"""Carries what controllers saw and decided to the history, at the cost of one append."""

from collections import deque
from typing import Any

_MOST_ENTRIES = 4096

# A kind that `colod.record.history.inputs` knows, a monotonic time, and the values that go with that kind.
Entry = tuple[str, float, tuple[Any, ...]]


class Tape:
    """Any thread may put, and one takes. Nobody may change a value after putting it."""

    def __init__(self) -> None:
        self.running = False
        self._entries: deque[Entry] = deque(maxlen=_MOST_ENTRIES)

    def put(self, kind: str, time: float, *values: Any) -> None:
        if self.running:
            self._entries.append((kind, time, values))

    @property
    def filling(self) -> bool:
        """Whether it must be emptied soon, or the oldest entries will be lost."""
        return len(self._entries) > _MOST_ENTRIES // 2

    def take(self) -> list[Entry]:
        return [self._entries.popleft() for _ in range(len(self._entries))]
