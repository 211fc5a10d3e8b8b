"""Takes health figures from the texts of the kernel's files. Totals come as they stand; what is absent is left out."""

import os
import re
from collections.abc import Mapping

from colod.host.kernel.memory import PAGE

_TICK = 1 / os.sysconf("SC_CLK_TCK")
Rows = Mapping[str, tuple[str, float]]  # the figure that each line adds to, and its unit

VMSTAT: Rows = {
    "nr_dirty": ("dirty", PAGE),
    "nr_writeback": ("writeback", PAGE),
    **dict.fromkeys(("nr_slab_reclaimable", "nr_slab_unreclaimable"), ("slab", PAGE)),
    **{f"allocstall_{zone}": ("direct_reclaims", 1) for zone in ("dma", "dma32", "normal", "movable")},
    "compact_stall": ("compactions", 1),
}
MEMORY_STAT: Rows = {"file_dirty": ("dirty", 1), "file_writeback": ("writeback", 1), "slab": ("slab", 1)}
MEMORY_STAT_V1: Rows = {"total_dirty": ("dirty", 1), "total_writeback": ("writeback", 1)}
CPU_STAT: Rows = {"system_usec": ("system", 1e-6)}
CPUACCT_STAT: Rows = {"system": ("system", _TICK)}
CGROUP_STAT: Rows = {"nr_dying_descendants": ("dying_cgroups", 1)}


def keyed(text: str, rows: Rows) -> dict[str, float]:
    found: dict[str, float] = {}
    text = f"\n{text}"
    for name, (figure, unit) in rows.items():
        if (at := text.find(f"\n{name} ")) >= 0:
            found[figure] = found.get(figure, 0.0) + int(text[at : at + 80].split()[1]) * unit
    return found


def cpu(stat: str) -> dict[str, float]:
    """Interrupts count as time in the kernel."""
    ticks = [int(word) for word in stat.partition("\n")[0].split()[1:9]]
    return {"system": (ticks[2] + ticks[5] + ticks[6]) * _TICK, "steal": ticks[7] * _TICK} if ticks else {}


def tcp(snmp: str) -> dict[str, float]:
    lines = [line.split() for line in snmp.split("\n") if line.startswith("Tcp:")]
    return {"tcp_retransmits": int(lines[1][lines[0].index("RetransSegs")])} if lines else {}


def journal(info: str) -> tuple[int, float] | None:
    """How many commits it has made, and the kernel's average of the last few, in seconds."""
    found = re.search(r"(\d+)us average transaction commit time", info)
    return (int(info.split(maxsplit=1)[0]), int(found[1]) / 1e6) if found else None


def in_flight(diskstats: str) -> dict[str, int]:
    """How many requests each device has ended, of those that have some under way."""
    rows = (line.split() for line in diskstats.split("\n"))
    return {
        row[2]: sum(map(int, (row[3], row[7], *row[14:15]))) for row in rows if row[11:] and row[11] != "0"
    }


def memory_cgroups(cgroups: str) -> int | None:
    """How many the v1 hierarchy has, alive or dying."""
    found = re.search(r"^memory\s+\d+\s+(\d+)", cgroups, re.MULTILINE)
    return int(found[1]) if found else None
