"""`colodctl evict`: asks for an eviction, and waits until it is over."""

import time
from typing import Any
from urllib.parse import urlencode

from colod.ctl.client import call
from colod.errors import ColodError

_POLL_SECONDS = 0.2


def events_about(socket: str, job: str, after: int = 0) -> dict[str, Any]:
    """The newest event of each kind about the job's eviction."""
    reply = call(socket, "GET", f"/v1/evictions?{urlencode({'job': job, 'after': after})}")
    return {event["kind"]: event for event in reply["events"]}


def evict(socket: str, job: str, reason: str, now: bool, retry: bool) -> dict[str, Any]:
    reply = call(socket, "POST", "/v1/evictions", {"job": job, "reason": reason, "now": now, "retry": retry})
    if not reply["applied"]:
        raise ColodError(f"{reply['job']} stays, because eviction only observes", "see observe in [evict]")
    while not (end := events_about(socket, reply["job"], reply["after"]).get("evict.end")):
        time.sleep(_POLL_SECONDS)
    if not end["data"]["ended"]:
        raise ColodError(end["message"])
    return dict(end)
