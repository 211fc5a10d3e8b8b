"""Asks the engines what their containers are called. Asking can start an engine, so idle ones are left alone."""

import re
from collections.abc import Iterable, Sequence

from colod.ctl.init.survey import Seen
from colod.host.cgroups.mounts import Cgroups
from colod.host.engines.engine import Engine
from colod.host.engines.identity import located
from colod.host.engines.wire import EngineError
from colod.model.containers import Container
from colod.model.layout import lineage

_PATIENCE = 20.0
_OF_AN_ENGINE = re.compile(r"/(docker-|libpod-(payload-)?)?[0-9a-f]{64}(\.scope)?(/|$)")


def usual_sockets(processes: Iterable[Seen]) -> list[str]:
    """Those of the engines that run these processes, going by their cgroups."""
    found = set()
    for seen in (seen for seen in processes if _OF_AN_ENGINE.search(seen.cgroup)):
        user = re.search(r"/user@(\d+)\.service/", seen.cgroup)
        folder = f"/run/user/{user[1]}" if user else "/run"
        found.add(f"{folder}/podman/podman.sock" if "libpod" in seen.cgroup else f"{folder}/docker.sock")
    return sorted(found)


def named(processes: Sequence[Seen], sockets: Iterable[str], systemd: bool) -> tuple[list[Seen], list[str]]:
    """The processes, each with its container if an engine owns to one; and notes on the rest."""
    cgroups, notes = Cgroups(systemd), []
    containers: dict[str, Container] = {}
    for socket in sockets:
        engine = Engine(socket, _PATIENCE)
        try:
            for found in filter(None, map(engine.inspect, engine.running()[: engine.most_containers])):
                if (container := located(cgroups, *found)).flaw:
                    notes.append(f"{container.job_name} cannot be managed: {container.flaw}.")
                else:
                    containers.setdefault(container.path, container)
        except EngineError as error:
            notes.append(f"Containers are left out: {error}.")
    holders = (
        next((containers[at] for at in lineage(p.cgroup) if at in containers), None) for p in processes
    )
    return [
        seen._replace(container=True, holder=holder) if holder else seen
        for seen, holder in zip(processes, holders, strict=True)
    ], notes
