"""Which CPUs exist, how they share cores, and how long each has been idle."""

import os
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from colod.cpulist import parse_cpus
from colod.host.kernel.files import read

_SYS = "/sys/devices/system/cpu"
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def present() -> frozenset[int]:
    return parse_cpus(read(f"{_SYS}/present"))


def online() -> frozenset[int]:
    return parse_cpus(read(f"{_SYS}/online"))


def memory_nodes() -> frozenset[int]:
    try:
        return parse_cpus(read("/sys/devices/system/node/has_memory"))
    except FileNotFoundError:  # a kernel without NUMA
        return frozenset({0})


@lru_cache(maxsize=1)
def cores(cpus: frozenset[int]) -> tuple[tuple[int, ...], ...]:
    """The given CPUs, with SMT siblings together."""
    found = set()
    for cpu in cpus:
        try:
            siblings = parse_cpus(read(f"{_SYS}/cpu{cpu}/topology/thread_siblings_list"))
        except OSError:
            siblings = frozenset()
        found.add(tuple(sorted(siblings & cpus | {cpu})))
    return tuple(sorted(found))


class Times(NamedTuple):
    """Seconds since boot. Totals are summed before they are rounded, which makes them the more precise."""

    idle: float
    idle_by_cpu: dict[int, float]  # of each online CPU
    system: float
    interrupted: float  # by interrupts and by a hypervisor


def times() -> Times:
    """Most kernels time idleness exactly but only sample busy time, so use is best taken as what is not idle."""
    lines = takewhile(lambda line: line.startswith("cpu"), read("/proc/stat").split("\n"))
    total, *each = map(str.split, lines)
    system, idle, iowait, irq, softirq, steal = (int(field) / _TICKS_PER_SECOND for field in total[3:9])
    by_cpu = {int(f[0][3:]): (int(f[4]) + int(f[5])) / _TICKS_PER_SECOND for f in each}
    return Times(idle + iowait, by_cpu, system, irq + softirq + steal)
