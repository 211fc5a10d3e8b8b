"""Turns stored rows back into the readings that they were made from."""

from collections.abc import Iterable

from msgspec.structs import replace

from colod.config import Config
from colod.core.readings.disks import Disk, DiskSample, DiskSurvey, Queue, Rates, Target
from colod.core.readings.jobs import Demand, JobDemand, JobFigures, JobUse
from colod.core.readings.links import Link, Way
from colod.core.readings.memory import CgroupMemory, MemoryUse, Shortfall
from colod.core.readings.probes import Alarm
from colod.model.layout import Cgroup, Job, JobKind
from colod.record.history import records
from colod.record.replay.track import Stage

BE = Cgroup("/be", owned=True, be=True)


def alarm(config: Config, row: records.Wait, stage: Stage) -> Alarm | None:
    """None if this config would not have raised it."""
    group = config.groups.get(row.service)
    if not (group and group.qos.is_service):
        return None
    target = round((group.runq_target or config.cpu.runq_target) * 1e6)
    if target < row.target_us:
        stage.cannot_know(
            f"{row.service}'s runq_target is lower than it was, and waits under the old one raised no alarm, "
            "so there would be more cuts."
        )
    elif target > row.target_us and not row.on_lock:
        stage.cannot_know(
            f"{row.service}'s runq_target is higher than it was. An alarm sums up several waits, and counts "
            "here only if their mean is over the new target."
        )
        if row.waited_us / (max(1, row.waits) if row.attributed else 1) <= target:
            return None
    return Alarm(
        row.service, row.since, row.until, row.waits, row.waited_us, target, row.attributed, row.on_lock
    )


def memory(config: Config, row: records.Memory) -> MemoryUse:
    marks, group, harm = config.memory, config.groups.get(row.harmed or ""), None
    hurts = (row.harm_stall or 0.0) >= marks.stall_percent / 100 or row.harm_refaults >= marks.refault_mark(
        row.usable_kib << 10
    )
    if row.harmed and group and group.qos.is_service and hurts:
        harm = Shortfall(row.harmed, row.harm_stall, row.harm_refaults)
    be = {
        path: CgroupMemory(
            held.used_kib << 10, held.cache_kib << 10, 0, 0, held.refaults, held.thrash, held.stall
        )
        for path, held in row.be.items()
    }
    sizes = row.usable_kib << 10, row.available_kib << 10
    return MemoryUse(
        row.at,
        *sizes,
        swap_free=row.swap_free_kib << 10,
        be=be,
        protected_cache=row.protected_kib << 10,
        harm=harm,
    )


def _job(size: records.JobSize) -> Job:
    return Job(size.name, size.group, JobKind.RUN, Cgroup(f"/{size.name}"))


def jobs(at: float, sizes: Iterable[records.JobSize]) -> JobFigures:
    return JobFigures(
        at, {_job(s): JobUse(s.cpu_seconds, None, int(s.frees), s.stalled, s.blame) for s in sizes}
    )


def demand(row: records.Demand, sizes: Iterable[records.JobSize]) -> Demand:
    each = {_job(size): JobDemand(size.frees, size.cpu_seconds) for size in sizes}
    return Demand(row.at, row.cpus, row.limit, row.used, row.wanted, each)


def disk(row: records.Disk) -> DiskSample:
    be, queue = {BE.path: {row.name: Rates(*row.be)}}, Queue(row.read_wait, row.write_wait, row.busy)
    return DiskSample(row.at, row.seconds, be, Rates(*row.others), queue, row.stuck, Rates(*row.done))


def with_disk(survey: DiskSurvey, row: records.Disk) -> DiskSurvey:
    targets = dict.fromkeys((*row.spellings, f"/dev/{row.name}"), Target(row.name, ()))
    if row.name in survey.disks and targets.keys() <= survey.targets.keys():
        return survey
    return DiskSurvey(
        survey.disks | {row.name: Disk(row.name, (), {}, rotational=row.rotational)}, survey.targets | targets
    )


def with_link(links: dict[str, Link | None], row: records.Link) -> dict[str, Link | None]:
    old = links.get(row.name) or Link(row.name, len(links) + 1, 0, 0, row.speed, True)
    new = (
        replace(old, speed=row.speed)
        if row.direction == Way.EGRESS
        else replace(old, ingress_speed=row.speed)
    )
    return links if new == links.get(row.name) else links | {row.name: new}
