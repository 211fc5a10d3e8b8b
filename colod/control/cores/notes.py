"""Tells of the cores and nodes that BE gains and loses, with the numbers behind it."""

from collections.abc import Iterator, Mapping

from colod.config import Config
from colod.control.cores import lending, nodes
from colod.control.cores.allowed import AllowedCpus, CoreMap, Load, Why
from colod.control.cores.lending import Lending
from colod.control.cores.nodes import Node, Shortage
from colod.core.controller import Note, act_note
from colod.cpulist import format_cpus
from colod.model.layout import HostState
from colod.text import size_text

_CAUSES = {
    Why.SMT: "a service is busy on their cores",
    Why.NODE_CPU: "their node has no CPU headroom for them",
    Why.NODE_MEMORY: "their node is short of memory",
}


def lent(host: HostState, before: Lending, after: Lending, used: Mapping[str, float]) -> Iterator[Note]:
    for name in sorted((before.lent ^ after.lent) & host.cores.reserved.keys()):
        reservation, cores = host.cores.reserved[name], used.get(name)
        quiet, cpus = lending.quiet_cores(host.config.cores, reservation), format_cpus(reservation.held)
        use = "its use is unknown" if cores is None else f"it uses {cores:.2f} cores"
        words = (
            ("cores.lend", "lend", "lent")
            if name in after.lent
            else ("cores.recall", "take back", "took back")
        )
        yield act_note(
            *words,
            f"{name}'s CPUs {cpus} {'to' if name in after.lent else 'from'} BE: {use}, and is quiet below {quiet:.2f}",
            group=name,
            cpus=cpus,
            used=None if cores is None else round(cores, 3),
            quiet_below=round(quiet, 3),
        )


def lost_cores(allowed: AllowedCpus) -> frozenset[int]:
    """Those that are closed for their load, each by its first CPU."""
    return frozenset(first for first, why in allowed.closed.items() if why in _CAUSES)


def moved(core_map: CoreMap, allowed: AllowedCpus, load: Load) -> Note:
    lost = {
        why: [cpu for core in core_map.cores if allowed.closed.get(core.cpus[0]) is why for cpu in core.cpus]
        for why in _CAUSES
    }
    parts = [
        f"not {format_cpus(cpus)}, as {_CAUSES[why]} "
        f"(other work uses {sum(load.others.get(cpu, 0.0) for cpu in cpus):.2f} of them)"
        for why, cpus in lost.items()
        if cpus
    ]
    return act_note(
        "cores.move",
        "give",
        "gave",
        "; ".join([f"BE the CPUs {format_cpus(allowed.cpus)}", *parts]),
        cpus=format_cpus(allowed.cpus),
        services_used=round(load.services, 3),
        **{why.value: format_cpus(cpus) for why, cpus in lost.items()},
    )


def closed_nodes(
    config: Config, before: Shortage, after: Shortage, seen: Mapping[int, Node]
) -> Iterator[Note]:
    for number, node in seen.items():
        old, new = ((number in each.emptied, number in each.avoided) for each in (before, after))
        if old != new:
            what, reserve = "memory" if new[0] else "CPUs" if new[1] else None, nodes.reserve(config, node)
            words = ("cores.node.close", "close", "closed") if what else ("cores.node.open", "open", "opened")
            yield act_note(
                *words,
                f"{f'the {what} of ' if what else ''}node {number} to BE: its headroom is "
                f"{size_text(node.headroom)}, against a reserve of {size_text(reserve)}",
                node=number,
                headroom=node.headroom,
                reserve=int(reserve),
            )
