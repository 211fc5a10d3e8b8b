"""Keeps BE's memory off a service's NUMA node that is running short.

Taking a node from BE's `cpuset.mems` moves all BE's pages there to one other node, so it is done only if they
are few, and there is room. Otherwise BE loses the node's CPUs, and the kernel then takes BE's new pages from
where it runs.
"""

from collections.abc import Mapping

import msgspec

from colod.config import Config
from colod.control.cores.binding import MOST_MOVED

# A node that was short is given back with this many reserves of headroom.
_RESERVES_TO_REOPEN = 2.0


class Node(msgspec.Struct, frozen=True):
    """In bytes."""

    usable: int
    headroom: int
    serves: bool  # a service runs on it


class Shortage(msgspec.Struct, frozen=True):
    short_at: dict[int, float] = {}  # when each node last lacked room
    emptied: frozenset[int] = frozenset()  # BE may not have pages there
    avoided: frozenset[int] = frozenset()  # BE may not run there


def reserve(config: Config, node: Node) -> float:
    return node.usable * config.memory.reserve_percent / 100


def is_short(config: Config, node: Node) -> bool:
    return node.serves and node.headroom < reserve(config, node)


def step(
    before: Shortage, config: Config, now: float, nodes: Mapping[int, Node], batch: Mapping[int, int]
) -> Shortage:
    """`batch` holds the bytes that BE has on each node which `is_short` or was so before."""
    short_at = {}
    for number, node in nodes.items():
        last = before.short_at.get(number) if node.serves else None
        tight = node.headroom < reserve(config, node) * _RESERVES_TO_REOPEN
        if is_short(config, node) or (last is not None and tight):
            short_at[number] = now
        elif last is not None and now - last < config.cores.quiet_for:
            short_at[number] = last
    spares = [
        node.headroom - reserve(config, node) for number, node in nodes.items() if number not in short_at
    ]
    if max(spares, default=0) <= 0:
        # The whole host is short, which is for the memory ceiling. Held to fewer nodes, BE would be killed.
        return Shortage({number: at for number, at in short_at.items() if is_short(config, nodes[number])})
    emptied = set(before.emptied & short_at.keys())
    # The kernel picks the node. And if one node were swapped for another, it would shift the pages of all.
    spare = min(MOST_MOVED, *spares) if emptied == before.emptied else -1
    for number in sorted(short_at.keys() - emptied, key=lambda number: nodes[number].headroom):
        if batch.get(number, 0) <= spare:
            spare -= batch.get(number, 0)
            emptied.add(number)
    return Shortage(short_at, frozenset(emptied), frozenset(short_at.keys() - emptied))
