"""Holds batch work just enough: down at once, and back up in steps while the services have room."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from colod.core.harm import Resource
from colod.core.holds import HOLD, TRIAL, CpuCap, DiskCap, Holds, LinkCap
from colod.core.laws import hold_off
from colod.core.readings.latency import Suspect
from colod.core.shares import LEAST
from colod.model.layout import Cgroup, HostState, is_within

# A held job keeps this share of its use, so that it can still release a lock or send a heartbeat.
FLOOR = 0.02
_LEAST_IOPS = 4.0
# HTB charges a packet of 64 KiB in time, and that debt outlasts the hold. At this rate it is a tenth of a second.
_LEAST_BITS = 5e6
FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 30.0, 900.0

Key = tuple[Cgroup | None, Resource]


class Hold(NamedTuple):
    suspect: Suspect | None  # as it was when it ran freely; None for all of BE
    resource: Resource
    service: str
    level: float = FLOOR  # the share of its use that it keeps
    changed_at: float = -math.inf
    wait: float = FIRST_WAIT_SECONDS  # before the next step up
    since: float = -math.inf
    slowdown: float = 0.0  # the share that holding it took off the service's mean

    @property
    def key(self) -> Key:
        return self.suspect.cgroup if self.suspect else None, self.resource

    @property
    def cores(self) -> float | None:
        return (
            max(LEAST, self.suspect.cores * self.level)
            if self.suspect and self.resource is Resource.CPU
            else None
        )

    @property
    def withheld(self) -> float:
        """The cores that it takes from the job."""
        return max(0.0, self.suspect.cores - self.cores) if self.suspect and self.cores else 0.0


def reaches(suspect: Suspect, resource: Resource) -> bool:
    """Whether the job uses the resource, and can be held on it alone."""
    return bool(
        {Resource.CPU: suspect.cpu, Resource.DISK: suspect.disk, Resource.NETWORK: suspect.bits}.get(resource)
    )


def cut(hold: Hold, load: float, now: float) -> Hold:
    """For a service that uses `load` times its budget. Each cut doubles the wait for the next step up."""
    wait = hold_off(hold.wait, FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
    return hold._replace(level=max(FLOOR, hold.level / (2 * load)), changed_at=now, wait=wait)


def limits(holds: Iterable[Hold], by_cpi: Collection[str] = (), reason: str = HOLD) -> Holds:
    cpu, disk, links, levels = [], [], [], {}
    for hold in holds:
        if (suspect := hold.suspect) is None:
            levels[hold.resource] = hold.level
        elif suspect.cpu and hold.cores:
            cpu.append(CpuCap(suspect.cpu, hold.cores, reason, suspect.group * (hold.service in by_cpi)))
        elif suspect.disk and hold.resource is Resource.DISK:
            caps = ((device, max(_LEAST_IOPS, iops * hold.level)) for device, iops in suspect.iops.items())
            disk += [DiskCap(suspect.disk, device, round(iops), reason) for device, iops in caps]
        elif suspect.bits and hold.resource is Resource.NETWORK:
            links.append(LinkCap(suspect.cgroup, max(_LEAST_BITS, suspect.bits * hold.level), reason))
    return Holds(tuple(cpu), tuple(disk), tuple(links), levels)


def joined(*parts: Holds) -> Holds:
    """Of two caps on one cgroup, the tighter will stand."""
    levels = {resource: level for part in parts for resource, level in part.levels.items()}
    marks = {name: mark for part in parts for name, mark in part.marks.items()}
    cpu, disk = sum((part.cpu for part in parts), ()), sum((part.disk for part in parts), ())
    links, room = sum((part.links for part in parts), ()), max(part.disk_room for part in parts)
    return Holds(cpu, disk, links, levels, marks, room)


def without(holds: Holds, cgroups: Collection[Cgroup]) -> Holds:
    disk, links = (
        (c for c in holds.disk if c.cgroup not in cgroups),
        (c for c in holds.links if c.cgroup not in cgroups),
    )
    return replace(holds, disk=tuple(disk), links=tuple(links))


def pause(suspects: Iterable[Suspect], resources: Collection[Resource]) -> Holds:
    """The least that the kernel allows. Unlike a freeze, that fails no system call."""
    return limits((Hold(each, resource, "", 0.0) for each in suspects for resource in resources), (), TRIAL)


def pause_all(
    host: HostState, suspects: Iterable[Suspect], resources: Collection[Resource], shared: Iterable[Resource]
) -> Holds:
    """On v1, a quota on BE's top would also have to be written to every cgroup below it that has one."""
    each, top = pause(suspects, resources), host.layout.be
    cpu = each.cpu
    if top and Resource.CPU in resources and host.machine.controllers.get("cpu") != 1:
        cpu = (CpuCap(top, LEAST, TRIAL), *(cap for cap in cpu if not is_within(cap.cgroup.path, top.path)))
    return Holds(cpu, each.disk, each.links, dict.fromkeys(shared, 0.0))
