"""Reads the kernel's state without any of colod's code, so that tests check one against the other."""

import glob
import math
import os
import re
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
V2 = (ROOT / "cgroup.controllers").exists()


def mount(controller):
    """The hierarchy of a controller; "" is the one that tracks jobs."""
    if V2:
        return ROOT
    if controller:
        return ROOT / controller
    tracking = "systemd" if Path("/run/systemd/system").exists() else "cpuacct"
    return ROOT / ("unified" if (ROOT / "unified").exists() else tracking)


def mounts():
    return [ROOT] if V2 else [path for path in ROOT.iterdir() if not path.is_symlink()]


def _tracked_by_cpuacct(path):
    """On pure v1 the cgroupfs driver leaves systemd's hierarchy alone, also where systemd runs."""
    return mount("").name == "systemd" and re.match(r"/\w+_(be|ls)/", path)


def directory(controller, path):
    controller = controller or ("cpuacct" if _tracked_by_cpuacct(path) else "")
    return mount(controller) / path.lstrip("/")


def read(path, name):
    """A control file, from the hierarchy that its name implies."""
    return (directory(name.partition(".")[0], path) / name).read_text().strip()


def write(path, name, text):
    (directory(name.partition(".")[0], path) / name).write_text(text)


def cgroup_of(pid, controller=""):
    if (
        not controller
        and mount("").name == "systemd"
        and _tracked_by_cpuacct(path := cgroup_of(pid, "cpuacct"))
    ):
        return path
    wanted = mount(controller).name
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        if V2 or wanted in (names.removeprefix("name=") or "unified").split(","):
            return path
    raise AssertionError(f"process {pid} is in no {wanted} hierarchy")


def is_idle(path):
    """Before Linux 5.15, the lowest weight has to do."""
    if (directory("cpu", path) / "cpu.idle").exists() or not V2:
        return read(path, "cpu.idle") == "1"
    return read(path, "cpu.weight") == "1"


def quota(path):
    """A cgroup's own CPU limit, in cores."""
    if V2:
        runtime, period = read(path, "cpu.max").split()
    else:
        runtime, period = read(path, "cpu.cfs_quota_us"), read(path, "cpu.cfs_period_us")
    return math.inf if runtime in ("max", "-1") else int(runtime) / int(period)


def lift_quota(path):
    write(path, *(("cpu.max", "max") if V2 else ("cpu.cfs_quota_us", "-1")))


def effective_quota(pid):
    """The tightest CPU limit on a process, in cores."""
    path, limits = cgroup_of(pid, "cpu"), [math.inf]
    while path != "/":
        with suppress(FileNotFoundError):
            limits.append(quota(path))
        path = os.path.dirname(path)
    return min(limits)


def memory_limit(path):
    text = read(path, "memory.max" if V2 else "memory.limit_in_bytes")
    return math.inf if text == "max" or int(text) > 2**62 else int(text)


def cpu_seconds(pids):
    """CPU time used by the main threads of these processes."""
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def cores_used(*pid_lists, seconds=2.0):
    """How many cores each list of processes uses, over the same stretch of time."""
    start, before = time.monotonic(), [cpu_seconds(pids) for pids in pid_lists]
    time.sleep(seconds)
    after = [cpu_seconds(pids) for pids in pid_lists]
    return [(b - a) / (time.monotonic() - start) for a, b in zip(before, after, strict=True)]


def others_and(pids, seconds=2.0):
    """The cores that all other threads on the host use, by the scheduler's count, and that these processes use."""

    def all_threads():
        found = {}
        for file in glob.glob("/proc/[0-9]*/task/*/schedstat"):
            with suppress(OSError):
                found[file] = int(Path(file).read_text().split()[0]) / 1e9
        return found

    start, before = time.monotonic(), all_threads()
    time.sleep(seconds)
    interval, after = time.monotonic() - start, all_threads()
    cores = {file: (total - before.get(file, 0)) / interval for file, total in after.items()}
    used = sum(cores[f"/proc/{pid}/task/{pid}/schedstat"] for pid in pids)
    return sum(cores.values()) - used, used


def not_idle_and(pids, seconds=2.0):
    """The cores that were not idle, by /proc/stat, and those that these processes use. It costs next to nothing."""

    def idle():
        return sum(map(int, Path("/proc/stat").read_text().split()[4:6])) / os.sysconf("SC_CLK_TCK")

    start, before = time.monotonic(), idle()
    (used,) = cores_used(pids, seconds=seconds)
    return os.cpu_count() - (idle() - before) / (time.monotonic() - start), used


def leftovers(prefix):
    """The top-level cgroups, in every hierarchy, that start with a prefix."""
    return sorted(path for tree in mounts() for path in tree.glob(f"{prefix}_*"))


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
