"""Turns the tape's entries into stored rows. `colod.replay` turns them back."""

from collections.abc import Callable, Iterable

from colod.control.evict.choice import Candidate
from colod.control.evict.needs import Need
from colod.control.evict.starvation import Demand
from colod.record.history import records
from colod.record.history.records import Row
from colod.control.io.disk import DiskState
from colod.core.readings.disks import Rates
from colod.core.readings.disks import DiskSurvey
from colod.control.memory.plan import MemoryPlan
from colod.core.readings.memory import MemoryUse
from colod.model.layout import Job
from colod.model.layout import HostState
from colod.core.readings.cpu import CpuUse
from colod.control.net import ceiling as net
from colod.control.net.plan import LinkPlan
from colod.control.net.plan import Way
from colod.core.readings.probes import Alarm
from colod.tape import Entry
from colod.text import printable

_MOST_JOBS = 256


def rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _traffic(rates: Rates) -> records.Traffic:
    return round(rates.read_bytes), round(rates.write_bytes), round(rates.reads, 1), round(rates.writes, 1)


class Translator:
    def __init__(self, started: float) -> None:
        self._started = started
        self._latest: tuple[HostState, CpuUse] | None = None
        self._has_batch = False
        self._kinds: dict[str, Callable[..., Row]] = {
            "tick": self._tick,
            "cpu": lambda at, cores: records.CpuCeiling(at, rounded(cores, 3)),
            "alarm": self._alarm,
            "memory": _memory,
            "demand": _demand,
            "jobs": jobs,
            "need": _need,
            "evicted": records.Evicted,
            "disk": _disk,
            "link": _link,
        }

    def at(self, time: float) -> float:
        return round(time - self._started, 4)

    def row(self, entry: Entry) -> Row:
        kind, time, values = entry
        return self._kinds[kind](self.at(time), *values)

    def _tick(
        self, at: float, host: HostState, snapshot: CpuUse, ceiling: float | None, probed: bool, paused: bool
    ) -> Row:
        if self._latest is None or host is not self._latest[0]:
            self._has_batch = any(group.jobs for group in host.layout.be_groups())
        self._latest = host, snapshot
        return records.Tick(
            at,
            round(snapshot.interval, 4),
            len(host.machine.cpus),
            round(snapshot.busy, 3),
            round(snapshot.be_used, 3),
            rounded(ceiling, 3),
            probed,
            self._has_batch,
            paused,
        )

    def _alarm(self, at: float, alarm: Alarm) -> Row:
        used = 0.0
        if self._latest and (group := self._latest[0].layout.groups.get(alarm.group)):
            used = sum(self._latest[1].used.get(cgroup.path, 0.0) for cgroup in group.cgroups)
        return records.Wait(
            at,
            alarm.group,
            self.at(alarm.since),
            self.at(alarm.until),
            alarm.waits,
            round(alarm.waited_us),
            alarm.target_us,
            alarm.attributed,
            alarm.on_lock,
            round(used, 3),
        )


def _memory(at: float, sample: MemoryUse, plan: MemoryPlan, v1: bool, applied: bool) -> Row:
    harm, limit = sample.harm, plan.ceiling.limit if plan.ceiling else None
    return records.Memory(
        at,
        sample.usable >> 10,
        sample.available >> 10,
        sample.swap_free >> 10,
        sample.protected_cache >> 10,
        {
            printable(path): records.Held(
                use.used >> 10, use.cache >> 10, round(use.refaults), round(use.thrash), rounded(use.stall, 4)
            )
            for path, use in sample.be.items()
        },
        harm.group if harm else None,
        rounded(harm.stall, 4) if harm else None,
        round(harm.refaults) if harm else 0,
        v1,
        applied,
        None if limit is None else int(limit) >> 10,
    )


def _demand(at: float, demand: Demand) -> Row:
    return records.Demand(at, demand.cpus, *(round(x, 3) for x in (demand.limit, demand.used, demand.wanted)))


def jobs(at: float, resource: str, candidates: Iterable[Candidate]) -> Row:
    largest = sorted(candidates, key=lambda candidate: -candidate.frees)[:_MOST_JOBS]
    sizes = [
        records.JobSize(
            printable(c.job.name), c.job.group, round(c.frees, 3), round(c.work, 2), c.stalled, c.blame
        )
        for c in largest
    ]
    return records.Jobs(at, resource, sizes)


def _need(at: float, need: Need, job: Job | None) -> Row:
    return records.Need(at, str(need.trigger), printable(job.name) if job else None)


def _disk(at: float, name: str, survey: DiskSurvey, state: DiskState) -> Row:
    sample, ceiling = state.sample, state.ceiling
    return records.Disk(
        at,
        printable(name),
        tuple(spelling for spelling, target in survey.targets.items() if target.disk == name),
        survey.disks[name].rotational,
        round(sample.interval, 4),
        _traffic(sample.be_total),
        _traffic(sample.others),
        _traffic(sample.done),
        rounded(sample.queue.read_wait, 6),
        rounded(sample.queue.write_wait, 6),
        round(sample.queue.busy, 3),
        sample.stuck,
        round(ceiling.capacity, 1),
        round(ceiling.peak, 1),
        rounded(ceiling.units, 1),
    )


def _link(at: float, plan: LinkPlan, way: Way, sample: net.Sample, ceiling: int | None) -> Row:
    name, speed, rate = printable(plan.link.name), plan.link.speed_of(way), plan.bands[way].rate
    return records.Link(at, name, str(way), speed, rate, round(sample.be), round(sample.others), ceiling)
