"""The bytes in the probes' maps, as bpf/layout.h declares them."""

import struct

from colod.core.readings.probes import BUCKETS, Histogram, Stalls, Waits

SHARED_MAPS = ("settings", "watched", "counts", "harms", "alarms", "cpus")
SCHEDULER_PROBES = ("sched_wakeup", "sched_wakeup_new", "sched_switch")
# In pairs. The end comes first, so that no beginning is recorded whose end is missed.
MEMORY_PROBES = tuple(
    (f"mm_{stall}_end", f"mm_{stall}_begin")
    for stall in ("vmscan_direct_reclaim", "vmscan_memcg_reclaim", "compaction")
)
OPTIONAL_PROBES = (*MEMORY_PROBES, ("contention_end", "contention_begin"))
RING_BYTES = 65536

GROUP = struct.Struct("=I")
CGROUP_ID = struct.Struct("=Q")
SETTINGS = struct.Struct("=IIQ")  # generation, by_cpu_cgroup, next_alarm
WATCH = struct.Struct("=II")  # group, target_us
HARM = struct.Struct("=QQQII16x")  # since, until, waited_ns, waits, group
CPU = struct.Struct("=Q1792x")  # last_cache; the rest is the programs' own
COUNTS = struct.Struct(f"={4 * BUCKETS + 6}Q")


def add_cpus(per_cpu: bytes) -> int:
    """Sums every CPU's counts as one long integer: no field overflows into the next, and it is fast."""
    size = COUNTS.size
    return sum(int.from_bytes(per_cpu[at : at + size], "little") for at in range(0, len(per_cpu), size))


def decode(counts: int) -> tuple[Waits, Stalls]:
    """Takes a sum from `add_cpus`, or the difference of two."""
    fields = COUNTS.unpack(counts.to_bytes(COUNTS.size, "little"))
    *waits, stalls = (fields[at : at + BUCKETS] for at in range(0, 4 * BUCKETS, BUCKETS))
    seconds = [nanoseconds / 1e9 for nanoseconds in fields[4 * BUCKETS :]]
    direct, cgroup, compaction = seconds[3:]
    return (
        Waits(*map(Histogram, waits, seconds)),
        Stalls(Histogram(stalls, direct + cgroup + compaction), direct, cgroup, compaction),
    )
