"""The routes by which a BE group's manager takes charge of its jobs' eviction."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from colod.api.messages import Request, Route
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.control.evict.cpu import action_for
from colod.control.evict.controller import EvictFeature
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.groups.members.registry import label_of
from colod.groups.members.registry import require_manager
from colod.model.layout import GroupLayout
from colod.text import printable

_Name = Annotated[str, msgspec.Meta(max_length=256)]


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    group: _Name


class _Claim(_Group):
    notice: int
    seconds: Annotated[float, msgspec.Meta(ge=0)] | None = None


class _Order(_Group):
    last: list[_Name]


def manager_routes(context: Context, keeper: ReconcilerThread, features: Sequence[Feature]) -> list[Route]:
    charge = next(feature for feature in features if isinstance(feature, EvictFeature)).charge

    def managed(request: Request, name: str) -> GroupLayout:
        return require_manager(context.host(), name, request.peer.uid, keeper.uids)

    def view(request: Request) -> dict[str, Any]:
        host, name = context.host(), request.parameters(_Group).group
        group = require_manager(host, name, request.peer.uid, keeper.uids)
        last = charge.last.get(name, frozenset())
        return {
            "group": name,
            "cgroup": group.own.path if group.own else None,
            "manager": host.config.groups[name].manager,
            "on_starvation": action_for(host.config, name),
            "jobs": [
                {"job": printable(job.name), "name": label_of(job), "last": job.name in last}
                for job in group.jobs
                if context.cgroups.primary.populated(job.cgroup.path)
            ],
            # After the jobs, so that a notice is never shown beside a list that has already answered it.
            "notice": charge.open_notice(name),
        }

    def claim(request: Request) -> dict[str, Any]:
        body = request.json(_Claim)
        return {"seconds_left": charge.claim(managed(request, body.group).name, body.notice, body.seconds)}

    def order(request: Request) -> dict[str, Any]:
        body = request.json(_Order)
        group = managed(request, body.group)
        last = charge.last[group.name] = frozenset(body.last) & {job.name for job in group.jobs}
        return {"last": sorted(last)}

    return [
        Route("GET", "/v1/manager", view),
        Route("POST", "/v1/manager/claim", claim),
        Route("POST", "/v1/manager/order", order),
    ]
