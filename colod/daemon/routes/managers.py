"""The routes by which a BE group's manager takes charge of its jobs' eviction."""

from typing import Annotated, Any, Literal

import msgspec

from colod.api.messages import Request, Route
from colod.apply.context import Context
from colod.apply.evict.backend import EvictBackend
from colod.control.evict.starvation import action_for
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.groups.members.registry import label_of, require_manager
from colod.model.layout import GroupLayout
from colod.text import printable

_Name = Annotated[str, msgspec.Meta(max_length=256)]


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    group: _Name


class _Claim(_Group):
    notice: int
    seconds: Annotated[float, msgspec.Meta(ge=0)] | None = None


class _Act(_Group):
    notice: int
    job: _Name
    action: Literal["freeze", "kill"]


class _Order(_Group):
    last: list[_Name]


def manager_routes(context: Context, reconciling: ReconcilerThread, evictions: EvictBackend) -> list[Route]:
    handoff = evictions.handoff

    def managed(request: Request, name: str) -> GroupLayout:
        return require_manager(context.host(), name, request.peer.uid, reconciling.uids)

    def view(request: Request) -> dict[str, Any]:
        host, name = context.host(), request.parameters(_Group).group
        group = require_manager(host, name, request.peer.uid, reconciling.uids)
        last = evictions.report.go_last.get(name, frozenset())
        return {
            "group": name,
            "cgroup": group.own.path if group.own else None,
            "manager": host.config.groups[name].manager,
            "cgroups": host.config.groups[name].cgroups,
            "on_starvation": action_for(host.config, name),
            "jobs": [
                {
                    "job": printable(job.name),
                    "name": label_of(job),
                    "last": job.name in last,
                    "held": job in evictions.held,
                }
                for job in group.jobs
                if context.cgroups.primary.populated(job.cgroup.path)
            ],
            # After the jobs, so that a notice is never shown beside a list that has already answered it.
            "notice": handoff.open_notice(name),
        }

    def claim(request: Request) -> dict[str, Any]:
        body = request.json(_Claim)
        return {"seconds_left": handoff.claim(managed(request, body.group).name, body.notice, body.seconds)}

    def act(request: Request) -> dict[str, Any]:
        body = request.json(_Act)
        jobs = [job for job in managed(request, body.group).jobs if job.name == body.job and label_of(job)]
        for job in jobs:
            handoff.act(body.notice, job, body.action == "kill")
        return {"found": bool(jobs)}

    def order(request: Request) -> dict[str, Any]:
        body = request.json(_Order)
        group = managed(request, body.group)
        evictions.order(group.name, last := frozenset(body.last) & {job.name for job in group.jobs})
        return {"last": sorted(last)}

    return [
        Route("GET", "/v1/manager", view),
        Route("POST", "/v1/manager/claim", claim),
        Route("POST", "/v1/manager/act", act),
        Route("POST", "/v1/manager/order", order),
    ]
