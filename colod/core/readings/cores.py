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


class Locality(NamedTuple):
    nodes: frozenset[int]  # where the group runs
    by_node: dict[int, int] | None  # its bytes; None if it has no memory account of its own
