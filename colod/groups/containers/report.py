"""What status says about engines and containers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from colod.config import Config
from colod.host.engines.watcher import View
from colod.model.layout import GroupLayout, HostState
from colod.model.status import FeatureStatus, Problem, State
from colod.text import printable


def is_expected(config: Config, view: View) -> bool:
    """Whether its problem is the host's. A user's engine that a glob has found is that user's affair."""
    if config.containers.sockets is not None:
        return view.socket in config.containers.sockets or view.uid == 0
    never_there = view.missing and view.kind is None
    return view.socket in config.engine_sockets() and not never_there


def status(host: HostState, views: Sequence[View], left_out: int) -> FeatureStatus:
    config = host.config
    present = [view for view in views if is_expected(config, view) or not view.missing or view.containers]
    jobs = (job for group in host.layout.groups.values() for job in group.jobs)
    taken = Counter(job.container.socket for job in jobs if job.container)
    figures = {"engines": [_figures(view, taken[view.socket]) for view in present]}
    problems = [view.problem for view in present if view.problem and is_expected(config, view)]
    if left_out:
        cause = f"there are too many engines, so {left_out} are not followed"
        problems.append(Problem(cause, "name those that matter in containers.sockets"))
    if not present:
        places = " or ".join(config.engine_sockets()) or "any place, since containers.sockets is empty"
        remedy = "start Docker or podman.socket, or name the socket in containers.sockets"
        problems.append(Problem(f"there is no engine socket at {places}", remedy))
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        return FeatureStatus(State.DEGRADED, problems[0].cause + more, problems[0].remedy, figures)
    return FeatureStatus(
        State.ACTIVE, "; ".join(_summary(v, taken[v.socket]) for v in present), None, figures
    )


def _summary(view: View, taken: int) -> str:
    if view.problem:
        return view.problem.cause
    if not view.up:
        return f"asking {view.socket}"
    whose = f"user {view.uid}'s " if view.uid else ""
    return f"{taken} of the {len(view.containers)} containers of {whose}{view.kind} are in groups"


def _figures(view: View, taken: int) -> dict[str, Any]:
    known = view.up or bool(view.containers)
    return {
        "name": printable(view.socket),
        "engine": view.kind,
        "uid": view.uid,
        "up": view.up,
        "running": len(view.containers) if known else None,
        "in_groups": taken,
        "problem": printable(view.problem.cause) if view.problem else None,
    }


def group_figures(group: GroupLayout) -> dict[str, Any]:
    cgroups = {job.cgroup for job in group.jobs if job.container}
    counts = {"count": len(cgroups), "in_place": len(cgroups.intersection(group.in_place))}
    return {"containers": counts} if cgroups else {}
