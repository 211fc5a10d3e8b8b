"""The table of guests, and which of them this process runs in."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

NAME_PARAMETER = "colod_lab_guest"
_ADDED = "/opt/python/bin/python3"  # from conda-forge


@dataclass(frozen=True)
class System:
    """A root filesystem."""

    suite: str
    python_version: str
    python: str = "/usr/bin/python3"

    @property
    def added_python(self) -> bool:
        return self.python == _ADDED


DEBIAN_12, DEBIAN_13 = System("bookworm", "3.11"), System("trixie", "3.13")
# With the oldest Python and libbpf that colod supports, which are newer than its own.
DEBIAN_11 = System("bullseye", "3.10", _ADDED)
NEWEST = System("trixie", "3.15", _ADDED)
OWN_KERNEL = "own"  # built with core scheduling and real-time groups, which Debian's lack


@dataclass(frozen=True)
class Guest:
    name: str
    layout: Literal["v2", "v1", "hybrid"]
    kernel: str = "6.1"
    memory_mib: int = 1024
    sockets: int = 1
    cores: int = 2
    threads: int = 1
    parameters: str = ""  # for the kernel
    system: System = DEBIAN_12
    nvme: bool = False  # the spare drive is an NVMe namespace with two paths, and QEMU cannot save that
    java: bool = False  # it gets this machine's Java, with Hadoop and Spark

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores * self.threads

    @property
    def nodes(self) -> int:
        """Each socket is a NUMA node with an equal share of the memory."""
        return self.sockets

    @property
    def spare_drive(self) -> Path:
        """A drive that is empty at boot, for tests to swap on or format."""
        # An NVMe drive has the number of whichever of its paths came up first.
        return (
            next(Path("/dev").glob("nvme?n1"))
            if self.nvme
            else Path("/dev/disk/by-id/virtio-spare").resolve()
        )


GUESTS = {
    guest.name: guest
    for guest in (
        Guest("v2", "v2"),
        Guest("v1", "v1"),
        Guest("hybrid", "hybrid"),
        Guest("v2-6.12", "v2", kernel="6.12"),
        Guest("v2-ticking", "v2", parameters="nohz=off"),
        Guest("v2-big", "v2", memory_mib=2048, sockets=2, threads=2),
        Guest("v1-big", "v1", memory_mib=2048, sockets=2, threads=2),
        Guest("v2-nopsi", "v2", parameters="psi=0"),
        Guest("v2-nvme", "v2", nvme=True),
        Guest("v2-java", "v2", memory_mib=6144, java=True),
        Guest("v1-java", "v1", memory_mib=6144, java=True),
        Guest("v2-own", "v2", kernel=OWN_KERNEL, threads=2),
        Guest("v1-own", "v1", kernel=OWN_KERNEL),
        Guest("debian13", "v2", kernel="6.12", system=DEBIAN_13),
        Guest("debian13-7", "v2", kernel="backport", system=NEWEST),
        Guest("old", "v2", kernel="5.10", system=DEBIAN_11),
    )
}


@cache
def current() -> Guest | None:
    """The guest that this process runs in, or None on any other machine."""
    for word in Path("/proc/cmdline").read_text().split():
        key, _, name = word.partition("=")
        if key == NAME_PARAMETER:
            return GUESTS[name]
    return None
