"""How the host's CPUs share cores, caches and memory, and which of them a group holds."""

import msgspec


class Core(msgspec.Struct, frozen=True):
    """One physical core."""

    cpus: tuple[int, ...]  # its online SMT siblings
    cache: int = 0  # its last-level cache, named by the lowest CPU under it
    node: int = 0
    socket: int = 0


class Topology(msgspec.Struct, frozen=True):
    cores: tuple[Core, ...] = ()
    isolated: frozenset[int] = frozenset()  # by `isolcpus=`
    memory_nodes: frozenset[int] = frozenset({0})
    core_scheduling: bool = False

    @property
    def online(self) -> frozenset[int]:
        return frozenset(cpu for core in self.cores for cpu in core.cpus)

    @property
    def has_smt(self) -> bool:
        return any(len(core.cpus) > 1 for core in self.cores)

    @property
    def has_numa(self) -> bool:
        return len(self.memory_nodes) > 1


class CoreReservation(msgspec.Struct, frozen=True):
    """Where an LSE or LSR group has been placed."""

    asked: int
    cpus: tuple[int, ...] = ()  # what it runs on, in the order in which it got them
    held: frozenset[int] = frozenset()  # those and their siblings: what is closed to others
    nodes: frozenset[int] = frozenset()
