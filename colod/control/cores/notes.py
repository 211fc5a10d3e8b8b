"""Puts what BE gains and loses on record, with the numbers behind it, at a rate that can be stored."""

import math
from collections.abc import Mapping

from colod.config import Config
from colod.control.cores import lending
from colod.control.cores import nodes
from colod.control.cores.lending import Lending
from colod.control.cores.nodes import Node
from colod.control.cores.nodes import Shortage
from colod.control.cores.allowed import CoreMap
from colod.control.cores.allowed import Load
from colod.control.cores.allowed import AllowedCpus
from colod.control.cores.allowed import Why
from colod.cpulist import format_cpus
from colod.events import Events
from colod.model.layout import HostState
from colod.text import size_text

_MOVES_SECONDS = 2.0
_CAUSES = {
    Why.SMT: "a service is busy on their cores",
    Why.NODE_CPU: "their node has no CPU headroom for them",
    Why.NODE_MEMORY: "their node is short of memory",
}


class Recorder:
    def __init__(self, events: Events) -> None:
        self.applied = True  # False while the feature only observes
        self._events = events
        self._closed: dict[int, Why] = {}
        self._closed_at = -math.inf

    def _record(self, kind: str, verb: str, past: str, rest: str, **data: object) -> None:
        message = f"{past if self.applied else f'would {verb}'} {rest}"
        self._events.record(f"cores.{kind}", message, level="debug", applied=self.applied, **data)

    def lending(self, host: HostState, before: Lending, after: Lending, used: Mapping[str, float]) -> None:
        for name in sorted((before.lent ^ after.lent) & host.cores.reserved.keys()):
            reservation, cores = host.cores.reserved[name], used.get(name)
            quiet, cpus = lending.quiet_cores(host.config.cores, reservation), format_cpus(reservation.held)
            use = "its use is unknown" if cores is None else f"it uses {cores:.2f} cores"
            words = ("lend", "lend", "lent") if name in after.lent else ("recall", "take back", "took back")
            self._record(
                *words,
                f"{name}'s CPUs {cpus} {'to' if name in after.lent else 'from'} BE: "
                f"{use}, and is quiet below {quiet:.2f}",
                group=name,
                cpus=cpus,
                used=None if cores is None else round(cores, 3),
                quiet_below=round(quiet, 3),
            )

    def room(self, now: float, core_map: CoreMap, room: AllowedCpus, load: Load) -> None:
        if now - self._closed_at < _MOVES_SECONDS:
            return
        closed = {first: why for first, why in room.closed.items() if why in _CAUSES}
        if closed.keys() == self._closed.keys():
            return
        self._closed, self._closed_at = closed, now
        lost = {
            why: [cpu for core in core_map.cores if closed.get(core.cpus[0]) is why for cpu in core.cpus]
            for why in _CAUSES
        }
        parts = [
            f"not {format_cpus(cpus)}, as {_CAUSES[why]} "
            f"(other work uses {sum(load.others.get(cpu, 0.0) for cpu in cpus):.2f} of them)"
            for why, cpus in lost.items()
            if cpus
        ]
        self._record(
            "move",
            "give",
            "gave",
            "; ".join([f"BE the CPUs {format_cpus(room.cpus)}", *parts]),
            cpus=format_cpus(room.cpus),
            services_used=round(load.services, 3),
            **{why.value: format_cpus(cpus) for why, cpus in lost.items()},
        )

    def shortage(self, config: Config, before: Shortage, after: Shortage, seen: Mapping[int, Node]) -> None:
        for number, node in seen.items():
            old, new = ((number in each.emptied, number in each.avoided) for each in (before, after))
            if old == new:
                continue
            what = "memory" if new[0] else "CPUs" if new[1] else None
            words = ("node.close", "close", "closed") if what else ("node.open", "open", "opened")
            reserve = nodes.reserve(config, node)
            self._record(
                *words,
                f"{f'the {what} of ' if what else ''}node {number} to BE: its headroom is "
                f"{size_text(node.headroom)}, against a reserve of {size_text(reserve)}",
                node=number,
                headroom=node.headroom,
                reserve=int(reserve),
            )
