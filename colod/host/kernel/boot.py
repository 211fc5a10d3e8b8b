"""Which boot this is, and how long ago it began."""

import time

from colod.host.kernel import files


def boot_id() -> str:
    return files.read("/proc/sys/kernel/random/boot_id").strip()


def uptime() -> float:
    """It counts suspension too, and cannot be set."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
