"""How each CPU and each NUMA node is used."""

from typing import NamedTuple


class CoreUse(NamedTuple):
    """The share of each CPU's time. None: not counted by CPU."""

    busy: dict[int, float]
    be: dict[int, float] | None
    services: dict[int, float] | None  # only on the CPUs that BE may run on
    problem: str | None = None  # why they are not


class NodeMemory(NamedTuple):
    """In bytes."""

    usable: int  # without huge pages
    headroom: int  # free, or cache
    anonymous: int


class Pages(NamedTuple):
    """Bytes, by node."""

    anonymous: dict[int, int]  # with shared memory
    cache: dict[int, int]
    mapped: dict[int, int]  # of files; all the cache where the kernel does not say

    @property
    def movable(self) -> dict[int, int]:
        """At most this would move with a change of `cpuset.mems`."""
        return {node: size + self.mapped.get(node, 0) for node, size in self.anonymous.items()}


class Locality(NamedTuple):
    nodes: frozenset[int]  # where the group runs
    by_node: dict[int, int] | None  # its bytes; None if it has no memory account of its own
