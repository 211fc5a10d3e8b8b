"""The part of Docker's API that colod uses, which Podman serves too. Every call blocks."""

import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import quote

import h11
import msgspec

from colod.host.engines.wire import EngineError, Exchange, malformed
from colod.model.containers import Container

T = TypeVar("T")

_ID = r"\A[0-9a-f]{64}\Z"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}")
_EVENTS = "/events?filters=" + quote('{"type":["container"]}')
_CHANGES = frozenset({"start", "restart", "restore", "rename", "update", "die"})
_MOST_EVENT_BYTES = 1 << 20
_MOST_IMAGE_LENGTH = 512


class _Allowance(NamedTuple):
    """What one engine may cost."""

    containers: int
    reply_bytes: int
    labels: int  # of each container; the shortest are kept
    label_length: int
    rest: float  # its thread sleeps for this many times the CPU time that it has used


_ROOTS = _Allowance(2000, 16 << 20, 1000, 8192, 0.0)
_A_USERS = _Allowance(64, 1 << 20, 100, 256, 20.0)


class _Listed(msgspec.Struct, rename="pascal"):
    id: Annotated[str, msgspec.Meta(pattern=_ID)]


class _State(msgspec.Struct, rename="pascal"):
    pid: Annotated[int, msgspec.Meta(ge=0, le=2**31)]
    exit_code: int = 0


class _Config(msgspec.Struct, rename="pascal"):
    image: str = ""
    labels: dict[str, str] | None = None


class _HostConfig(msgspec.Struct, rename="pascal"):
    cpu_shares: int | None = None


class _Inspected(msgspec.Struct, rename="pascal"):
    """The reply also holds the command and the environment, which are never decoded."""

    name: str
    state: _State
    config: _Config
    host_config: _HostConfig = msgspec.field(default_factory=_HostConfig)


class _Actor(msgspec.Struct, rename="upper"):
    id: str = ""


class _Event(msgspec.Struct, rename="pascal"):
    action: str = ""
    actor: _Actor = msgspec.field(default_factory=_Actor)


class _Refusal(msgspec.Struct):
    message: str


class Engine:
    """For one thread. Every failure is an EngineError."""

    def __init__(self, socket: str, timeout: float) -> None:
        self.socket = socket
        # As of the last reply.
        self.kind: str | None = None
        self.uid: int | None = None
        self._timeout = timeout
        self._rested: float | None = None

    @property
    def most_containers(self) -> int:
        return self._allowance.containers

    @property
    def _allowance(self) -> _Allowance:
        return _ROOTS if self.uid == 0 else _A_USERS

    def ping(self) -> None:
        self._call("GET", "/_ping", 200)

    def running(self) -> list[str]:
        _, body = self._call("GET", "/containers/json", 200)
        return [each.id for each in _decoded(self.socket, body, list[_Listed])]

    def inspect(self, id: str) -> tuple[Container, int] | None:
        """The container, still without its cgroup, and what is said to be its PID. None unless it runs."""
        try:
            status, body = self._call("GET", f"/containers/{id}/json", 200, 404)
        except EngineError as error:
            # Podman's answer for one that is removed during the request is a 500.
            if error.message.endswith("no such container"):
                return None
            raise
        if status == 404 or not (found := _decoded(self.socket, body, _Inspected)).state.pid:
            return None
        assert self.kind and self.uid is not None
        name, allowed = found.name.removeprefix("/"), self._allowance
        sized = sorted(
            (len(key) + len(value), key, value) for key, value in (found.config.labels or {}).items()
        )
        container = Container(
            id,
            name if _NAME.fullmatch(name) else id[:12],
            found.config.image[:_MOST_IMAGE_LENGTH],
            tuple(
                (key, value) for size, key, value in sized[: allowed.labels] if size <= allowed.label_length
            ),
            self.kind,
            self.socket,
            self.uid,
            weighted=bool(found.host_config.cpu_shares),
        )
        return container, found.state.pid

    def stop(self, id: str, grace: int) -> bool:
        """Returns once it has ended. False if it was not running, so that its restart policy still applies."""
        return (
            self._call("POST", f"/containers/{id}/stop?t={grace}", 200, 204, 304, 404, wait=grace)[0] != 304
        )

    def start(self, id: str) -> None:
        self._call("POST", f"/containers/{id}/start", 200, 204, 304)

    def exit_status(self, id: str) -> int:
        """Of its last run; 0 while it runs."""
        _, body = self._call("GET", f"/containers/{id}/json", 200)
        state = _decoded(self.socket, body, _Inspected).state
        return 0 if state.pid else state.exit_code

    def events(self) -> "Feed":
        """It does not wait for the reply, which Podman 5.2 begins only with the first event."""
        exchange = Exchange(self.socket, "GET", _EVENTS, self._timeout, self._rest)
        return Feed(
            self.socket, exchange, lambda head: self._accept(exchange, head, f"GET {_EVENTS}", (200,))
        )

    def _call(self, method: str, target: str, *expected: int, wait: float = 0.0) -> tuple[int, bytes]:
        with closing(Exchange(self.socket, method, target, self._timeout + wait, self._rest)) as exchange:
            self._accept(exchange, head := exchange.head(), f"{method} {target}", expected)
            return head.status_code, exchange.body(self._allowance.reply_bytes)

    def _accept(
        self, exchange: Exchange, head: h11.Response, request: str, expected: tuple[int, ...]
    ) -> None:
        self.uid = exchange.uid
        self.kind = "podman" if b"libpod-api-version" in dict(head.headers) else "docker"
        if head.status_code in expected:
            return
        said = ""
        with suppress(EngineError):
            said = f": {_decoded(self.socket, exchange.body(1 << 16), _Refusal).message[-200:]}"
        cause = f"{self.socket} answered {request.partition('?')[0]} with {head.status_code}{said}"
        raise EngineError(cause, "see its log")

    def _rest(self, uid: int) -> float:
        used, self._rested = time.thread_time() - (self._rested or time.thread_time()), time.thread_time()
        if seconds := max(0.0, used) * (_A_USERS if uid else _ROOTS).rest:
            time.sleep(seconds)
        return seconds


class Feed:
    """An engine's events, one JSON object a line."""

    def __init__(self, socket: str, exchange: Exchange, accept: Callable[[h11.Response], None]) -> None:
        self.interrupt, self.close = exchange.interrupt, exchange.close
        self._socket = socket
        self._exchange = exchange
        self._accept = accept
        self._begun = False
        self._partial = b""

    def begin(self, seconds: float) -> bool:
        """Waits for the head of the reply, and tells whether it has come."""
        if not self._begun and (head := self._exchange.head_within(seconds)):
            self._accept(head)
            self._begun = True
        return self._begun

    def changed(self, seconds: float) -> list[str]:
        """Waits for events, and returns the IDs of the containers that they call for another look at."""
        deadline = time.monotonic() + seconds
        if not self.begin(seconds):
            return []
        piece = self._exchange.piece(deadline - time.monotonic())
        *lines, self._partial = (self._partial + piece).split(b"\n")
        if len(self._partial) > _MOST_EVENT_BYTES:
            raise malformed(self._socket, f"an event is longer than {_MOST_EVENT_BYTES} bytes")
        events = (_decoded(self._socket, line, _Event) for line in lines if line.strip())
        ids = list(dict.fromkeys(event.actor.id for event in events if event.action in _CHANGES))
        if not all(re.match(_ID, id) for id in ids):
            raise malformed(self._socket, "an event has no container ID")
        return ids


def _decoded(socket: str, data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise malformed(socket, error) from None
