"""The routes under /v1/."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Annotated, Any

import msgspec

from colod.api.messages import Request, Route
from colod.api.pools import Rank
from colod.apply.context import Context
from colod.daemon.loop import Loop
from colod.daemon.pause import Pause
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.daemon.report import Reporter
from colod.events import KEPT_IN_MEMORY, Events

MAX_PAUSE_SECONDS = 366 * 86400


class _EventsQuery(msgspec.Struct, forbid_unknown_fields=True):
    after: Annotated[int, msgspec.Meta(ge=0)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=KEPT_IN_MEMORY)] = 100
    kind: str = ""


class _PauseBody(msgspec.Struct, forbid_unknown_fields=True):
    seconds: Annotated[float, msgspec.Meta(gt=0, le=MAX_PAUSE_SECONDS)] | None = None


class Ranks:
    """Gives the users that the config names a part of the socket which others cannot crowd."""

    def __init__(self, context: Context, reconciling: ReconcilerThread) -> None:
        self._context, self._reconciling = context, reconciling
        self._config: object = None
        self._uids: object = None
        self._ranks: dict[int | None, Rank] = {}

    def of(self, uid: int) -> Rank:
        config, uids = self._context.host().config, self._reconciling.uids
        if config is not self._config or uids is not self._uids:
            self._config, self._uids, groups = config, uids, config.groups.values()
            self._ranks = {uids.get(user): Rank.ALLOWED for group in groups for user in group.allow_users}
            self._ranks |= {uids.get(group.manager.user or ""): Rank.MANAGER for group in groups}
        return self._ranks.get(uid, Rank.OTHER)


def routes(
    reporter: Reporter,
    events: Events,
    reconciling: ReconcilerThread,
    loop: Loop,
    pause: Pause,
    reload: Callable[[], bool],
) -> list[Route]:
    def list_events(request: Request) -> dict[str, Any]:
        query = request.parameters(_EventsQuery)
        return {
            "events": [e for e in events.since(query.after) if e.kind.startswith(query.kind)][-query.limit :]
        }

    def do_reload() -> dict[str, bool]:
        return {"reloaded": True, "changed": reload()}

    def begin_pause(request: Request) -> Future[dict[str, Any]]:
        seconds = request.json(_PauseBody).seconds

        def begin() -> dict[str, Any]:
            stored = pause.begin(seconds)
            loop.settle()
            return {
                "paused": True,
                "paused_until": pause.state.until if pause.state else None,
                "stored": stored,
            }

        return reconciling.call(begin)

    def end_pause() -> dict[str, Any]:
        stored = pause.end("by request")
        loop.settle()
        return {"paused": False, "stored": stored}

    return [
        Route("GET", "/v1/status", lambda _: reporter.status()),
        Route("GET", "/v1/groups", lambda _: {"groups": reporter.groups()}),
        Route("GET", "/v1/events", list_events),
        Route("POST", "/v1/reload", lambda _: reconciling.call(do_reload), root_only=True),
        Route("POST", "/v1/pause", begin_pause, root_only=True),
        Route("POST", "/v1/resume", lambda _: reconciling.call(end_pause), root_only=True),
    ]
