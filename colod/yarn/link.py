"""The bridge's side of colod's socket."""

import http.client
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

import msgspec

from colod.ctl.client import MAX_REPLY_BYTES, connect
from colod.errors import ColodError
from colod.yarn.sizing import Offer

T = TypeVar("T")

_CALL_SECONDS = 10.0
_SILENT_SECONDS = 15.0  # three heartbeats
_RECONNECT_SECONDS = 0.5
_MAX_LINE_BYTES = 1 << 20


class Job(msgspec.Struct):
    job: str
    name: str | None  # the container
    last: bool
    held: bool


class Notice(msgspec.Struct):
    id: int
    job: str
    exact: bool
    trigger: str
    reason: str
    claimed: bool


class Manager(msgspec.Struct):
    user: str
    unit: str | None
    kill_starved: bool


class View(msgspec.Struct):
    cgroup: str
    manager: Manager
    cgroups: list[str]
    on_starvation: str
    jobs: list[Job]
    notice: Notice | None


class _Event(msgspec.Struct):
    id: int
    kind: str
    data: dict[str, Any]


class _Line(msgspec.Struct):
    type: str
    verdict: str | None = None
    batch_cpu: Annotated[float, msgspec.Meta(ge=0)] | None = None
    batch_memory: Annotated[int, msgspec.Meta(ge=0)] | None = None
    event: _Event | None = None


class _Refusal(msgspec.Struct):
    error: str
    hint: str


class Link:
    def __init__(self, path: str, group: str) -> None:
        self.news = threading.Event()
        # The stream's thread sets these.
        self.offer: Offer | None = None  # None while colod is away
        self.problem: ColodError | None = None
        self.can_preempt = False  # the bridge sets this; a claim that it cannot act on would only delay
        self._path = path
        self._group = group

    @contextmanager
    def _open(self, route: str, body: object, timeout: float) -> Iterator[http.client.HTTPResponse]:
        connection = http.client.HTTPConnection("localhost")
        try:
            connection.sock = connect(self._path, timeout)
        except OSError:
            raise self._away() from None
        try:
            connection.request("POST" if body else "GET", route, msgspec.json.encode(body) if body else None)
            with connection.getresponse() as response:
                if response.status != 200:
                    refusal = msgspec.json.decode(response.read(MAX_REPLY_BYTES), type=_Refusal)
                    raise ColodError(f"colod refused: {refusal.error}", refusal.hint)
                yield response
        except (OSError, http.client.HTTPException):
            raise self._away() from None
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise ColodError(f"{self._path} sent a malformed reply: {error}") from None
        finally:
            connection.close()

    def _away(self) -> ColodError:
        return ColodError(f"colod does not answer on {self._path}", "start it, or correct socket")

    def _call(self, route: str, shape: type[T], body: dict[str, Any] | None = None) -> T:
        with self._open(route, body and {"group": self._group, **body}, _CALL_SECONDS) as response:
            return msgspec.json.decode(response.read(MAX_REPLY_BYTES), type=shape)

    def view(self) -> View:
        return self._call(f"/v1/manager?{urlencode({'group': self._group})}", View)

    def register(self, pid: int, container: str) -> None:
        self._call("/v1/jobs", dict, {"pid": pid, "name": container})

    def put_last(self, jobs: list[str]) -> None:
        self._call("/v1/manager/order", dict, {"last": jobs})

    def claim(self, notice: int, seconds: float | None = None) -> None:
        with suppress(ColodError):  # it has closed meanwhile
            self._call("/v1/manager/claim", dict, {"notice": notice, "seconds": seconds})

    def act(self, notice: int, job: str, action: str) -> bool:
        """False if the notice has closed."""
        with suppress(ColodError):
            self._call("/v1/manager/act", dict, {"notice": notice, "job": job, "action": action})
            return True
        return False

    def listen(self) -> None:
        threading.Thread(target=self._follow, name="stream", daemon=True).start()

    def _follow(self) -> None:
        while True:
            try:
                self._read_stream()
                self.problem = self._away()
            except ColodError as error:
                self.problem = error
            if self.offer:
                self.offer = None
                self.news.set()
            time.sleep(_RECONNECT_SECONDS)

    def _read_stream(self) -> None:
        verdict = capacity = None
        with self._open("/v1/stream", None, _SILENT_SECONDS) as response:
            while text := response.readline(_MAX_LINE_BYTES):
                line = msgspec.json.decode(text, type=_Line)
                verdict = line.verdict or verdict
                if line.batch_cpu is not None and line.batch_memory is not None:
                    capacity = line.batch_cpu, line.batch_memory
                if verdict and capacity:
                    self.offer, self.problem = Offer(*capacity, verdict == "hot"), None
                event = line.event
                ours = event and event.kind == "evict.notice" and event.data.get("group") == self._group
                if event and ours and self.can_preempt:
                    # From this thread, since the other may be waiting for a ResourceManager that is away.
                    self.claim(event.id)
                if line.type != "heartbeat":
                    self.news.set()
