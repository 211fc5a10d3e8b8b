"""Finds lxcfs, whose files show each reader the size of its own cgroup in place of the host's."""

from colod.host.kernel import mounts

USUAL_POINT = "/var/lib/lxcfs"
# Its others show a container's uptime and load, which a group does not have.
FILES = ("/proc/meminfo", "/proc/swaps", "/proc/cpuinfo", "/proc/stat", "/sys/devices/system/cpu/online")


def point() -> str:
    """Where it is mounted; empty if nowhere."""
    own = (each.point for each in mounts.of() if each.kind == "fuse.lxcfs" and each.point not in FILES)
    return next(own, "")
