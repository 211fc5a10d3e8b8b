"""A backend for values outside cgroups, which one thread keeps as they are desired."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from colod.apply.backend import Backend, failures
from colod.apply.journal import Journal, Record
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState
from colod.model.status import Problem
from colod.worker import Worker

_CHECK_SECONDS = 10.0
_CLOSE_SECONDS = 5.0


class KeptBackend(Backend, ABC):
    records: ClassVar[type[Record]]

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._worker = Worker(type(self).__name__.removesuffix("Backend").lower())
        self._wanted: Sequence[Any] = ()
        self._problems: list[Problem] = []
        self._checked_at = -math.inf
        self._unfinished = bool(journal.all(self.records))  # an earlier daemon may have left some

    @abstractmethod
    def sync(self, wanted: Sequence[Any]) -> list[Problem]:
        """Undoes the records of all that is not wanted, and sets the rest."""

    def apply(self, host: HostState, feature: str, desired: Sequence[Any]) -> None:
        if desired != self._wanted:
            self._wanted, self._unfinished = desired, True
            self._worker.submit(partial(self._sync, desired), None)

    def maintain(self, host: HostState, now: float) -> None:
        if self._unfinished and now >= self._checked_at + _CHECK_SECONDS:
            self._checked_at = now
            self._worker.submit(partial(self._sync, self._wanted), None)

    def _sync(self, wanted: Sequence[Any]) -> None:
        self._problems = self.sync(wanted)
        self._unfinished = bool(self._wanted or self._problems)

    def problems(self, feature: str) -> list[Problem]:
        return [*self._problems, *failures(self._worker)]

    def close(self) -> None:
        self._worker.wait(_CLOSE_SECONDS)

    @classmethod
    def undo(cls, cgroups: Cgroups, journal: Journal, systemd: Systemd, keep_standing: bool) -> list[str]:
        return [problem.cause for problem in cls(journal).sync(())] if journal.all(cls.records) else []
