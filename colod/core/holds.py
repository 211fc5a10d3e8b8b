"""What the slowdown budget asks of the controllers that own each resource."""

from typing import NamedTuple

import msgspec

from colod.core.harm import Resource
from colod.model.layout import Cgroup

# The reasons of their wants.
TRIAL, HOLD = "a trial of what slows a service", "a hold for a service's sake"


class CpuCap(NamedTuple):
    cgroup: Cgroup
    cores: float
    reason: str
    cpi_of: str = ""  # its group, if the service is judged by CPI


class DiskCap(NamedTuple):
    cgroup: Cgroup
    device: str
    iops: float  # in each direction
    reason: str


class LinkCap(NamedTuple):
    cgroup: Cgroup
    bits: float  # a second, on each link and in each direction
    reason: str


class DiskRoom(NamedTuple):
    """The waits for a disk that every service can bear, in seconds."""

    each: float = 0.0
    a_second: float = 0.0  # all together

    def mark(self, iops: float) -> float:
        """For each of so many requests a second."""
        return min(self.each, self.a_second / max(1.0, iops))


class Holds(msgspec.Struct, frozen=True):
    cpu: tuple[CpuCap, ...] = ()
    disk: tuple[DiskCap, ...] = ()
    links: tuple[LinkCap, ...] = ()
    # For what is held for all of BE together: where it stands between its floor, 0, and its usual ceiling, 1.
    levels: dict[Resource, float] = {}
    marks: dict[str, float] = {}  # by service: waits for a CPU of fewer seconds call for no cut
    disk_room: DiskRoom = DiskRoom()


NO_HOLDS = Holds()
