"""Turns each view into the rows of the `inputs` stream. `colod.record.replay` turns them back."""

import math
from collections.abc import Iterable, Iterator

from colod.control.cpu.controller import CpuController
from colod.control.evict.actions import End, Freeze
from colod.control.evict.controller import EvictController
from colod.control.io.controller import IoController
from colod.control.io.disk import DiskState
from colod.control.memory.controller import MemoryController
from colod.control.memory.standing import guards, on_v1
from colod.control.net.controller import NetController, plans_for
from colod.core.engine import View
from colod.core.readings.disks import DiskSurvey, Rates
from colod.core.readings.memory import MemoryUse
from colod.core.readings.probes import Alarm
from colod.core.snapshot import Source
from colod.record.history import records
from colod.record.history.records import JobSize, Row
from colod.text import printable

_MOST_JOBS = 256
# So that a replay can name a victim, jobs are stored this often while this much of memory is in use.
_JOBS_SECONDS, _JOBS_FROM = 60.0, 0.5
_OWN_ROWS = ("cpu", "memory", "disk", "link")  # the resources whose ceilings are stored with their inputs


def rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


class Translator:
    """It has to see every view, in order."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._last: View | None = None
        self._jobs_at = -math.inf

    def at(self, time: float) -> float:
        return round(time - self._started, 4)

    def rows(self, view: View) -> list[Row]:
        last, self._last, at = self._last or view, view, self.at(view.snapshot.time)
        return [
            *self._cpu(at, view, last),
            *self._memory(at, view, last),
            *_evictions(at, view, last),
            *_disks(at, view),
            *_links(at, view),
            *(
                records.Limit(at, *ceiling)
                for name in view.stepped
                for ceiling in view.outcomes[name].ceilings
                if ceiling.resource not in _OWN_ROWS
            ),
        ]

    def _cpu(self, at: float, view: View, last: View) -> Iterator[Row]:
        host, snapshot, use, cores = (
            view.host,
            view.snapshot,
            view.snapshot.cpu,
            view.state_of(CpuController).cores,
        )
        for alarm in (harm.evidence for harm in view.harm if isinstance(harm.evidence, Alarm)):
            group = host.layout.groups.get(alarm.group)
            yield records.Wait(
                at,
                alarm.group,
                self.at(alarm.since),
                self.at(alarm.until),
                alarm.waits,
                round(alarm.waited_us),
                alarm.target_us,
                alarm.attributed,
                alarm.on_lock,
                round(use.used_by(group.cgroups), 3) if use and group else 0.0,
            )
        if use and Source.CPU in snapshot.fresh:
            yield records.Tick(
                at,
                round(use.interval, 4),
                len(host.machine.cpus),
                round(use.busy, 3),
                round(use.be_used, 3),
                rounded(cores, 3),
                snapshot.probes is not None and snapshot.probes.blind is None,
                host.layout.has_be_jobs,
                view.paused,
            )
        elif cores != last.state_of(CpuController).cores:
            yield records.CpuCeiling(at, rounded(cores, 3))

    def _memory(self, at: float, view: View, last: View) -> Iterator[Row]:
        snapshot, use = view.snapshot, view.snapshot.memory
        if use is None or not guards(view.host):
            return
        if Source.MEMORY in snapshot.fresh:
            yield _memory(at, use, view)
        if snapshot.jobs and snapshot.jobs.weighed_at and Source.JOBS in snapshot.fresh:
            full = use.available <= use.usable * (1 - _JOBS_FROM)
            if last.state_of(EvictController).memory.waiting or (
                full and at >= self._jobs_at + _JOBS_SECONDS
            ):
                self._jobs_at, running = at, (each for each in snapshot.jobs.jobs.items() if each[1].running)
                sizes = (
                    JobSize(
                        printable(j.name),
                        j.group,
                        u.memory,
                        round(u.cpu_seconds, 2),
                        bool(u.stalled),
                        u.blame,
                    )
                    for j, u in running
                )
                yield _jobs(at, "memory", sizes)


def _jobs(at: float, resource: str, sizes: Iterable[JobSize]) -> Row:
    return records.Jobs(at, resource, sorted(sizes, key=lambda size: -size.frees)[:_MOST_JOBS])


def _evictions(at: float, view: View, last: View) -> Iterator[Row]:
    snapshot, (memory, cpu, _) = view.snapshot, view.state_of(EvictController)
    if memory.need and Source.MEMORY in snapshot.fresh:
        yield records.Need(at, str(memory.need.trigger), None)
    if (demand := snapshot.demand) and Source.DEMAND in snapshot.fresh:
        yield records.Demand(
            at, demand.cpus, *(round(x, 3) for x in (demand.limit, demand.used, demand.wanted))
        )
        if cpu.need and cpu.acted_at == demand.time:
            jobs = demand.jobs.items()
            yield _jobs(
                at,
                "cpu",
                (
                    JobSize(printable(j.name), j.group, round(d.wanted, 3), round(d.cpu_seconds, 2), False)
                    for j, d in jobs
                ),
            )
            yield records.Need(at, str(cpu.need.trigger), None)
    for _, action, _ in view.actions:
        if isinstance(action, End | Freeze):
            yield records.Need(at, str(action.need.trigger), printable(action.victim.job.name))
    if (now := snapshot.evictions) and (before := last.snapshot.evictions):
        yield from (records.Evicted(at, now.sufficed) for _ in range(now.finished - before.finished))


def _disks(at: float, view: View) -> Iterator[Row]:
    if (survey := view.snapshot.disk_survey) and Source.DISKS in view.snapshot.fresh:
        yield from (
            _disk(at, name, survey, state) for name, state in view.state_of(IoController).disks.items()
        )


def _links(at: float, view: View) -> Iterator[Row]:
    traffic, sides = view.snapshot.traffic, view.state_of(NetController)
    if not traffic or Source.TRAFFIC not in view.snapshot.fresh:
        return
    plans = {plan.link.index: plan for plan in plans_for(view.host, view.snapshot.links)[0]}
    for side, each in sorted(traffic.items()):
        if (plan := plans.get(side.link)) and side.way in plan.bands:
            link = (
                printable(plan.link.name),
                str(side.way),
                plan.link.speed_of(side.way),
                plan.bands[side.way].rate,
            )
            yield records.Link(
                at,
                *link,
                round(each.be),
                round(each.others),
                sides[side].ceiling.rate if side in sides else None,
            )


def _memory(at: float, sample: MemoryUse, view: View) -> Row:
    plan, holding = view.state_of(MemoryController).plan, view.snapshot.holding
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
        on_v1(view.host),
        view.outcomes[MemoryController.name].applied,
        None if limit is None else int(limit) >> 10,
        view.host.layout.has_services,
        bool(holding and holding.held),
    )


def _traffic(rates: Rates) -> records.Traffic:
    return round(rates.read_bytes), round(rates.write_bytes), round(rates.reads, 1), round(rates.writes, 1)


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
