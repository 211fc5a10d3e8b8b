"""What the classifier knows about a packet's sender: its class and, within BE, its priority."""

from enum import IntEnum

from colod.config import Qos
from colod.config.net import Dscp
from colod.model.layout import GroupLayout, HostState


class Kind(IntEnum):
    """BE's kinds are also the lanes of its queue."""

    MID = 1
    BATCH = 2
    FREE = 3
    LS = 4
    LSR = 5
    LSE = 6
    HELD = 7  # a BE job that the slowdown budget holds

    @property
    def is_be(self) -> bool:
        return self <= Kind.FREE or self is Kind.HELD


def kind_of(group: GroupLayout) -> Kind | None:
    if group.qos is Qos.BE and group.priority:
        return Kind[group.priority.name]
    return Kind[group.qos.name] if group.qos.is_service else None


def marks(dscp: Dscp) -> dict[Kind, int]:
    found = {kind: getattr(dscp, "be" if kind.is_be else kind.name.lower()) for kind in Kind}
    return {kind: mark for kind, mark in found.items() if mark is not None}


def classified(host: HostState) -> list[tuple[GroupLayout, Kind]]:
    """The groups whose packets are shaped or marked."""
    marked = marks(host.config.net.dscp)
    kinds = ((group, kind_of(group)) for group in host.layout.groups.values())
    return [(group, kind) for group, kind in kinds if kind and (kind.is_be or kind in marked)]
