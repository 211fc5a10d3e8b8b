"""The kernel's standard figures for finding jitter."""

from typing import NamedTuple

import msgspec


class Figure(NamedTuple):
    words: str
    unit: str  # "count", "bytes" or "seconds"
    adds_up: bool  # it is a running total, and is judged by its growth in a second
    least: float  # it is never unusual below this
    factor: float = 3.0  # nor below this many times its usual value


_ANY = 1e-9
FIGURES = {
    "disk_hung": Figure("time since a busy drive last ended a request", "seconds", False, 2.0, 0.0),
    "slow_requests": Figure("slow disk requests", "count", True, _ANY),
    "journal_commit": Figure("time that a commit of an ext4 journal takes", "seconds", False, 0.1),
    "dirty": Figure("dirty pages", "bytes", False, 32 << 20),
    "writeback": Figure("pages under writeback", "bytes", False, 8 << 20),
    "tcp_retransmits": Figure("TCP retransmits", "count", True, 2.0),
    "slab": Figure("slab memory", "bytes", False, 32 << 20, 1.5),
    "direct_reclaims": Figure("stalls in direct reclaim", "count", True, 1.0),
    "direct_reclaim": Figure("time in direct reclaim", "seconds", True, 0.002),
    "compactions": Figure("stalls in compaction", "count", True, 1.0),
    "compaction": Figure("time in compaction", "seconds", True, 0.002),
    "steal": Figure("CPU time stolen by the hypervisor", "seconds", True, 0.1),
    "system": Figure("CPU time in the kernel", "seconds", True, 0.4, 2.0),
    "hung_tasks": Figure("hung tasks", "count", True, _ANY, 0.0),
    "soft_lockups": Figure("soft lockups", "count", True, _ANY, 0.0),
    "dying_cgroups": Figure("dying cgroups", "count", False, 100, 1.5),
}


class Series(NamedTuple):
    """With neither a group nor a device, it is the host's."""

    figure: str
    group: str = ""
    device: str = ""


class Health(msgspec.Struct, frozen=True):
    """Groups are read in turns, so a reading has only some of their series."""

    time: float
    values: dict[Series, float] = {}  # a level, or a total's growth since that series' last reading
    uncounted: str | None = None  # why eBPF counts nothing
