"""Sums up the ticks of one step as the rows of the `figures` stream."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from colod.config import Qos
from colod.core.readings.cpu import CpuUse
from colod.core.readings.memory import MemoryUse
from colod.core.readings.probes import GroupReading, Histogram
from colod.model.layout import GroupLayout, HostState
from colod.record.history import records
from colod.record.history.inputs import rounded
from colod.record.history.latency import LatencyStep
from colod.record.history.records import Row

# A ceiling that falls by this share of the whole in one decision has been cut.
CUT_SHARE = 0.05


def runq_target_us(host: HostState, name: str) -> float:
    return round((host.config.groups[name].runq_target or host.config.cpu.runq_target) * 1e6)


def waits_of(readings: Sequence[GroupReading]) -> Histogram | None:
    parts = [
        part
        for reading in readings
        if (waits := reading.waits)
        for part in (waits.by_batch, waits.by_itself, waits.by_other)
        if part.seconds
    ]
    counts = tuple(map(sum, zip(*(part.counts for part in parts), strict=True)))
    return Histogram(counts, sum(part.seconds for part in parts)) if parts else None


def _mean(values: Iterable[float | None], digits: int) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known) / len(known), digits) if known else None


def _lowest(values: Iterable[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)


class Step:
    def __init__(self, before: "Step | None" = None) -> None:
        ceiling: float | None = before.ceiling if before else None
        self.latency: LatencyStep = LatencyStep(before.latency if before else None)
        self.seconds = 0.0
        self.ceiling: float | None = ceiling
        self._evictions = 0
        self._ticks: list[records.Tick] = []
        self._ceilings: list[tuple[float, float | None]] = []
        self._first_ceiling = ceiling
        self._core_seconds: dict[str, float] = defaultdict(float)  # by group
        self._host: HostState | None = None
        self._group_of: dict[str, str] = {}
        self._readings: dict[str, list[GroupReading]] = defaultdict(list)
        self._memory: list[records.Memory] = []
        self._disks: dict[str, list[records.Disk]] = defaultdict(list)
        self._links: dict[tuple[str, str], list[records.Link]] = defaultdict(list)

    def add(self, row: Row) -> None:
        if isinstance(row, records.Tick | records.CpuCeiling):
            self.ceiling = row.ceiling
            self._ceilings.append((row.at, row.ceiling))
            if isinstance(row, records.Tick):
                self.seconds += row.seconds
                self._ticks.append(row)
        elif isinstance(row, records.Memory):
            self._memory.append(row)
        elif isinstance(row, records.Evicted):
            self._evictions += 1
        elif isinstance(row, records.Disk):
            self._disks[row.name].append(row)
        elif isinstance(row, records.Link):
            self._links[row.name, row.direction].append(row)

    def add_use(self, host: HostState, snapshot: CpuUse) -> None:
        if host is not self._host:
            self._host = host
            self._group_of = {
                c.path: group.name for group in host.layout.groups.values() for c in group.cgroups
            }
        for path, cores in snapshot.used.items():
            if cores and path in self._group_of:
                self._core_seconds[self._group_of[path]] += cores * snapshot.interval

    def add_reading(self, group: str, reading: GroupReading) -> None:
        self._readings[group].append(reading)

    def rows(self, memory: MemoryUse | None, observed: tuple[str, ...]) -> Iterator[Row]:
        if not (self._host and self.seconds and memory):
            return
        host, first = self._host, self._ticks[0]
        at, seconds = round(first.at - first.seconds, 3), round(self.seconds, 3)
        yield self._node(at, host, memory, observed)
        for group in host.layout.groups.values():
            if group.jobs or group.name in self._core_seconds:
                yield self._group(at, host, group, memory)
        yield from self.latency.holds(at)
        for name, disks in self._disks.items():
            yield records.DiskUse(
                at,
                seconds,
                name,
                round(sum((d.be[0] + d.be[1]) * d.seconds for d in disks) / self.seconds),
                round(sum((d.others[0] + d.others[1]) * d.seconds for d in disks) / self.seconds),
                round(fmean(max(d.read_wait or 0, d.write_wait or 0) for d in disks) * 1000, 2),
                _lowest(
                    round(100 * d.ceiling / d.peak, 1) for d in disks if d.ceiling is not None and d.peak
                ),
            )
        for (name, direction), links in self._links.items():
            be, others = round(fmean(link.be for link in links)), round(fmean(link.others for link in links))
            lowest = _lowest(link.ceiling for link in links)
            yield records.LinkUse(at, seconds, name, direction, links[-1].rate, be, others, lowest)

    def _node(self, at: float, host: HostState, memory: MemoryUse, observed: tuple[str, ...]) -> records.Node:
        cpus, used = len(host.machine.cpus), dict.fromkeys(Qos, 0.0)
        for name in self._core_seconds.keys() & host.layout.groups.keys():
            used[host.layout.groups[name].qos] += self._core_seconds[name] / self.seconds
        busy = sum(tick.busy * tick.seconds for tick in self._ticks) / self.seconds
        be = sum(tick.be * tick.seconds for tick in self._ticks) / self.seconds
        services = used[Qos.LSE], used[Qos.LSR], used[Qos.LS]
        ceiling, cuts = self._cpu_ceiling(at, cpus)
        held = [sum(each.used_kib for each in row.be.values()) << 10 for row in self._memory]
        lowest_kib = _lowest(row.ceiling_kib for row in self._memory)
        return records.Node(
            at,
            round(self.seconds, 3),
            cpus,
            round(services[0], 3),
            round(services[1], 3),
            round(services[2], 3),
            round(max(0.0, busy - be - sum(services)), 3),
            round(be, 3),
            round(ceiling, 3),
            _lowest(cores for _, cores in self._ceilings),
            cuts,
            memory.usable,
            memory.usable - memory.available,
            held[-1] if held else None,
            None if lowest_kib is None else int(lowest_kib) << 10,
            self._evictions,
            observed,
            max(0, memory.usable - memory.available - memory.be_fixed),
        )

    def _cpu_ceiling(self, start: float, cpus: int) -> tuple[float, int]:
        """Its mean over time, and how often it was cut."""
        then, level = start, cpus if self._first_ceiling is None else self._first_ceiling
        area, cuts = 0.0, 0
        for at, ceiling in self._ceilings:
            cores = cpus if ceiling is None else ceiling
            area += level * max(0.0, at - then)
            cuts += level - cores >= cpus * CUT_SHARE
            then, level = max(then, at), cores
        return area / (then - start) if then > start else level, cuts

    def _group(self, at: float, host: HostState, group: GroupLayout, memory: MemoryUse) -> records.GroupUse:
        cpu = round(self._core_seconds.get(group.name, 0.0) / self.seconds, 3)
        row = records.GroupUse(at, round(self.seconds, 3), group.name, str(group.qos), len(group.jobs), cpu)
        if group.qos.is_service:
            row.runq_target_us = runq_target_us(host, group.name)
            self.latency.fill(row)
            uses = [memory.services[each.path] for each in group.occupied if each.path in memory.services]
            if uses and len(uses) == len(group.occupied):
                row.memory = sum(max(0, use.used - use.cold) for use in uses)
        if not (readings := self._readings.get(group.name)):
            return row
        row.runq_mean_us = _mean((reading.mean_wait_us for reading in readings), 1)
        if waits := waits_of(readings):
            row.runq_p99_us = rounded(waits.percentile_us(99), 1)
            row.batch_blame = round(
                sum(r.waits.by_batch.seconds for r in readings if r.waits) / waits.seconds, 2
            )
        row.cpu_stall = _mean((reading.pressure.cpu for reading in readings), 3)
        row.memory_stall = _mean((reading.memory_stall for reading in readings), 3)
        row.io_stall = _mean((reading.pressure.io for reading in readings), 3)
        row.cpi = _mean((reading.counters.cpi for reading in readings if reading.counters), 2)
        return row
