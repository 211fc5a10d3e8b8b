"""Which CPUs exist, how they share cores, and how long each has been idle."""

import os
from functools import lru_cache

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


def idle_seconds() -> tuple[float, dict[int, float]]:
    """Idle time in all, and for each online CPU.

    Tickless kernels time idleness exactly but only sample busy time, so use is best taken as what is not
    idle. The total is summed before it is rounded to ticks, which makes it the more precise.
    """
    total, by_cpu = 0.0, {}
    for line in read("/proc/stat").split("\n"):
        if not line.startswith("cpu"):
            break
        fields = line.split()
        seconds = (int(fields[4]) + int(fields[5])) / _TICKS_PER_SECOND
        if fields[0] == "cpu":
            total = seconds
        else:
            by_cpu[int(fields[0][3:])] = seconds
    return total, by_cpu
