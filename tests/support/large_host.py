"""Runs the real readers and controllers on a made-up host: `python -m tests.support.large_host SHARE FOLDER`.

The whole of it has 256 CPUs, 8 nodes, 2 TiB, 24 drives and 5,000 jobs. It is a tree of plain files, which this process
makes its root, so nothing of the real host is read or changed. Prints the cost of a tick, as JSON.
"""

import cProfile
import importlib
import json
import os
import pkgutil
import pstats
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import colod.host
from colod.config import Config, Group, Qos
from colod.config.net import Net
from colod.config.probes import Probes
from colod.control.all import CONTROLLERS
from colod.core.engine import Engine
from colod.core.readings.jobs import Evictions, Holding
from colod.core.snapshot import Snapshot, Source
from colod.daemon import logs
from colod.host.cgroups.mounts import Cgroups
from colod.host.cores import sysfs
from colod.host.cores.locality import BePagesReader, LocalityReader
from colod.host.cores.meter import CoresReader
from colod.host.cpu import CpuReader
from colod.host.disks.survey import DiskSurveyReader
from colod.host.disks.use import DisksReader
from colod.host.jobs.demand import DemandReader
from colod.host.jobs.figures import JobsReader
from colod.host.latency.suspects import SuspectsReader
from colod.host.memory.use import MemoryReader
from colod.host.reader import Reported
from colod.host.sampler import Sampler
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout, Machine, Reservations

GIB, CGROUPS, TICK, TICKS = 1 << 30, "/sys/fs/cgroup", 0.2, 25
BE_GROUPS, GROWING_ONE_IN = 10, 10


def put(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "r+" if os.path.exists(path) else "w") as stream:  # readers keep files open
        stream.write(f"{text}\n")
        stream.truncate()


class LargeHost:
    """Services use half of each CPU and batch work the rest. Memory is nearly full, and one job in ten grows."""

    def __init__(self, share):
        self.cpus, self.nodes, self.drives = int(256 * share), max(2, int(8 * share)), int(24 * share)
        self.memory, self.jobs = int(2048 * GIB * share), int(5000 * share)
        self.groups = {f"etl{n}": Group(Qos.BE) for n in range(BE_GROUPS)}
        self.groups |= {f"web{n}": Group(Qos.LS) for n in range(self.cpus // 16)}
        self.each = int(self.memory * 0.65 / self.jobs)
        put("/proc/self/mountinfo", f"1 1 0:9 / {CGROUPS} rw - cgroup2 cgroup2 rw")
        put("/proc/self/cgroup", "0::/")
        put(f"{CGROUPS}/cgroup.controllers", "cpuset cpu io memory")
        put("/proc/vmstat", "nr_free_pages 0\npgscan_kswapd 0\noom_kill 0")
        put("/proc/partitions", "")
        self._hardware()
        tops = {be: self._cgroup("/be" if be else "/ls", be) for be in (True, False)}
        layouts = {}
        for name, group in self.groups.items():
            be = group.qos is Qos.BE
            own = self._cgroup(f"{tops[be].path}/{name}", be)
            names = [f"{name}-{n}" for n in range(self.jobs // BE_GROUPS if be else 1)]
            jobs = tuple(Job(n, name, JobKind.RUN, self._cgroup(f"{own.path}/{n}", be)) for n in names)
            layouts[name] = GroupLayout(name, group.qos, group.effective_priority, own, jobs=jobs)
        topology = sysfs.topology()
        controllers = dict.fromkeys(("cpu", "cpuset", "io", "memory"), 2)
        cores = tuple(core.cpus for core in topology.cores)
        machine = Machine(
            tuple(range(self.cpus)), cores, self.memory, "v2", controllers, usable_memory=self.memory
        )
        config = Config(groups=self.groups, net=Net(enabled=False), probes=Probes(enabled=False))
        self.state = HostState(
            config, Layout(tops[True], tops[False], layouts), machine, Reservations(topology)
        )

    def _hardware(self):
        half, per_node = self.cpus // 2, self.cpus // 2 // self.nodes
        for name in ("online", "present"):
            put(f"{sysfs.SYS}/cpu/{name}", f"0-{self.cpus - 1}")
        for name in ("online", "has_memory"):
            put(f"{sysfs.SYS}/node/{name}", f"0-{self.nodes - 1}")
        for cpu in range(self.cpus):
            put(
                f"{sysfs.SYS}/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % half},{cpu % half + half}"
            )
        for node in range(self.nodes):
            first, kib = node * per_node, self.memory // self.nodes >> 10
            ranges = (f"{start}-{start + per_node - 1}" for start in (first, first + half))
            put(f"{sysfs.SYS}/node/node{node}/cpulist", ",".join(ranges))
            sizes = {"MemTotal": kib, "MemFree": kib // 8, "AnonPages": kib // 2}
            put(
                f"{sysfs.SYS}/node/node{node}/meminfo",
                "\n".join(f"Node {node} {k}: {v}" for k, v in sizes.items()),
            )
        for drive in range(self.drives):
            put(f"/sys/block/nvme{drive}n1/dev", f"259:{drive}")
            put(f"/sys/block/nvme{drive}n1/size", "1000")

    def _cgroup(self, path, be):
        for name, text in {"cgroup.procs": 9, "cgroup.threads": 9, "cpu.max": "max 100000"}.items():
            put(f"{CGROUPS}{path}/{name}", text)
        put(f"{CGROUPS}{path}/memory.pressure", "some total=0")
        self._use(path, 0, 0.0, self.each, ())
        return Cgroup(path, owned=True, be=be, inode=os.stat(CGROUPS + path).st_ino)

    def _use(self, path, seconds, cores, size, drives, iops=500):
        put(f"{CGROUPS}{path}/cpu.stat", f"usage_usec {int(seconds * cores * 1e6)}")
        put(f"{CGROUPS}{path}/memory.current", size)
        put(f"{CGROUPS}{path}/memory.stat", f"anon {size}\nactive_file 0\ninactive_file 0")
        reads = int(seconds * iops)
        lines = (f"259:{drive} rbytes={reads << 12} wbytes=0 rios={reads} wios=0" for drive in drives)
        put(f"{CGROUPS}{path}/io.stat", "\n".join(lines))

    def advance(self, tick):
        seconds, layout, grown = tick * TICK, self.state.layout, self.each * tick // 40
        be = self.jobs * self.each + self.jobs // GROWING_ONE_IN * grown
        lines = [f"cpu{cpu} {tick * 20} 0 0 0 0 0 0 0" for cpu in range(self.cpus)]
        put("/proc/stat", "\n".join([f"cpu  {tick * 20 * self.cpus} 0 0 0 0 0 0 0", *lines, "intr 0"]))
        free = int(self.memory * 0.8) - be >> 10
        put("/proc/meminfo", f"MemTotal: {self.memory >> 10} kB\nMemFree: {free} kB\nMemAvailable: {free} kB")
        done, drives = tick * 200, range(self.drives)
        counts = f"{done} 0 {done * 8} {done * (1 if tick < 8 else 30)} 0 0 0 0 4 {tick * 200} 0"
        put("/proc/diskstats", "\n".join(f"259 {drive} nvme{drive}n1 {counts}" for drive in drives))
        self._use(layout.be.path, seconds, self.cpus / 2, be, drives)
        self._use(layout.ls.path, seconds, self.cpus / 2, self.memory // 5, drives)
        for number, group in enumerate(layout.service_groups()):
            self._use(group.own.path, seconds, 8, self.memory * 16 // 5 // self.cpus, drives[number::16])
        for group in layout.be_groups():
            self._use(group.own.path, seconds, self.cpus / 2 / BE_GROUPS, be // BE_GROUPS, drives, 50)
            for number, job in enumerate(group.jobs[::GROWING_ONE_IN]):
                self._use(job.cgroup.path, seconds, 0.25, self.each + grown, [number % self.drives], 20)


def sampler_for(cgroups, clock):
    readers = {source: Reported(lambda: None) for source in Source}
    readers |= {
        Source.CPU: CpuReader(cgroups, dict),
        Source.SUSPECTS: SuspectsReader(cgroups),
        Source.MEMORY: MemoryReader(cgroups),
        Source.JOBS: JobsReader(cgroups),
        Source.DEMAND: DemandReader(cgroups, lambda _: True, dict),
        Source.DISK_SURVEY: DiskSurveyReader(cgroups),
        Source.DISKS: DisksReader(cgroups),
        Source.CORES: CoresReader(cgroups),
        Source.NODES: sysfs.NodesReader(),
        Source.BE_PAGES: BePagesReader(cgroups),
        Source.LOCALITY: LocalityReader(cgroups),
        Source.EVICTIONS: Reported(Evictions),
        Source.HOLDING: Reported(Holding),
    }
    for reader in readers.values():
        reader.blocks = False  # so that all of it is counted, and in its own tick
    return Sampler(readers, clock), readers.values()


def measure(host, counting):
    """The daemon has its dearest readers rest in proportion to their cost. Here none does, which is the worst case."""
    now, seconds, profile = [0.0], Counter(), cProfile.Profile()
    (sampler, readers), engine = sampler_for(Cgroups(systemd=False), lambda: now[0]), Engine(CONTROLLERS)
    for reader in readers:
        type(reader).rest_seconds = property(lambda _: 0.0, lambda *_: None)
    engine.step(host.state, Snapshot())
    for tick in range(1, TICKS + 1):
        host.advance(tick)
        now[0] = tick * TICK + 0.001
        profile.enable() if counting else None
        began = time.process_time()
        sampler.ask_for(host.state, engine.needs)
        snapshot, sampled = sampler.sample(), time.process_time()
        view = engine.step(host.state, snapshot)
        seconds.update(sampler=sampled - began, controllers=time.process_time() - sampled)
        profile.disable()
        for outcome in view.outcomes.values():
            if outcome.error:
                raise outcome.error
        assert not snapshot.failed, snapshot.failed
    memory = view.outcomes["memory"].state.allowances
    return {
        "calls": pstats.Stats(profile).total_calls // TICKS if counting else None,
        "ms": {part: round(total * 1000 / TICKS, 2) for part, total in seconds.items()},
        "jobs_read": len(snapshot.jobs.jobs),
        "jobs_in_line": len(memory.line),
        "disks_cut": sum(each.ceiling.units is not None for each in view.outcomes["io"].state.disks.values()),
        "cores_closed": len(view.outcomes["cores"].state.allowed.closed),
    }


def run(share, counting=False):
    """In a process of its own."""
    with tempfile.TemporaryDirectory(prefix="colod-large-", dir="/dev/shm") as folder:
        command = [sys.executable, "-m", __name__, str(share), folder, *["count"] * counting]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


def main(share, folder, counting=""):
    for module in pkgutil.walk_packages(colod.host.__path__, "colod.host."):
        importlib.import_module(module.name)
    logs.configure(sys.stderr, False)
    os.chroot(folder)
    os.chdir("/")
    print(json.dumps(measure(LargeHost(float(share)), bool(counting))), flush=True)
    os._exit(0)  # ending a thread would need a library from the real root


if __name__ == "__main__":
    main(*sys.argv[1:])
