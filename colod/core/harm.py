"""Turns every sign that a service suffers into one kind of record."""

from collections.abc import Iterator
from typing import NamedTuple

from colod.config import Config
from colod.core.laws import remembered
from colod.core.readings.cpu import CpuUse
from colod.core.readings.disks import DiskSample, total
from colod.core.readings.jobs import JobFigures
from colod.core.readings.memory import Shortfall
from colod.core.readings.probes import Alarm, GroupReading
from colod.core.snapshot import Snapshot, Source
from colod.enums import StrEnum
from colod.model.layout import HostState, Job, is_within

# A service that hardly runs has a 99th percentile that is a single wait. So its waits must add up to
# this many times its target.
_WAITED_TARGETS = 10


class Resource(StrEnum):
    CPU = "cpu"
    MEMORY = "memory"
    DISK = "disk"
    NETWORK = "network"
    CACHE = "cache"
    BANDWIDTH = "memory_bandwidth"


class Harm(NamedTuple):
    service: str
    resource: Resource
    # Of CPU, a wait in microseconds. Otherwise the share of the time stalled, or bytes refaulted.
    value: float
    mark: float  # what it may be
    evidence: Alarm | Shortfall | GroupReading
    job: Job | None = None  # the likeliest cause: the batch job that takes most of the resource

    @property
    def size(self) -> float:
        return self.value / self.mark


def assess(host: HostState, snapshot: Snapshot) -> list[Harm]:
    """The harm that the fresh readings show."""
    found = []
    if (probed := snapshot.probes) and Source.PROBES in snapshot.fresh:
        for alarm in probed.alarms:
            wait = alarm.waited_us / max(1, alarm.waits)
            found.append(Harm(alarm.group, Resource.CPU, wait, alarm.target_us, alarm))
        for name, reading in probed.readings:
            if host.config.groups[name].qos.is_service:
                found += over_marks(host.config, name, reading)
    if snapshot.memory and (short := snapshot.memory.harm) and Source.MEMORY in snapshot.fresh:
        config, usable = host.config.memory, snapshot.memory.usable
        signs = (
            (short.stall or 0.0, config.stall_percent / 100),
            (short.refaults, config.refault_mark(usable)),
        )
        value, mark = max(signs, key=lambda sign: sign[0] / sign[1])
        found.append(Harm(short.group, Resource.MEMORY, value, mark, short))
    return [harm._replace(job=_likely_job(host, snapshot, harm.resource)) for harm in found]


def over_marks(config: Config, service: str, reading: GroupReading) -> Iterator[Harm]:
    target = config.groups[service].runq_target or config.cpu.runq_target
    latency = reading.mean_wait_us  # all that a back end without histograms knows
    if waits := reading.waits:
        waited = waits.by_batch.seconds + waits.by_itself.seconds + waits.by_other.seconds
        latency = waits.total().percentile_us(99) if waited >= target * _WAITED_TARGETS else None
    if latency and latency > target * 1e6:
        yield Harm(service, Resource.CPU, round(latency, 1), round(target * 1e6), reading)
    for resource, stall, percent in (
        (Resource.MEMORY, reading.memory_stall or 0.0, config.memory.stall_percent),
        (Resource.DISK, reading.pressure.io or 0.0, config.history.io_stall_percent),
    ):
        if stall >= percent / 100:
            yield Harm(service, resource, round(stall, 4), percent / 100, reading)


def _likely_job(host: HostState, snapshot: Snapshot, resource: Resource) -> Job | None:
    if resource is Resource.CPU:
        return _busiest(host, snapshot.cpu, snapshot.jobs)
    if resource is Resource.DISK:
        return _heaviest_on_disks(snapshot.disks or {}, snapshot.jobs)
    uses = snapshot.jobs.jobs if snapshot.jobs else {}
    return max(
        (j for j in uses if uses[j].memory), key=lambda j: (uses[j].blame, uses[j].memory), default=None
    )


@remembered
def _busiest(host: HostState, cpu: CpuUse | None, figures: JobFigures | None) -> Job | None:
    """Groups are measured more often than their jobs, so the group is chosen first."""
    used = {group.name: cpu.used_by(group.cgroups) for group in host.layout.be_groups()} if cpu else {}
    uses = figures.jobs if figures else {}
    running = (job for job in uses if used.get(job.group))
    return max(running, key=lambda job: (used[job.group], uses[job].cores or 0.0), default=None)


def _heaviest_on_disks(disks: dict[str, DiskSample], figures: JobFigures | None) -> Job | None:
    """Requests are counted by group, so a job is named only if it is alone in its cgroup."""
    sent = [(total(rates.values()).units, path) for disk in disks.values() for path, rates in disk.be.items()]
    jobs = figures.jobs if figures and sent else ()
    inside = [job for job in jobs if is_within(job.cgroup.path, max(sent)[1])]
    return inside[0] if len(inside) == 1 else None
