"""Decides whether a group's memory may be bound to the nodes of its CPUs.

Bound to nodes that are full, the kernel would kill the group, whatever room the other nodes have.
"""

from collections.abc import Mapping

# Before Linux 6.18, no process can join a cgroup while pages move between nodes. This many bytes take under a second.
MOST_MOVED = 512 << 20
# The binding ends once the group's anonymous pages pass the first share of its nodes, until they are back
# under the second.
_UNBIND_SHARE, _REBIND_SHARE = 0.8, 0.6
# Others can fill those nodes too, so the same holds while less than these shares of them are headroom.
_UNBIND_HEADROOM, _REBIND_HEADROOM = 0.05, 0.15


def remote(pages: Mapping[int, int], nodes: frozenset[int]) -> int:
    return sum(size for node, size in pages.items() if node not in nodes)


def fits(pages: Mapping[int, int], nodes: frozenset[int], usable: int, headroom: int, fitted: bool) -> bool:
    """`pages` are the group's anonymous bytes by node. `usable` and `headroom` are those of its `nodes`."""
    most, least = (_UNBIND_SHARE, _UNBIND_HEADROOM) if fitted else (_REBIND_SHARE, _REBIND_HEADROOM)
    return sum(pages.values()) <= usable * most and headroom - remote(pages, nodes) >= usable * least
