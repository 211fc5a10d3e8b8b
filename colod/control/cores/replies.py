"""Builds what the socket says about cores and nodes."""

from collections.abc import Mapping
from typing import Any

from colod.control.cores import allowed
from colod.control.cores import standing
from colod.host.cores import sysfs
from colod.host.cores.locality import Locality
from colod.control.cores.steering import Steering
from colod.cpulist import format_cpus
from colod.host.kernel import cpus
from colod.model.layout import HostState
from colod.model.topology import Core


def group_figures(host: HostState, name: str, place: Locality | None) -> dict[str, Any]:
    reservation, by_node = host.cores.reserved.get(name), place.by_node if place else None
    local = remote = None
    if place and place.nodes and by_node is not None:
        local = sum(size for node, size in by_node.items() if node in place.nodes)
        remote = sum(by_node.values()) - local
    return {
        "reserved_cpus": format_cpus(reservation.cpus) if reservation else None,
        "memory_nodes": format_cpus(reservation.nodes) if reservation and name in host.cores.bound else None,
        "memory_local": local,
        "memory_remote": remote,
        "memory_by_node": None if by_node is None else {str(node): size for node, size in by_node.items()},
    }


def topology(
    host: HostState, steering: Steering, places: Mapping[str, Locality], applied: bool
) -> dict[str, Any]:
    config, shape, current = host.config, host.cores.topology, steering.room
    others, shortage, managed = steering.load.others, steering.shortage, frozenset(host.machine.cpus)
    holders = {cpu: name for name, reservation in host.cores.reserved.items() for cpu in reservation.held}
    batch = current.cpus if current else standing.for_batch(host) if host.layout.be else frozenset()
    memory = sysfs.node_memory(shape.memory_nodes)

    def core(core: Core) -> dict[str, Any]:
        holder = next((holders[cpu] for cpu in core.cpus if cpu in holders), None)
        whys = (current.closed[cpu] for cpu in core.cpus if current and cpu in current.closed)
        return {
            "cpus": core.cpus,
            "socket": core.socket,
            "cache": core.cache,
            "managed": not managed.isdisjoint(core.cpus),
            "group": holder,
            "qos": config.groups[holder].qos if holder else None,
            "be": not batch.isdisjoint(core.cpus),
            "closed": next(whys, None),
        }

    def node(number: int) -> dict[str, Any]:
        cores = [each for each in shape.cores if each.node == number]
        own = tuple(cpu for each in cores for cpu in each.cpus if cpu in managed)
        return {
            "node": number,
            "cpu_count": len(own),
            "cpu_headroom": round(allowed.cpu_headroom(config, own, others), 3) if others else None,
            "memory": memory[number].usable if number in memory else None,
            "memory_headroom": memory[number].headroom if number in memory else None,
            "be_memory_closed": number in shortage.emptied,
            "cores": [core(each) for each in cores],
        }

    return {
        "applied": applied,
        "offline": sorted(cpus.present() - shape.online),
        "isolated": sorted(shape.isolated),
        "nodes": [node(number) for number in sorted(shape.memory_nodes | {c.node for c in shape.cores})],
        "groups": [
            {"name": name, "qos": group.qos, **group_figures(host, name, places.get(name))}
            for name, group in host.layout.groups.items()
        ],
    }
