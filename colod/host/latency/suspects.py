"""Finds the batch jobs that are at work, the cgroups by which each can be held, and the program that it runs."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from colod.control.cpu.plan import takes_containers_on_v1
from colod.core.readings.latency import BUSY_BITS, Suspect
from colod.core.snapshot import Snapshot
from colod.host.cgroups.mounts import Cgroups, cpu_seconds_in
from colod.host.disks.meters import read_counters
from colod.host.jobs.programs import program_key
from colod.host.kernel.cmdline import CmdlineReader
from colod.host.kernel.held import Held
from colod.host.reader import Reader, Request
from colod.model.layout import Cgroup, GroupLayout, HostState, Job

_LEAST_CORES, _LEAST_IOPS = 0.005, 3.0  # less than a held job keeps
_LEAST_SENDING_CORES = 1e-4  # while BE uses a link, since traffic is not counted by job
_MOST_SUSPECTS = 64
# Trials take from a job's use, so its peak is what counts. It halves in this time.
_PEAK_SECONDS = 5.0
# A disk is shared while others send it so many requests a second, as a mean that halves in this time.
_SHARED_IOPS, _SHARED_SECONDS = 1.0, 10.0
_REST_FACTOR = 500
_STARTED_SECONDS = 0.8  # by then, `colodctl run` has become its command


@dataclass
class _Tracked:
    seen_at: float
    read_at: float
    cpu_seconds: float = 0.0
    operations: dict[str, float] = field(default_factory=dict)
    cores: float = 0.0
    iops: dict[str, float] = field(default_factory=dict)
    since: float | None = None
    program: str = ""


class SuspectsReader(Reader[tuple[Suspect, ...]]):
    blocks = True

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._cmdlines = CmdlineReader()
        self.close()

    def close(self) -> None:
        self._host: HostState | None = None
        self._held = Held()
        self._tracked: dict[Cgroup, _Tracked] = {}
        self._read_at: float | None = None
        self._others: dict[str, float] = {}  # their requests a second, by device
        self._bits = 0.0  # BE's peak on its busiest link

    def read(self, request: Request) -> tuple[Suspect, ...] | None:
        host, now, use, cost = request.host, request.now, request.snapshot.cpu, time.thread_time()
        if host is not self._host:
            self._host, self._held = host, Held()
        self._follow_sharing(request.snapshot, now - (self._read_at or now))
        before, self._tracked = self._tracked, {}
        found: list[Suspect] = []
        for group in host.layout.be_groups():
            known = {job.cgroup: before[job.cgroup] for job in group.jobs if job.cgroup in before}
            asleep = use is not None and all(use.used.get(cgroup.path) == 0 for cgroup in group.cgroups)
            if asleep and len(known) == len(group.jobs) and not any(each.since for each in known.values()):
                self._tracked |= known
                continue
            for job in group.jobs:
                # A job that colod has made since the last reading has done all its work since then.
                began = (self._read_at or now) if job.cgroup.owned else now
                tracked = self._tracked[job.cgroup] = known.get(job.cgroup) or _Tracked(now, began)
                self._measure(job, tracked, now)
            found += self._suspects(host, group)
        first, self._read_at = self._read_at is None, now
        self.rest_seconds = (time.thread_time() - cost) * _REST_FACTOR
        found.sort(key=lambda each: -each.cores - sum(each.iops.values()) / 1000)
        return None if first else tuple(found[:_MOST_SUSPECTS])

    def _follow_sharing(self, snapshot: Snapshot, interval: float) -> None:
        """A pause on a disk or a link needs a long turn, so it is kept for those where it could matter."""
        disks, kept = (
            snapshot.disk_survey.disks if snapshot.disk_survey else {},
            0.5 ** (interval / _SHARED_SECONDS),
        )
        others = {
            name: each.others.reads + each.others.writes for name, each in (snapshot.disks or {}).items()
        }
        self._others = {
            device: self._others.get(device, 0.0) * kept + others.get(name, 0.0) * (1 - kept)
            for name, disk in disks.items()
            for device in disk.volumes
        }
        used = (each.be for each in (snapshot.traffic or {}).values())
        peak = max([self._bits * 0.5 ** (interval / _PEAK_SECONDS), *used])
        least = BUSY_BITS / 5 if self._bits else BUSY_BITS  # a held sender has to stay a suspect
        self._bits = peak if peak > least else 0.0

    def _measure(self, job: Job, tracked: _Tracked, now: float) -> None:
        cgroups, interval, io = self._cgroups, now - tracked.read_at, self._cgroups.tree("io")
        seconds = cpu_seconds_in(self._held.read(cgroups.cpu_file(job.cgroup.path))) or 0.0
        counters = read_counters(io, job.cgroup.path, self._held) if io else None
        operations = {key: rates.reads + rates.writes for key, rates in (counters or {}).items()}
        if interval > 0:
            kept = 0.5 ** (interval / _PEAK_SECONDS)
            tracked.cores = max(tracked.cores * kept, (seconds - tracked.cpu_seconds) / interval)
            tracked.iops = {
                key: rate
                for key, count in operations.items()
                for new in [(count - tracked.operations.get(key, 0.0)) / interval]
                if (rate := max(tracked.iops.get(key, 0.0) * kept, new)) >= _LEAST_IOPS
            }
        tracked.read_at, tracked.cpu_seconds, tracked.operations = now, seconds, operations
        least = _LEAST_SENDING_CORES if self._bits else _LEAST_CORES
        tracked.since = (tracked.since or now) if tracked.cores >= least or tracked.iops else None
        if tracked.since and not tracked.program and now >= tracked.seen_at + _STARTED_SECONDS:
            tracked.program = program_key(self._cgroups, self._cmdlines, job)

    def _suspects(self, host: HostState, group: GroupLayout) -> Iterator[Suspect]:
        cpu, io = self._cgroups.tree("cpu"), self._cgroups.tree("io")
        bits = self._bits if self._cgroups.unified else 0.0
        shared = []
        for job in group.jobs:
            if not (tracked := self._tracked[job.cgroup]).since:
                continue
            own_cpu = (
                job.cgroup
                if cpu and cpu.has(job.cgroup.path, "cpu.shares" if cpu.v1 else "cpu.max")
                else None
            )
            if own_cpu or group.is_in_place(job):
                iops = {
                    key: rate
                    for key, rate in tracked.iops.items()
                    if self._others.get(key, 0) >= _SHARED_IOPS
                }
                own_disk = job.cgroup if io and iops else None
                name, facts = job.label or job.name, (iops, tracked.program, tracked.since, bits)
                yield Suspect(name, group.name, job.cgroup, own_cpu, own_disk, tracked.cores, *facts)
            else:
                shared.append(tracked)
        if shared and group.own and not takes_containers_on_v1(host, group):
            cores, since = sum(each.cores for each in shared), max(each.since or 0.0 for each in shared)
            yield Suspect(group.name, group.name, group.own, group.own, None, cores, since=since, bits=bits)
