"""What the sampler asks of the reader of each part of a snapshot."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from colod.core.snapshot import Snapshot
from colod.model.layout import HostState
from colod.model.status import Problem

T = TypeVar("T")


class Request(NamedTuple):
    host: HostState
    snapshot: Snapshot  # the one before
    now: float
    due: bool = True  # False if only its alarm has rung
    urgent: bool = False  # its alarm has rung, or a controller cannot wait


class AlarmFile(NamedTuple):
    """A descriptor that has the reader asked as soon as it is readable."""

    fd: int
    priority: bool = False  # it has priority data instead, as a PSI trigger does


class Reader(ABC, Generic[T]):
    blocks = False  # if so, `read` runs in a thread of its own
    hung: Problem | None = None  # what to say if it then does not return
    alarm: AlarmFile | None = None
    rest_seconds = 0.0  # the least time from one read to the next, unless a reading is needed at once

    @abstractmethod
    def read(self, request: Request) -> T | None:
        """None if the last reading still stands, or if there is none yet."""

    def close(self) -> None:
        """Nobody needs its reading for now. It may be asked again."""
        return


class OnDemand(Reader[Any]):
    """A reader that blocks, and whose code takes no memory on a host that never needs it."""

    blocks = True

    def __init__(self, module: str, name: str, *arguments: object) -> None:
        self._make: Callable[[], Reader[Any]] = lambda: getattr(import_module(module), name)(*arguments)
        self._reader: Reader[Any] | None = None

    def read(self, request: Request) -> Any:
        reader = self._reader = self._reader or self._make()
        try:
            return reader.read(request)
        finally:
            self.rest_seconds = reader.rest_seconds

    def close(self) -> None:
        if self._reader:
            self._reader.close()


class Reported(Reader[T]):
    """Passes on what another part of the daemon has found."""

    def __init__(self, report: Callable[[], T]) -> None:
        self._report = report
        self._last: T | None = None

    def read(self, request: Request) -> T | None:
        before, self._last = self._last, self._report()
        return None if self._last == before else self._last

    def close(self) -> None:
        self._last = None
