"""Cgroups and small workloads for testing the probes on a real kernel, here or in a guest."""

import multiprocessing
import os
import select
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.cpu.static import hierarchies
from colod.core.readings.probes import Watch, bucket_floor_us
from colod.host.probes.monitor import Monitor

DELAY = 0.04
REPEATS = 8
FORK = multiprocessing.get_context("fork")


class Rig:
    """A private tree of cgroups, in the hierarchy by which the probes tell groups apart."""

    def __init__(self, stack):
        self.stack = stack
        v1, v2 = hierarchies()
        self.by_cpu_cgroup = v2 is None
        name = f"probe{uuid.uuid4().hex[:8]}"
        self.root, self.cpu_root = (v2 or v1) / name, (v1 or v2) / name
        self.make(self.root)
        self.cpus = sorted(os.sched_getaffinity(0))

    def make(self, path):
        if not path.exists():
            self.make(path.parent)
            path.mkdir()
            self.stack.callback(lambda: path.exists() and path.rmdir())
        return path

    def cgroup(self, name):
        return self.make(self.root / name)

    def with_quota(self, name, quota_us):
        """The cgroups to join for a quota of so much in every 100 ms."""
        paths = self.cgroup(name), self.make(self.cpu_root / name)
        if (self.cpu_root / "cgroup.subtree_control").exists():
            (self.cpu_root.parent / "cgroup.subtree_control").write_text("+cpu")
            (self.cpu_root / "cgroup.subtree_control").write_text("+cpu")
            (paths[1] / "cpu.max").write_text(str(quota_us))
        else:
            (paths[1] / "cpu.cfs_quota_us").write_text(str(quota_us))
        return paths

    def watch(self, name, target_us=1000):
        return Watch(name, target_us, (str(self.cgroup(name)),), (str(self.cpu_root / name),))

    def start(self, work, cgroups, cpus, realtime=False):
        """Runs `work` in a new process. It is in its cgroups and on its CPUs when this returns."""
        placed = FORK.Event()

        def main():
            os.sched_setaffinity(0, cpus)
            for path in cgroups:
                (path / "cgroup.procs").write_text("0")
            time.sleep(0.01)
            placed.set()
            if realtime:
                os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
            work()

        process = FORK.Process(target=main)
        process.start()
        self.stack.callback(process.join)
        self.stack.callback(process.kill)
        assert placed.wait(60)
        return process

    def pipe(self):
        ends = os.pipe()
        for fd in ends:
            self.stack.callback(os.close, fd)
        return ends

    def delay(self, victim, culprit, victim_cpus=None, between=lambda: None):
        """Makes a process in `victim` wait DELAY for its CPU, REPEATS times, behind one in `culprit`."""
        (woken, wake), (started, start) = self.pipe(), self.pipe()

        def sleeper():
            while os.read(woken, 1):
                pass

        def hog():
            os.read(started, 1)
            for _ in range(REPEATS):
                time.sleep(DELAY)
                os.write(wake, b".")
                spin(DELAY)

        self.start(sleeper, [victim], victim_cpus or self.cpus[:1])
        hogging = self.start(hog, [culprit], self.cpus[:1], realtime=True)
        between()
        os.write(start, b".")
        hogging.join()
        assert hogging.exitcode == 0
        time.sleep(DELAY)


@contextmanager
def rig():
    with ExitStack() as stack:
        yield Rig(stack)


def spin(seconds=3600):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def loaded(choice):
    """A Monitor that has finished looking for a back end."""
    monitor = Monitor(choice, by_cpu_cgroup=hierarchies()[1] is None)
    while monitor.loading:
        assert select.select([monitor], [], [], 280)[0]
        monitor.alarms()
    return monitor


def read(monitor, *names):
    """Readings of these groups, up to this moment."""
    monitor.read(names, time.monotonic())
    return [monitor.reading(name) for name in names]


def long_waits(histogram, low=DELAY * 0.75, high=DELAY * 3):
    counts = enumerate(histogram.counts)
    return sum(n for b, n in counts if bucket_floor_us(b + 1) > low * 1e6 and bucket_floor_us(b) < high * 1e6)


def programs_of(pid):
    """The ids of the eBPF programs that a process holds, directly or through a link."""
    lines = (line for file in Path(f"/proc/{pid}/fdinfo").iterdir() for line in _lines(file))
    return {int(line.split()[1]) for line in lines if line.startswith("prog_id:")}


def _lines(file):
    try:
        return file.read_text().splitlines()
    except OSError:
        return []
