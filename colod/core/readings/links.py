"""The network links, what passes over them, and what colod has put on them."""

from typing import NamedTuple

import msgspec

from colod.enums import StrEnum
from colod.model.status import Problem


class Way(StrEnum):
    EGRESS = "egress"
    INGRESS = "ingress"


class Link(msgspec.Struct, frozen=True):
    name: str
    index: int
    mtu: int
    header: int | None  # the bytes before the IP header; None on a type of link that colod cannot read
    speed: int | None  # bits a second
    running: bool
    ingress_speed: int | None = None  # higher than `speed` where a shaper holds back what is sent

    def speed_of(self, way: Way) -> int | None:
        return self.speed if way is Way.EGRESS else self.ingress_speed or self.speed


class Side(NamedTuple):
    """One direction of one link."""

    link: int  # its index
    way: Way


class Traffic(msgspec.Struct, frozen=True):
    """Bits a second since the reading before."""

    time: float
    be: float
    others: float  # services, the system, and whatever cannot be told from them


class BeQueue(NamedTuple):
    device: str
    fair: bool  # False: a FIFO
    rate: int


class Hooked(msgspec.Struct, frozen=True):
    """What is in place."""

    links: dict[int, dict[Way, BeQueue]] = {}  # those that have colod's filter, by index
    passed_over: frozenset[int] = frozenset()  # those that have none, because they would need a clsact qdisc
    problems: tuple[Problem, ...] = ()
