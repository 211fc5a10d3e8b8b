"""The route that `colodctl topology` reads."""

from collections.abc import Callable
from typing import Any

from colod.api.messages import Route
from colod.control.cores import replies
from colod.control.cores.controller import CoresController
from colod.core.engine import View
from colod.host.cores import sysfs
from colod.host.kernel import cpus


def topology_route(newest: Callable[[], View]) -> Route:
    def reply(_: object) -> dict[str, Any]:
        view = newest()
        state, shape, places = (
            view.state_of(CoresController),
            view.host.cores.topology,
            view.snapshot.locality or {},
        )
        return {
            "applied": view.outcomes[CoresController.name].acts,
            "offline": sorted(cpus.present() - shape.online),
            **replies.topology(
                view.host,
                state.allowed,
                state.load,
                state.shortage,
                places,
                sysfs.node_memory(shape.memory_nodes),
            ),
        }

    return Route("GET", "/v1/topology", reply)
