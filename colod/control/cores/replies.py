"""Builds what the socket says about cores and nodes."""

from collections.abc import Iterator, Mapping
from typing import Any

from colod.config.groups import Qos
from colod.control.cores import allowed, standing
from colod.control.cores.allowed import AllowedCpus, Load
from colod.control.cores.nodes import Shortage
from colod.core.readings.cores import CoreUse, Locality, NodeMemory
from colod.cpulist import format_cpus
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.model.topology import Core


def status(
    host: HostState, current: AllowedCpus | None, lent: frozenset[str], use: CoreUse | None
) -> FeatureStatus:
    config, shape, reserved = host.config, host.cores.topology, standing.held(host, Qos.LSE, Qos.LSR)
    smt, numa = standing.smt_method(config, shape), standing.guards_nodes(config, shape)
    figures = {
        "reserved_cpus": format_cpus(reserved) or None,
        "be_cpus": format_cpus(current.cpus) if current else None,
        "lent": sorted(lent),
        "smt": smt,
        "numa": numa,
    }
    if problems := list(_problems(host, use)):
        return degraded(problems, figures)
    parts = {
        f"CPUs {format_cpus(reserved)} are reserved": reserved,
        "work that no group claims may still use them": reserved and not config.cores.confine_system,
        f"BE borrows those of {', '.join(sorted(lent))}": lent,
        f"BE is kept off services' SMT siblings by {(smt or '').replace('_', ' ')}": smt,
        "each NUMA node keeps headroom": numa,
    }
    if not any(parts.values()):
        reason = "no group reserves CPUs, and no SMT sibling or NUMA node has to be kept from BE"
        return FeatureStatus(State.OFF, reason, figures=figures)
    return FeatureStatus(State.ACTIVE, "; ".join(filter(parts.get, parts)), figures=figures)


def _problems(host: HostState, use: CoreUse | None) -> Iterator[Problem]:
    for group in host.layout.service_groups():
        held = host.cores.reserved.get(group.name)
        if held is None and group.qos is not Qos.LS:
            cause = f"the {group.qos} group {group.name} reserves no CPUs, so it runs as LS"
            yield Problem(cause, f"set groups.{group.name}.cpus")
        if held and len(held.cpus) < held.asked:
            yield Problem(
                f"group {group.name} has {len(held.cpus)} of the {held.asked} CPUs that it asks for, "
                "because CPUs are offline",
                "bring them online, or change the reservation",
            )
        for job in (job for job in group.jobs if held and group.own and job.cgroup in group.in_place):
            yield Problem(
                f"{job.name} runs outside group {group.name}'s slice, and so not on its reserved cores",
                "start it with the --cgroup-parent that the group's notes give"
                if job.container
                else f"run `colodctl drop-ins --install`, and restart {job.cgroup.unit}",
            )
    yield from host.cores.problems
    if use and use.problem:
        yield Problem(
            f"{use.problem}, so where services are busy is only estimated",
            "allow perf_event_open, and mount perf_event on cgroup v2",
        )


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
    host: HostState,
    current: AllowedCpus | None,
    load: Load,
    shortage: Shortage,
    places: Mapping[str, Locality],
    memory: Mapping[int, NodeMemory],
) -> dict[str, Any]:
    config, shape, others, managed = (
        host.config,
        host.cores.topology,
        load.others,
        frozenset(host.machine.cpus),
    )
    holders = {cpu: name for name, reservation in host.cores.reserved.items() for cpu in reservation.held}
    batch = current.cpus if current else standing.for_batch(host) if host.layout.be else frozenset()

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
        "isolated": sorted(shape.isolated),
        "nodes": [node(number) for number in sorted(shape.memory_nodes | {c.node for c in shape.cores})],
        "groups": [
            {"name": name, "qos": group.qos, **group_figures(host, name, places.get(name))}
            for name, group in host.layout.groups.items()
        ],
    }
