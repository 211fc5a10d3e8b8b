"""Refuses reservations that do not fit once they are counted in whole cores."""

import msgspec

from colod.config import Config
from colod.config.keys import InvalidError
from colod.control.cores.placement import managed_cores, place
from colod.cpulist import format_cpus
from colod.model.topology import Core, Topology


def check_cores(config: Config, topology: Topology, present: frozenset[int]) -> None:
    """An offline CPU counts as a core of its own, so that hotplug never keeps colod from starting."""
    away = tuple(Core((cpu,)) for cpu in sorted(present - topology.online))
    topology = msgspec.structs.replace(topology, cores=topology.cores + away)
    cores = managed_cores(config, topology)
    _check_siblings(config, cores)
    reserved = place(config, topology, {})
    short = next(
        (name for name, reservation in reserved.items() if len(reservation.cpus) < reservation.asked), None
    )
    if short is None:
        return
    width, managed = max(len(core.cpus) for core in cores), {cpu for core in cores for cpu in core.cpus}
    terms = []
    for name, reservation in reserved.items():
        if isinstance(named := config.groups[name].cpus, frozenset):
            held = {cpu for core in cores if not named.isdisjoint(core.cpus) for cpu in core.cpus}
            count = len(held - topology.isolated)
        else:
            count = (
                len(reservation.held) + -(-max(0, reservation.asked - len(reservation.held)) // width) * width
            )
        terms.append(
            f"{count} ({name}{'' if count == reservation.asked else f', which asks for {reservation.asked}'})"
        )
    isolated = managed & topology.isolated
    cause = f"in whole cores, reservations take {' + '.join(terms)} of {len(managed - isolated)} CPUs"
    if isolated:
        cause += f" ({len(managed)} less the isolated {format_cpus(isolated)})"
    hint = "reserve fewer" + (", or name isolated CPUs" if isolated else "")
    raise InvalidError(("groups", short, "cpus"), f"{cause}, which leaves no shared pool", hint)


def _check_siblings(config: Config, cores: list[Core]) -> None:
    named = {name: group.cpus for name, group in config.groups.items() if isinstance(group.cpus, frozenset)}
    for core in cores:
        owners = [name for name, cpus in named.items() if not cpus.isdisjoint(core.cpus)]
        if len(owners) > 1:
            raise InvalidError(
                ("groups", owners[1], "cpus"),
                f"CPUs {format_cpus(core.cpus)} are one physical core, which {owners[0]} and {owners[1]} both name",
                "give each group whole cores; `colodctl topology` or `lscpu -e` shows them",
            )
