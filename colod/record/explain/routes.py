"""The routes that `colodctl explain` and `colodctl top` read."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from colod.api.messages import Request, Route
from colod.apply.context import Context
from colod.core.readings.cpu import CpuUse
from colod.errors import UsageError
from colod.groups.drivers.base import Driver
from colod.host.kernel import files
from colod.model.containers import Container
from colod.model.layout import GroupLayout, HostState
from colod.model.settings import CPU_MAX, CPUSET, MEMORY_HIGH, MEMORY_MAX
from colod.record.explain import lost
from colod.record.explain.limits import Reader
from colod.record.explain.placement import Placement, Why
from colod.record.explain.subject import Kind, Subject, find, paths_in_use
from colod.text import printable
from colod.worker import Worker

if TYPE_CHECKING:
    from colod.record.explain.containers import Meter

Reply = dict[str, Any]


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    target: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
    kind: Kind | None = None


class Explainer:
    """Answers on a thread of its own, since a read of /proc or a call to systemd can block."""

    def __init__(
        self,
        context: Context,
        driver: Driver,
        status: Callable[[], Reply],
        recent: Callable[[], Sequence[CpuUse]],
        containers: Callable[[], Sequence[Container]] = tuple,
    ) -> None:
        self._context = context
        self._driver = driver
        self._status = status
        self._recent = recent
        self._containers = containers
        self._meter: Meter | None = None
        self._placement = Placement(driver, context.journal)
        self._worker = Worker("explain")

    def routes(self) -> list[Route]:
        def explain(request: Request) -> Future[Reply]:
            query = request.parameters(_Query)
            status = self._status()
            return self._later(lambda: self._explain(query, request.peer.uid, status), request)

        return [
            Route("GET", "/v1/explain", explain),
            Route("GET", "/v1/usage", lambda request: self._later(self._usage, request)),
        ]

    def _later(self, work: Callable[[], Reply], request: Request) -> Future[Reply]:
        future: Future[Reply] = Future()

        def charged() -> Reply:
            began = time.thread_time()
            try:
                return work()
            finally:
                request.charge(time.thread_time() - began)

        def answer() -> None:
            try:
                future.set_result(charged())
            except Exception as error:
                future.set_exception(error)

        self._worker.submit(answer, future)
        return future

    def _reader(self) -> Reader:
        return Reader(self._context.cgroups, self._context.actuator.values.wanted, self._cores_used())

    def _cores_used(self) -> dict[str, float]:
        return recent[-1].used if (recent := self._recent()) else {}

    def _explain(self, query: _Query, uid: int, status: Reply) -> Reply:
        host = self._context.host()
        try:
            subject = find(host, self._driver, query.target, query.kind, uid, self._containers())
        except UsageError:
            if query.kind is Kind.GROUP or not (loss := lost.last_loss(self._context.events, query.target)):
                raise
            group = host.layout.groups.get(loss.data["group"])
            subject, why = Subject(Kind.UNIT, loss.data["job"], group, ()), []
        else:
            why = self._placement.why(host, subject)
            loss = lost.last_loss(self._context.events, subject.name) if subject.kind is Kind.UNIT else None
        name = subject.group.name if subject.group else None
        why += [Why(None, lost.in_words(loss))] if loss else []
        return {
            "kind": subject.kind,
            "name": printable(subject.name),
            "process_name": printable(subject.running.comm) if subject.running else None,
            "cgroups": [printable(path) for path in subject.paths],
            "job": printable(subject.job.name) if subject.job else None,
            "group": next((group for group in status["groups"] if group["name"] == name), None),
            "why": [{"rule": each.rule, "text": printable(each.text)} for each in why],
            "lost": loss,
            "settings": self._reader().entries(subject.paths, subject.places),
            "oom_score_adj": _oom_score(subject),
            "paused": status["paused"],
            "features": self._features(status),
        }

    def _features(self, status: Reply) -> Reply:
        """Each feature's entry in status, with the newest event of its own."""
        newest = {event.kind.partition(".")[0]: event for event in self._context.events.since()}
        return {name: entry | {"last_event": newest.get(name)} for name, entry in status["features"].items()}

    def _usage(self) -> Reply:
        reader, host = self._reader(), self._context.host()
        return {
            "groups": {name: self._group_usage(reader, group) for name, group in host.layout.groups.items()},
            "containers": self._container_usage(reader, host) if self._containers() else [],
            "pressure": {resource: _pressure(resource) for resource in ("cpu", "memory", "io")},
        }

    def _container_usage(self, reader: Reader, host: HostState) -> list[Reply]:
        from colod.record.explain.containers import Meter

        self._meter = self._meter or Meter(self._context.cgroups)
        return self._meter.usage(host, reader, self._cores_used())

    def _group_usage(self, reader: Reader, group: GroupLayout) -> Reply:
        paths = paths_in_use(group)
        sizes = [self._context.cgroups.working_set(path) for path in paths]
        cores = reader.limit([CPU_MAX, CPUSET], paths)
        return {
            "cpu_limit": cores and round(cores, 3),
            "memory_used": sum(filter(None, sizes)) if sizes and None not in sizes else None,
            "memory_limit": reader.limit([MEMORY_MAX, MEMORY_HIGH], paths),
        }


def _oom_score(subject: Subject) -> int | None:
    with suppress(OSError):
        return int(files.read(f"/proc/{subject.running.pid}/oom_score_adj")) if subject.running else None
    return None


def _pressure(resource: str) -> float | None:
    """The share of the last ten seconds in which some task on the host waited for it."""
    with suppress(OSError, IndexError):
        return round(
            float(files.read(f"/proc/pressure/{resource}").partition("avg10=")[2].split()[0]) / 100, 4
        )
    return None
