"""What resctrl offers on this host, and which of its groups colod has made."""

from enum import Enum
from typing import NamedTuple

from colod.model.schemata import L3, Schemata
from colod.model.status import Problem


class Unit(Enum):
    """Of a bandwidth value, in bits a second."""

    PERCENT = None  # Intel
    EIGHTH_GB = 10**9  # AMD
    MIB = 8 << 20  # Intel, when mounted with mba_MBps


class Hardware(NamedTuple):
    default: Schemata
    least_ways: int = 1
    unit: Unit = Unit.PERCENT
    least_bandwidth: int = 1
    bandwidth_step: int = 1
    throttles_core: bool = False  # the lowest bandwidth on a core binds its SMT siblings too

    @property
    def divides_cache(self) -> bool:
        return any(name in self.default for name in L3)

    def divides_bandwidth(self, total: int | None) -> bool:
        """`total` is the configured bandwidth behind one cache."""
        return "MB" in self.default and (self.unit is Unit.PERCENT or total is not None)


class Allotted(NamedTuple):
    schemata: Schemata  # as read back
    threads: int
    foreign: int  # threads that stay in someone else's resctrl group


class ResctrlGroups(NamedTuple):
    by_path: dict[str, Allotted] = {}
    problems: tuple[Problem, ...] = ()
