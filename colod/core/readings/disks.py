"""The host's disks, and how they were used over one tick. A device is known by its key, `MAJOR:MINOR`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

# Work is counted in units: one for each request, and one for each so many bytes. No disk fits this
# exactly. It only has to make large and small requests comparable, and the feedback does the rest.
_UNIT_BYTES = 64 * 1024


class Rates(NamedTuple):
    """Bytes and operations; a second, or in all."""

    read_bytes: float = 0.0
    write_bytes: float = 0.0
    reads: float = 0.0
    writes: float = 0.0

    def work(self, write: bool) -> float:
        return self[2 + write] + self[write] / _UNIT_BYTES

    @property
    def units(self) -> float:
        return self.work(False) + self.work(True)

    def above(self, other: "Rates", seconds: float = 1.0) -> "Rates":
        """By how much it exceeds another, a second."""
        return Rates._make(max(0.0, a - b) / seconds for a, b in zip(self, other, strict=True))


NOTHING = Rates()
ByDevice = dict[str, Rates]


def total(rates: Iterable[Rates]) -> Rates:
    return Rates(*map(sum, zip(*rates, strict=True)))


class Disk(msgspec.Struct, frozen=True):
    """Drives that are tied together by what is stacked on them, or one drive alone."""

    name: str
    drives: tuple[str, ...]  # at the bottom, where requests queue
    # The devices that work is sent to, where it is counted and limited. A drive that has both a plain
    # partition and one under LVM is such a volume, and lists the volumes whose work passes through it.
    volumes: dict[str, tuple[str, ...]]
    journals: tuple[tuple[str, int], ...] = ()  # of its ext4 filesystems: the name, and the thread
    uncovered: tuple[str, ...] = ()  # mounts whose buffered writes the kernel charges to no cgroup
    timed: bool = True  # whether the kernel times its requests
    rotational: bool = False
    # The hidden devices that count the requests of a drive with NVMe's own multipathing: by name, the drive.
    paths: dict[str, str] = {}

    def direct(self, rates: Mapping[str, Rates]) -> ByDevice:
        """What each volume got, without what only passed through it."""
        return {
            key: rates[key].above(total(rates.get(upper, NOTHING) for upper in uppers))
            for key, uppers in self.volumes.items()
            if key in rates
        }


class Target(NamedTuple):
    """What a device in the config stands for."""

    disk: str
    volumes: tuple[str, ...]


class DiskSurvey(msgspec.Struct, frozen=True):
    disks: dict[str, Disk] = {}
    targets: dict[str, Target] = {}  # by the config's spelling
    unknown: dict[str, str] = {}  # the same, with the reason why it stands for nothing
    tops: tuple[str, ...] = ()  # the largest cgroups that hold neither colod's BE nor a manager
    nested: dict[str, tuple[str, ...]] = {}  # on v1: the cgroups below each of a group's
    on_zfs: tuple[str, ...] = ()  # mounts whose requests are all sent by the kernel's own threads


class Queue(NamedTuple):
    """The mean seconds that requests took, if there were any, and the share of the time that there were any."""

    read_wait: float | None = None
    write_wait: float | None = None
    busy: float = 0.0

    @property
    def wait(self) -> float:
        return max(self.read_wait or 0.0, self.write_wait or 0.0)


class DiskSample(msgspec.Struct, frozen=True):
    time: float
    interval: float
    be: dict[str, ByDevice] = {}  # by cgroup path; only those that did something
    others: Rates = NOTHING
    queue: Queue = Queue()
    stuck: bool = False  # a journal has been waiting on one commit since the sample before
    done: Rates = NOTHING  # what the disk finished, for anyone. The other rates are of what was sent
    sleeps: tuple[float, ...] = ()  # for how long each of the services' threads in state D has been in it

    @property
    def be_total(self) -> Rates:
        return total(rates for devices in self.be.values() for rates in devices.values())
