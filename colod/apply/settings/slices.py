"""Times the writes of disk limits.

The kernel hands out a limit in slices, the first of which starts at a write. What was taken ahead of time is
carried over to the next limit, and Linux 6.1 keeps that debt unsigned: if it exceeds a slice of the new limit,
it wraps, and everything that was held back goes through. Near the end of a slice there is almost no debt.
"""

import threading
import time

_SLICE_SECONDS = 0.1
_FROM, _UNTIL = 0.082, 0.092
_MOST_REMEMBERED = 4096


class Slices:
    """Each device's limits are written by one thread."""

    def __init__(self) -> None:
        self._started: dict[tuple[str, str | None], float] = {}
        self._lock = threading.Lock()

    def until_end(self, path: str, device: str | None, lead: float = 0.0) -> float:
        """The seconds until the limit may be lowered, if the write itself comes `lead` seconds later."""
        if (started := self._started.get((path, device))) is None:
            return 0.0
        phase = (time.monotonic() - started) % _SLICE_SECONDS
        return 0.0 if _FROM <= phase <= _UNTIL - lead else (_FROM - phase) % _SLICE_SECONDS

    def await_end(self, path: str, device: str | None) -> None:
        for _ in range(3):  # a sleep can overshoot
            if not (seconds := self.until_end(path, device)):
                return
            time.sleep(seconds)

    def restart(self, path: str, device: str | None) -> None:
        with self._lock:
            self._started.pop((path, device), None)
            self._started[path, device] = time.monotonic()
            if len(self._started) > _MOST_REMEMBERED:
                del self._started[next(iter(self._started))]
