"""Drives memory hogs, and reads the kernel's view of memory without any of colod's code. For guests only."""

import math
import os
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support import kernel

MIB = 2**20
HOG = [sys.executable, "-I", "-S", str(Path(__file__).with_name("hog.py"))]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}


def scripted(*steps):
    """The command for a job that takes these steps of `scripted.py`."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("scripted.py")), *steps]


def touch_all():
    """A guest's first use of its pages takes the emulator seconds for each GiB, which no measurement should include."""
    subprocess.run(scripted(f"hold:{meminfo('MemAvailable') * 9 // 10}"), check=True)


class Hog:
    """A running `hog.py`."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid

    @classmethod
    def start(cls, colod, group=None):
        """As a job of the group, or in no group."""
        return cls(colod.run(group, HOG, **PIPES) if group else colod.spawn(HOG, **PIPES))

    def tell(self, *order):
        self.process.stdin.write(" ".join(map(str, order)).encode() + b"\n")
        return self

    def done(self, timeout=60):
        """Whether it carried out the last order, rather than dying or taking too long."""
        return bool(
            select.select([self.process.stdout], [], [], timeout)[0] and self.process.stdout.readline()
        )

    def do(self, *order):
        assert self.tell(*order).done(), (
            f"the hog did not finish {order}; its status is {self.process.poll()}"
        )
        return self

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def cgroup(self):
        return kernel.cgroup_of(self.pid)


def meminfo(name):
    """In MiB."""
    return int(f"\n{Path('/proc/meminfo').read_text()}".partition(f"\n{name}:")[2].split()[0]) // 1024


def percent(share):
    """Of the guest's memory, in MiB."""
    return round(meminfo("MemTotal") * share / 100)


def beyond(left_percent):
    """The MiB to allocate so that only this much of memory stays available."""
    return meminfo("MemAvailable") - percent(left_percent)


def oom_kills():
    return int(Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].split()[0])


def oom_score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def stat(path, name):
    """A line of memory.stat, with the cgroups below counted in."""
    lines = dict(line.split() for line in kernel.read(path, "memory.stat").splitlines())
    return int(lines[name if kernel.V2 else f"total_{name}"])


def cache(path):
    """In MiB."""
    return (stat(path, "active_file") + stat(path, "inactive_file")) / MIB


def used(path):
    """In MiB."""
    return int(kernel.read(path, "memory.current" if kernel.V2 else "memory.usage_in_bytes")) / MIB


def ceiling(path):
    """The tightest limit on the cgroup itself, in MiB."""
    high = kernel.read(path, "memory.high") if kernel.V2 else "max"
    return min(kernel.memory_limit(path), math.inf if high == "max" else int(high)) / MIB


@contextmanager
def sparse_file(name, mib):
    """Reading it fills the page cache without waiting for the disk."""
    path = Path("/var/tmp", name)
    path.touch()
    os.truncate(path, mib * MIB)
    try:
        yield path
    finally:
        path.unlink()


@contextmanager
def swap(drive, mib=512):
    subprocess.run(["mkswap", "-q", drive, str(mib * 1024)], check=True)
    subprocess.run(["swapon", drive], check=True)
    try:
        yield
    finally:
        subprocess.run(["swapoff", drive], check=True)
        subprocess.run(["wipefs", "-q", "--all", drive], check=True)
