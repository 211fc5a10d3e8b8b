"""The node's memory as the kernel reports it, and the time that tasks spend waiting for it."""

import ctypes
import os
import re
from contextlib import suppress
from typing import NamedTuple

from colod.host.kernel import files
from colod.host.kernel.held import Held

PAGE = os.sysconf("SC_PAGE_SIZE")

_MEMINFO = re.compile(r"\n(Mem\w+|Swap[TF]\w+|Shmem|Huge\w+): +(\d+)")
_ARC = re.compile(r"^(size|c_min|mfu_size) +\d+ +(\d+)", re.MULTILINE)
_VMSTAT = re.compile(r"\n(pgscan_kswapd|pgscan_direct|workingset_refault\w*|oom_kill) (\d+)")
_PER_CPU = re.compile(r"^ +count: +(\d+)", re.MULTILINE)
_MCL_CURRENT, _MCL_ONFAULT = 1, 4
# A tenth of the window. Without CAP_SYS_RESOURCE, the kernel takes only multiples of two seconds.
_TRIGGERS = (b"some 50000 500000\0", b"some 200000 2000000\0")


class Meminfo(NamedTuple):
    """In bytes."""

    usable: int  # all but huge pages, which only programs that ask for them can use
    available: int  # with what ZFS would give back, which the kernel does not count
    free: int
    shmem: int
    swap_free: int
    total: int
    swap_total: int
    zfs_hot: int = 0  # the part of what is available that is ZFS's cache, and has been used more than once


class Vmstat(NamedTuple):
    """Running totals."""

    scanned: int  # pages looked at because the node, not some cgroup, was short
    refaulted: int  # bytes
    oom_kills: int


def meminfo(proc: str = "/proc") -> Meminfo:
    kib = {name: int(value) for name, value in _MEMINFO.findall("\n" + files.read(f"{proc}/meminfo"))}
    huge = kib.get("Hugetlb", kib.get("HugePages_Total", 0) * kib.get("Hugepagesize", 0))
    usable = (kib["MemTotal"] - huge) * 1024
    spare, hot = _zfs_cache(proc)
    available = min(usable, kib["MemAvailable"] * 1024 + spare)
    free, shmem, swap_free, total, swap = (
        kib.get(name, 0) * 1024 for name in ("MemFree", "Shmem", "SwapFree", "MemTotal", "SwapTotal")
    )
    return Meminfo(usable, available, free, shmem, swap_free, total, swap, hot)


def _zfs_cache(proc: str) -> tuple[int, int]:
    """What it would give back, and how much of that is in use."""
    try:
        arc = dict(_ARC.findall(files.read(f"{proc}/spl/kstat/zfs/arcstats")))
        spare, hot = (max(0, int(arc.get(name, 0)) - int(arc["c_min"])) for name in ("size", "mfu_size"))
    except (OSError, KeyError):
        return 0, 0
    return spare, hot


def charges_huge_pages() -> bool:
    """Whether cgroups' memory counts them, as it does from systemd 259 on."""
    return "memory_hugetlb_accounting" in files.read("/proc/self/mountinfo")


def per_cpu_free() -> int:
    """Freed pages wait on a CPU's own list before they count as available. The file is large."""
    try:
        return sum(map(int, _PER_CPU.findall(files.read("/proc/zoneinfo")))) * PAGE
    except OSError:
        return 0


def vmstat() -> Vmstat:
    found = _VMSTAT.findall(files.read("/proc/vmstat"))

    def total(prefix: str) -> int:
        return sum(int(value) for name, value in found if name.startswith(prefix))

    return Vmstat(total("pgscan"), total("workingset") * PAGE, total("oom_kill"))


def stalled_seconds(held: Held, file: str = "/proc/pressure/memory") -> float | None:
    """For how long, so far, some task has waited. None without PSI."""
    text = held.read(file)
    return int(text.partition(b"total=")[2].split(maxsplit=1)[0]) / 1e6 if text else None


def open_stall_trigger() -> int | None:
    """A descriptor that has priority data whenever tasks on this node wait for memory. None without PSI."""
    try:
        fd = os.open("/proc/pressure/memory", os.O_RDWR | os.O_NONBLOCK)
    except OSError:
        return None
    for trigger in _TRIGGERS:
        with suppress(OSError):
            os.write(fd, trigger)
            return fd
    os.close(fd)
    return None


def private_bytes(pid: int) -> int:
    """A process's anonymous memory, whichever cgroup it is charged to."""
    try:
        _, resident, shared = files.read(f"/proc/{pid}/statm").split()[:3]
    except (OSError, ValueError):
        return 0
    return (int(resident) - int(shared)) * PAGE


def stay_resident() -> None:
    """Keeps the pages that this process has touched out of reclaim, so that it can act while the node thrashes.

    Without CAP_IPC_LOCK the kernel refuses, which costs only that speed.
    """
    ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)
