"""Says once what is wrong, and tries again less and less often."""

import time
from collections.abc import Callable

import structlog

from colod.errors import ColodError, UsageError

_FIRST_SECONDS, _LONGEST_SECONDS = 1.0, 15.0

log = structlog.get_logger()


class Retry:
    def __init__(self, what: str, longest: float = _LONGEST_SECONDS) -> None:
        self._what = what
        self._longest = longest
        self._said: set[str] = set()
        self._pause = 0.0
        self._due = 0.0

    def attempt(self, work: Callable[[], object]) -> bool:
        """Does the work if it is due, and tells whether it succeeded. What no retry can mend is raised."""
        if time.monotonic() < self._due:
            return False
        try:
            work()
        except UsageError:
            raise
        except ColodError as error:
            if error.message not in self._said and len(self._said) < 10:
                self._said.add(error.message)
                log.warning(f"cannot {self._what}, and will keep trying: {error}")
            self._pause = min(self._longest, max(_FIRST_SECONDS, self._pause * 2))
            self._due = time.monotonic() + self._pause
            return False
        if self._said:
            log.info(f"can {self._what} again")
        self._said, self._pause = set(), 0.0
        return True
