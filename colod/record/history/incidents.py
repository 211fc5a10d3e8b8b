"""Keeps the last seconds at hand, and makes an incident of those around a breach."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from colod.config import Qos
from colod.control.health.controller import Tracks
from colod.core.readings.cpu import CpuUse
from colod.core.readings.disks import DiskSample, total
from colod.core.readings.probes import GroupReading
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import memory
from colod.model.layout import SYSTEM, GroupLayout, HostState, is_within
from colod.record.history import records, stacks, suspects
from colod.record.history.inputs import rounded
from colod.record.history.marks import Breach
from colod.record.history.suspects import Member

BEFORE_SECONDS, AFTER_SECONDS = 10.0, 5.0
_MOST_OPEN = 16
_MOST_ACTIONS = 30
_MOST_TICKS = 512
_MOST_UNUSUAL_ELSEWHERE = 20

Uses = list[
    tuple[float, float, dict[str, float]]
]  # each tick's end, its length, and an amount for each group


class _Tick(NamedTuple):
    snapshot: CpuUse
    ceiling: float | None
    available: int | None


class _Open(NamedTuple):
    breach: Breach
    host: HostState
    members: dict[Member, float]  # at the breach: CPU seconds so far, or bytes held
    memory_used: int
    stacks: list[records.Stack]


class Incidents:
    """All times are monotonic."""

    def __init__(self, cgroups: Cgroups) -> None:
        self.available: int | None = None  # memory, by the newest sample
        self._cgroups = cgroups
        self._ticks: deque[_Tick] = deque(maxlen=_MOST_TICKS)
        self._readings: deque[tuple[str, GroupReading]] = deque()
        self._disks: deque[DiskSample] = deque()
        self._actions: deque[tuple[float, str, str]] = deque()
        self._health: deque[tuple[float, Tracks]] = deque()
        self._open: list[_Open] = []

    def add_tick(self, snapshot: CpuUse, ceiling: float | None) -> None:
        self._ticks.append(_Tick(snapshot, ceiling, self.available))

    def add_reading(self, service: str, reading: GroupReading) -> None:
        self._readings.append((service, reading))

    def add_disk(self, sample: DiskSample) -> None:
        self._disks.append(sample)

    def add_health(self, time: float, tracks: Tracks) -> None:
        self._health.append((time, {series: track for series, track in tracks.items() if track.at == time}))

    def add_action(self, time: float, kind: str, message: str) -> None:
        self._actions.append((time, kind, message))

    def begin(self, host: HostState, breach: Breach) -> None:
        if len(self._open) >= _MOST_OPEN:
            return
        blocked = stacks.blocked(self._cgroups, host.layout.groups[breach.service])
        members: dict[Member, float] = {}
        if breach.kind != "io":
            measure = self._cgroups.cpu_seconds if breach.kind == "runq" else self._cgroups.working_set
            members = suspects.census(self._cgroups, host, measure)
        info = memory.meminfo()
        self._open.append(_Open(breach, host, members, info.usable - info.available, blocked))

    def finished(self, now: float, at_once: bool) -> Iterator[tuple[records.Incident, list[records.Stack]]]:
        """Those whose time is over. Their `at` is still monotonic, and they have no id."""
        for each in [o for o in self._open if at_once or now >= o.breach.reading.at + AFTER_SECONDS]:
            self._open.remove(each)
            yield self._describe(each), each.stacks
        oldest = min([now, *(each.breach.reading.at for each in self._open)]) - BEFORE_SECONDS - 1
        while self._ticks and self._ticks[0].snapshot.time < oldest:
            self._ticks.popleft()
        while self._readings and self._readings[0][1].at < oldest:
            self._readings.popleft()
        while self._disks and self._disks[0].time < oldest:
            self._disks.popleft()
        while self._actions and self._actions[0][0] < oldest:
            self._actions.popleft()
        while self._health and self._health[0][0] < oldest:
            self._health.popleft()

    def _describe(self, opened: _Open) -> records.Incident:
        breach, host = opened.breach, opened.host
        service, then = breach.service, breach.reading.at

        def near(time: float) -> bool:
            return -BEFORE_SECONDS <= time - then <= AFTER_SECONDS

        ticks = [tick for tick in self._ticks if near(tick.snapshot.time)]
        group_of = {c.path: g for g in host.layout.groups.values() if g.jobs for c in g.cgroups}
        uses = [(t.snapshot.time, t.snapshot.interval, _cores(group_of, t.snapshot)) for t in ticks]
        moments = []
        for (snapshot, ceiling, available), (_, _, cores) in zip(ticks, uses, strict=True):
            own = cores.get(service, 0.0)
            figures = own, snapshot.be_used, max(0.0, snapshot.others_used - own)
            offset, (own, be, others) = round(snapshot.time - then, 2), (round(x, 3) for x in figures)
            moments.append(records.Moment(offset, own, be, others, rounded(ceiling, 3), available))
        symptoms = [_symptom(r, then) for name, r in self._readings if name == service and near(r.at)]
        actions = [records.Action(round(at - then, 2), *told) for at, *told in self._actions if near(at)]
        nearest = sorted(actions, key=lambda action: abs(action.offset))[:_MOST_ACTIONS]
        blame = _blame(breach.reading) if breach.kind == "runq" else None
        return records.Incident(
            then,
            "",
            service,
            breach.kind,
            breach.value,
            breach.mark,
            blame,
            self._suspects(opened, uses, blame),
            moments,
            symptoms,
            sorted(nearest, key=lambda action: action.offset),
            _health([tracks for at, tracks in self._health if near(at)], service),
        )

    def _suspects(self, opened: _Open, cores: Uses, blame: dict[str, float] | None) -> list[records.Suspect]:
        breach, host, members = opened.breach, opened.host, opened.members
        if breach.kind == "memory":
            held = suspects.by_group({m: size for m, size in members.items() if m.group != SYSTEM})
            held[SYSTEM] = max(0.0, opened.memory_used - sum(held.values()))
            held.pop(breach.service, None)  # it is the victim, however large
            return suspects.rank(host, breach.service, held, None, members)
        if breach.kind == "runq":
            later = suspects.census(self._cgroups, host, self._cgroups.cpu_seconds)
            # Where a job has ended meanwhile, it may have been the one, so its group names none.
            unsure = {m.group for m in members if m not in later}
            uses, members = cores, {m: later[m] - at for m, at in members.items() if m.group not in unsure}
        else:
            uses = [(sample.time, sample.interval, _bytes(host, sample)) for sample in self._disks]
        until, since = breach.reading.at, breach.reading.at - breach.reading.seconds
        during, before = _means(uses, since, until), _means(uses, until - BEFORE_SECONDS, since)
        return suspects.rank(host, breach.service, during or {}, before, members, blame)


def _health(readings: list[Tracks], service: str) -> list[records.HealthFigure]:
    """All of the host's and the service's own, and those of devices and other groups that were unusual."""
    own, others = [], []
    for series in dict.fromkeys(series for tracks in readings for series in tracks):
        tracks = [each[series] for each in readings if series in each]
        worst = max(tracks, key=lambda track: (track.is_unusual(series), track.value))
        where, unusual = (series.group or None, series.device or None), worst.is_unusual(series)
        figure = records.HealthFigure(
            series.figure, *where, round(worst.value, 4), rounded(worst.usual, 4), unusual
        )
        if where in ((None, None), (service, None)):
            own.append(figure)
        elif unusual:
            others.append(figure)
    return own + others[:_MOST_UNUSUAL_ELSEWHERE]


def _cores(group_of: dict[str, GroupLayout], snapshot: CpuUse) -> dict[str, float]:
    """Of the groups that ran."""
    cores: dict[str, float] = {}
    claimed = 0.0
    for path, used in snapshot.used.items():
        if used and (group := group_of.get(path)):
            cores[group.name] = cores.get(group.name, 0.0) + used
            claimed += 0.0 if group.qos is Qos.BE else used
    return cores | {SYSTEM: max(0.0, snapshot.others_used - claimed)}


def _bytes(host: HostState, sample: DiskSample) -> dict[str, float]:
    """The disk feature tells BE's groups apart, and takes all other work as one."""
    moved: dict[str, float] = defaultdict(
        float, {"(not BE)": sample.others.read_bytes + sample.others.write_bytes}
    )
    for path, devices in sample.be.items():
        for group in host.layout.be_groups():
            if any(is_within(path, cgroup.path) for cgroup in group.cgroups):
                rates = total(devices.values())
                moved[group.name] += rates.read_bytes + rates.write_bytes
    return moved


def _means(uses: Uses, since: float, until: float) -> dict[str, float] | None:
    """Several disks' entries for one tick add up."""
    within = [use for use in uses if since < use[0] <= until]
    seconds = sum({time: length for time, length, _ in within}.values())
    means: dict[str, float] = defaultdict(float)
    for _, length, amounts in within:
        for name, amount in amounts.items():
            means[name] += amount * length / seconds
    return means if within else None


def _blame(reading: GroupReading) -> dict[str, float] | None:
    if not (waits := reading.waits):
        return None
    parts = {
        "batch": waits.by_batch.seconds,
        "itself": waits.by_itself.seconds,
        "other": waits.by_other.seconds,
    }
    return {name: round(seconds / sum(parts.values()), 3) for name, seconds in parts.items()}


def _symptom(reading: GroupReading, then: float) -> records.Symptom:
    return records.Symptom(
        round(reading.at - then, 2),
        round(reading.seconds, 2),
        rounded(reading.waits.total().percentile_us(99), 1) if reading.waits else None,
        rounded(reading.mean_wait_us, 1),
        rounded(reading.memory_stall, 4),
        rounded(reading.pressure.io, 4),
    )
