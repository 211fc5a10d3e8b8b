"""What a backend is, and how each decision reaches the one that can carry it out."""

from collections.abc import Sequence
from typing import Any, ClassVar

from colod.apply.journal import Journal
from colod.core.engine import View
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState
from colod.model.status import REPORT_A_BUG, Problem
from colod.worker import Worker


class Backend:
    """One way of changing the host. The loop calls it, so whatever can block goes to a thread of its own."""

    takes: ClassVar[tuple[type, ...]]  # the kinds of desired thing, and of action

    def apply(self, host: HostState, feature: str, desired: Sequence[Any]) -> None:
        """Replaces all that a feature desires of it."""

    def do(self, host: HostState, action: Any) -> None:
        """Starts an action."""

    def tell(self, host: HostState, action: Any) -> None:
        """Says what it would have done about an action that is not applied."""

    def maintain(self, host: HostState, now: float) -> None:
        """At each tick: finds what someone else has changed, and tries again what failed."""

    def problems(self, feature: str) -> list[Problem]:
        """What keeps a feature's decisions from being carried out. For any thread."""
        return []

    def close(self) -> None:
        """The daemon is stopping, and nothing is desired any more."""

    @classmethod
    def undo(cls, cgroups: Cgroups, journal: Journal, systemd: Systemd, keep_standing: bool) -> list[str]:
        """Undoes its records in the journal, with no daemon. Returns what could not be undone."""
        return []


class Backends:
    """For the loop's thread, but any may ask for `problems`."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = backends
        self._by_type = {kind: backend for backend in backends for kind in backend.takes}
        self._desired: dict[str, Sequence[object]] = {}
        self._used: dict[str, frozenset[Backend]] = {}  # by feature

    def follow(self, view: View) -> None:
        for feature in view.stepped:
            self._desire(view.host, feature, view.outcomes[feature].desired)
        for feature, action, applied in view.actions:
            backend = self._use(feature, action)
            (backend.do if applied else backend.tell)(view.host, action)

    def maintain(self, host: HostState, now: float) -> None:
        for backend in self._backends:
            backend.maintain(host, now)

    def problems(self, feature: str) -> list[Problem]:
        return [problem for backend in self._used.get(feature, ()) for problem in backend.problems(feature)]

    def lift(self, host: HostState) -> None:
        """Withdraws all that is desired."""
        for feature in self._desired:
            self._desire(host, feature, ())

    def close(self) -> None:
        for backend in self._backends:
            backend.close()

    def _desire(self, host: HostState, feature: str, desired: Sequence[object]) -> None:
        before, self._desired[feature] = self._desired.get(feature, ()), desired
        if (before or desired) and before != desired:
            by_backend: dict[Backend, list[object]] = {self._by_type[type(item)]: [] for item in before}
            for item in desired:
                by_backend.setdefault(self._use(feature, item), []).append(item)
            for backend, items in by_backend.items():
                backend.apply(host, feature, items)

    def _use(self, feature: str, item: object) -> Backend:
        backend, used = self._by_type[type(item)], self._used.get(feature, frozenset())
        if backend not in used:
            self._used[feature] = used | {backend}
        return backend


def failures(*workers: Worker) -> list[Problem]:
    return [Problem(worker.failure, REPORT_A_BUG) for worker in workers if worker.failure]
