"""Eviction on the socket: by hand, and what became of a job."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from colod.api.messages import Request, Route
from colod.apply.context import Context
from colod.apply.evict.backend import EvictBackend
from colod.config import Qos
from colod.control.evict.controller import EvictController
from colod.control.evict.needs import Need, Trigger
from colod.core.engine import View
from colod.errors import ColodError, UsageError
from colod.model.layout import HostState, Job, is_within
from colod.text import printable

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]


class _EvictBody(msgspec.Struct, forbid_unknown_fields=True):
    job: _Name  # its name, a container's ID, or the PID of one of its processes
    reason: Annotated[str, msgspec.Meta(max_length=200)] = ""
    now: bool = False
    retry: bool = True


class _EvictionsQuery(msgspec.Struct, forbid_unknown_fields=True):
    job: _Name
    after: Annotated[int, msgspec.Meta(ge=0)] = 0


def routes(context: Context, evictions: EvictBackend, view: Callable[[], View]) -> list[Route]:
    def by_hand(request: Request) -> dict[str, Any]:
        body, after = request.json(_EvictBody), context.events.newest
        job = find_job(context, context.host(), body.job)
        reason = "an administrator asked for it" + (f": {printable(body.reason)}" if body.reason else "")
        if not context.host().config.evict.enabled:
            raise ColodError("eviction is disabled in the config", "set enabled = true in [evict]")
        applied = view().outcomes[EvictController.name].acts  # a pause does not hold an administrator back
        evictions.by_hand(
            context.host(), job, Need(Trigger.MANUAL, reason, retry=body.retry), body.now, applied
        )
        return {"job": printable(job.name), "group": job.group, "applied": applied, "after": after}

    def history(request: Request) -> dict[str, Any]:
        query = request.parameters(_EvictionsQuery)
        events = (event for event in context.events.since(query.after) if event.kind.startswith("evict."))
        return {"events": [event for event in events if event.data.get("job") == query.job]}

    return [Route("POST", "/v1/evictions", by_hand, root_only=True), Route("GET", "/v1/evictions", history)]


def find_job(context: Context, host: HostState, name: str, done: str = "evicted") -> Job:
    place = "/"
    with suppress(OSError):
        if name.isascii() and name.isdigit():
            place = context.cgroups.locate(int(name)).get(context.cgroups.primary.key, "/")

    def meant(job: Job) -> bool:
        return job.name in (name, f"{name}.service") or is_within(place, job.cgroup.path)

    jobs = [job for group in host.layout.groups.values() for job in group.jobs]
    by_path = {job.cgroup.path: job for job in jobs}
    found = [by_path.get(job.part_of, job) for job in jobs if meant(job)][:1]
    found = found or [job for job in jobs if job.label == name and job.part_of not in by_path]
    found = found or [job for job in jobs if job.container and job.container.answers_to(name)]
    if not found:
        hint = "give one of its PIDs, or its name from `colodctl groups --json`"
        raise UsageError(f"there is no BE job {name!r}", hint)
    if len(found) > 1:
        raise UsageError(f"{name} could be {found[0].name} or {found[1].name}", "give the whole name")
    if (qos := host.layout.groups[found[0].group].qos) is not Qos.BE:
        raise UsageError(f"{name} is in the {qos} group {found[0].group}, and only BE is ever {done}")
    return found[0]
