"""Follows one engine on a thread of its own, so that no other thread ever waits for it."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import structlog

from colod.host.cgroups.mounts import Cgroups
from colod.host.engines.engine import Engine, Feed
from colod.host.engines.identity import located
from colod.host.engines.wire import EngineError, NoSocketError
from colod.model.containers import Container
from colod.model.status import Problem

_FIRST_RETRY, _LAST_RETRY = 0.5, 4.0
# Podman answers a request for events before it has begun to collect them.
_SECOND_LOOK_SECONDS = 3.0
# Enough for most engines to refuse that request, so that one which does never shows as up.
_HEAD_SECONDS = 0.2

log = structlog.get_logger()


class View(NamedTuple):
    """What is known of an engine. Its containers stay known while it is away."""

    socket: str
    containers: tuple[Container, ...] = ()
    kind: str | None = None  # None until it has answered
    uid: int | None = None
    up: bool = False  # its list was read, and its events are followed
    missing: bool = False  # there is no such socket
    problem: Problem | None = None


class Watcher:
    """Any thread may read `view`, which is replaced whole, and set `rescan`."""

    def __init__(
        self, known: View, timeout: float, rescan: float, cgroups: Cgroups, changed: Callable[[], None]
    ) -> None:
        self.view = known
        self.rescan = rescan
        self._engine = Engine(known.socket, timeout)
        self._cgroups = cgroups
        self._changed = changed
        self._known = {container.id: container for container in known.containers}
        self._unread: dict[str, Problem] = {}  # by ID
        self._feed: Feed | None = None
        self._stopping = threading.Event()
        threading.Thread(target=self._run, name="engine", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        if feed := self._feed:
            feed.interrupt()

    def _run(self) -> None:
        pause = _FIRST_RETRY
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                self._follow()
            except EngineError as error:
                self._publish(False, Problem(error.message, error.hint), isinstance(error, NoSocketError))
            except Exception as error:
                cause = f"following {self.view.socket} failed with {type(error).__name__}"
                if not self.view.problem or self.view.problem.cause != cause:
                    log.exception("following an engine failed; trying again", socket=self.view.socket)
                self._publish(False, Problem(cause, "see the log, and report it as a bug"))
            pause = _FIRST_RETRY if time.monotonic() - began > _LAST_RETRY else min(2 * pause, _LAST_RETRY)
            self._stopping.wait(pause)

    def _follow(self) -> None:
        """The events are asked for before the list, so that no container starts unseen between the two."""
        with closing(self._engine.events()) as feed:
            self._feed = feed
            feed.begin(_HEAD_SECONDS)
            self._scan(anew=True)
            due = time.monotonic() + min(self.rescan, _SECOND_LOOK_SECONDS)
            while not self._stopping.is_set():
                for id in feed.changed(due - time.monotonic()):
                    self._look(id)
                if time.monotonic() >= due:
                    self._scan(anew=False)
                    due = time.monotonic() + self.rescan

    def _scan(self, anew: bool) -> None:
        running = dict.fromkeys(self._engine.running()[: self._engine.most_containers + 1])
        self._unread = {id: problem for id, problem in self._unread.items() if id in running}
        for id in self._known.keys() - running.keys():
            self._forget(id)
        # One that hung the engine last time goes last, and so delays no other.
        for id in sorted(running, key=lambda id: id in self._unread):
            due = anew or id not in self._known or id in self._unread or self._known[id].flaw
            if due and not self._stopping.is_set():
                self._look(id)
        self._publish(True, next(iter(self._unread.values()), None))

    def _look(self, id: str) -> None:
        engine, most = self._engine, self._engine.most_containers
        self._unread.pop(id, None)
        try:
            if (found := engine.inspect(id)) is None:
                self._forget(id)
            elif id not in self._known and len(self._known) >= most:
                cause = f"{engine.socket} runs over {most} containers, and the rest are in no group"
                raise EngineError(cause, "run fewer")
            elif not (container := located(self._cgroups, *found)).flaw or not self._lives(id):
                self._known[id] = container
        except EngineError as error:
            if len(self._unread) < most:
                self._unread[id] = Problem(f"container {id[:12]}: {error.message}", error.hint)
        self._publish(self.view.up, next(iter(self._unread.values()), None))

    def _lives(self, id: str) -> bool:
        known = self._known.get(id)
        return bool(known and known.path and self._cgroups.primary.populated(known.path))

    def _forget(self, id: str) -> None:
        """Podman no longer lists a container that it is stopping, but its limits have to last until the end."""
        if not self._lives(id):
            self._known.pop(id, None)

    def _publish(self, up: bool, problem: Problem | None, missing: bool = False) -> None:
        engine, before = self._engine, self.view
        self.view = View(
            engine.socket, tuple(self._known.values()), engine.kind, engine.uid, up, missing, problem
        )
        if self.view != before and not self._stopping.is_set():
            self._changed()
