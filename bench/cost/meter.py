"""Measures a process from outside, with every thread and every helper that it has or has had."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

_WHOLE_PROCESS_CLOCK = 2


def _family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def own_seconds(pid: int) -> float:
    """To the nanosecond, through the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | _WHOLE_PROCESS_CLOCK)


def cpu_seconds(pid: int) -> float:
    total = 0.0
    for member in _family(pid):
        with suppress(psutil.Error, OSError):
            times = member.cpu_times()
            total += own_seconds(member.pid) + times.children_user + times.children_system
    return total


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """VmHWM is the most that was ever resident."""
    total = 0
    for member in _family(pid):
        with suppress(OSError):
            status = Path(f"/proc/{member.pid}/status").read_text()
            total += sum(map(int, re.findall(rf"{field}:\s+(\d+)", status)))
    return total * 1024 / 1e6


def map_megabytes(pid: int) -> float:
    """The kernel's memory for the process's eBPF maps, which is not resident in it."""
    sizes = {}
    for file in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(OSError):
            sizes |= {
                key: size for size, key in re.findall(r"memlock:\s+(\d+)\nmap_id:\s+(\d+)", file.read_text())
            }
    return sum(map(int, sizes.values())) / 1e6


def percent(pid: int, seconds: float) -> float:
    """Of one core, over the coming seconds."""
    before, began = cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - before) / (time.monotonic() - began)
