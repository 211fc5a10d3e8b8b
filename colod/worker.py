"""A thread for work that can block."""

import threading
from collections.abc import Callable, Hashable

import structlog

log = structlog.get_logger()


class Worker:
    """Runs work in order, one piece at a time. Waiting work is replaced by newer work with the same key.

    The thread starts on first use, and never keeps the process from exiting.
    """

    def __init__(self, name: str) -> None:
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._waiting: dict[Hashable, Callable[[], object]] = {}
        self._busy = False
        self._changed = threading.Condition()
        self._failures: dict[Hashable, str] = {}  # replaced whole

    @property
    def failure(self) -> str | None:
        """Set from when work raises until work with the same key has succeeded."""
        return next(iter(self._failures.values()), None)

    def submit(self, work: Callable[[], object], key: Hashable) -> None:
        with self._changed:
            self._waiting[key] = work
            if self._thread.ident is None:
                self._thread.start()
            self._changed.notify_all()

    def wait(self, timeout: float) -> bool:
        """Tells whether all work was done in time."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting and not self._busy, timeout)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                work = self._waiting.pop(key := next(iter(self._waiting)))
                self._busy = True
            try:
                work()
            except Exception as error:
                cause = f"its {self._thread.name} thread failed with {type(error).__name__}"
                if self._failures.get(key) != cause:
                    log.exception("background work failed", thread=self._thread.name)
                self._failures = self._failures | {key: cause}
            else:
                self._failures = {other: cause for other, cause in self._failures.items() if other != key}
