"""Plays the sampler's part in a replay: it feeds the stored readings of one run to the daemon's own engine."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from colod.config import Config
from colod.config.evict import OnStarvation
from colod.config.keys import FeatureTable
from colod.control.all import CONTROLLERS
from colod.control.evict.actions import End, Freeze
from colod.control.evict.controller import EvictController
from colod.control.evict.starvation import action_for
from colod.control.io.ceiling import DiskCeiling
from colod.control.io.controller import IoController
from colod.control.io.disk import DiskState
from colod.core.controller import Ceiling
from colod.core.engine import Engine, View
from colod.core.readings.cpu import CpuUse
from colod.core.readings.disks import DiskSurvey
from colod.core.readings.jobs import Evictions, Holding
from colod.core.readings.links import Side, Traffic, Way
from colod.core.readings.probes import Probed
from colod.core.snapshot import Snapshot, Source
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout, Machine
from colod.record.history import records
from colod.record.history.records import Row
from colod.record.replay import readings
from colod.record.replay.evictions import Spells
from colod.record.replay.readings import BE
from colod.record.replay.track import GAP_SECONDS, Stage

# The daemon's timers fire a little late. Where it decided this soon after a replayed timer, so does the replay.
_LATE_SECONDS = 0.02
_JOBS_SECONDS = 120.0  # older figures of the jobs name no victim
_SOME_JOB = Job("", "", JobKind.RUN, BE)
_PROBED, _BLIND = Probed(None), Probed("the probes raised no alarms then")


class _Facts(NamedTuple):
    """What the rows have said of the host."""

    cpus: int = 1
    batch: bool = True
    v1: bool = False
    memory_applied: bool = True
    services: bool = True


class Player:
    def __init__(self, config: Config, stage: Stage, spells: Spells) -> None:
        self._config = config
        self._stage = stage
        self._spells = spells
        self._hosts: dict[_Facts, HostState] = {}
        self._facts = _Facts()
        self._jobs: list[records.Jobs] = []
        self._restart()

    def _restart(self) -> None:
        self._engine = Engine(each for each in CONTROLLERS if not each.passive)
        self._snapshot, self._paused = Snapshot(-math.inf, evictions=Evictions()), False
        self._view: View | None = None

    def play(self, rows: Sequence[Row]) -> None:
        """Takes one block's rows."""
        last = {row.resource: row for row in self._jobs}
        self._jobs = [*last.values(), *(row for row in rows if isinstance(row, records.Jobs))]
        for (kind, at), together in groupby(rows, key=lambda row: (type(row), row.at)):
            if at - self._snapshot.time > GAP_SECONDS:
                self._restart()
            while self._engine.wake < at - _LATE_SECONDS:
                self._step(self._engine.wake)
            alike = list(together)
            if kind is records.Disk:
                self._disks(at, [row for row in alike if isinstance(row, records.Disk)])
            for row in alike:
                self._row(row)

    def _row(self, row: Row) -> None:
        match row:
            case records.Tick():
                self._facts, self._paused = self._facts._replace(cpus=row.cpus, batch=row.batch), row.paused
                services = self._snapshot.cpu.used if self._snapshot.cpu else {}
                use = CpuUse(row.at, row.seconds, row.busy, row.be, used=services | {BE.path: row.be})
                self._step(row.at, cpu=use, probes=_PROBED if row.probed else _BLIND)
                self._compare(row.at, Ceiling("cpu", None, "cores", row.cpus, row.ceiling))
            case records.CpuCeiling() if self._snapshot.cpu:
                self._step(row.at)
                self._compare(row.at, Ceiling("cpu", None, "cores", self._facts.cpus, row.ceiling))
            case records.Wait() if (old := self._snapshot.cpu) and (probed := self._snapshot.probes):
                if alarm := readings.alarm(self._config, row, self._stage):
                    self._snapshot = replace(
                        self._snapshot, cpu=replace(old, used=old.used | {row.service: row.service_cpu})
                    )
                    self._step(row.at, probes=replace(probed, alarms=[alarm]))
            case records.Memory():
                self._facts = self._facts._replace(
                    batch=True, v1=row.v1, memory_applied=row.applied, services=row.services
                )
                holding = Holding(frozenset([_SOME_JOB] * row.holding))
                self._step(row.at, memory=readings.memory(self._config, row), holding=holding)
                if self._view and self._view.state_of(EvictController).memory.waiting:
                    self._step(row.at, jobs=readings.jobs(row.at, self._sizes("memory", row.at)))
                ceiling = None if row.ceiling_kib is None else row.ceiling_kib << 10
                self._compare(row.at, Ceiling("memory", None, "bytes", row.usable_kib << 10, ceiling))
            case records.Demand():
                self._spells.demand_known = True
                self._step(row.at, demand=readings.demand(row, self._sizes("cpu", row.at)))
            case records.Evicted():
                self._step(row.at, evictions=Evictions(ended_at=row.at, sufficed=row.sufficed))
            case records.Need():
                self._spells.recorded(row)
            case records.Link():
                self._link(row)
            case records.Limit():
                self._compare(row.at, Ceiling(row.resource, row.name, row.unit, row.whole, row.ceiling))

    def _link(self, row: records.Link) -> None:
        entries, name = self._config.net.interfaces, f"{row.name} {row.direction}"
        if not entries or any(entry.name == row.name for entry in entries):
            links = readings.with_link(self._snapshot.links or {}, row)
            side = Side(list(links).index(row.name) + 1, Way(row.direction))
            self._step(row.at, links=links, traffic={side: Traffic(row.at, row.be, row.others)})
        replayed = self._ceiling("link", name)
        self._compare(
            row.at,
            Ceiling("link", name, "bits", max(row.rate, (replayed and replayed.value) or 0), row.ceiling),
        )

    def _disks(self, at: float, rows: list[records.Disk]) -> None:
        survey, state = self._snapshot.disk_survey or DiskSurvey(), self._step(at).state_of(IoController)
        for row in rows:
            survey = readings.with_disk(survey, row)
            if row.name not in state.disks or at - state.disks[row.name].sample.time > GAP_SECONDS:
                # The daemon may have learnt the disk's rate long before the range began.
                known = DiskCeiling(capacity=row.capacity, peak=row.peak)
                known = (
                    known
                    if row.ceiling is None
                    else replace(known, units=row.ceiling, active_at=at, cut_at=at)
                )
                self._engine.seed(
                    IoController,
                    state := replace(state, disks=state.disks | {row.name: DiskState(ceiling=known)}),
                )
        self._step(at, disk_survey=survey, disks={row.name: readings.disk(row) for row in rows})
        for row in rows:
            track, replayed = (
                self._stage.track("disk", row.name, "percent", 100.0),
                self._ceiling("disk", row.name),
            )
            track.recorded(self._stage.origin + at, _percent(row.ceiling, row.peak))
            track.replayed(
                self._stage.origin + at, replayed and _percent(replayed.value, row.peak or replayed.whole)
            )

    def _sizes(self, resource: str, at: float) -> list[records.JobSize]:
        """The jobs as they were next measured, or else as they last were."""
        rows = [
            row
            for row in self._jobs
            if row.resource == resource and -_JOBS_SECONDS < row.at - at < GAP_SECONDS
        ]
        return next((row for row in rows if row.at >= at), rows[-1]).jobs if rows else []

    def _step(self, at: float, **fresh: Any) -> View:
        self._snapshot = replace(self._snapshot, time=at, fresh=frozenset(map(Source, fresh)), **fresh)
        if self._facts not in self._hosts:
            self._hosts[self._facts] = _host(self._config, self._facts)
        view = self._view = self._engine.step(self._hosts[self._facts], self._snapshot, self._paused)
        for ceiling in (each for name in view.stepped for each in view.outcomes[name].ceilings):
            if ceiling.name is None and (track := self._stage.tracks.get((ceiling.resource, None))):
                track.replayed(self._stage.origin + at, ceiling.value)
        memory, cpu, _ = view.state_of(EvictController)
        for source, need in ((Source.MEMORY, memory.need), (Source.DEMAND, cpu.need)):
            if need and source in fresh:
                self._spells.replayed(at, need.trigger, None)
        for _, action, _ in view.actions:
            if isinstance(action, End | Freeze):
                self._spells.replayed(at, action.need.trigger, action.victim.job.name)
        return view

    def _ceiling(self, resource: str, name: str | None) -> Ceiling | None:
        outcomes = self._view.outcomes.values() if self._view else ()
        return next((c for each in outcomes for c in each.ceilings if c[:2] == (resource, name)), None)

    def _compare(self, at: float, recorded: Ceiling) -> None:
        track, replayed = self._stage.track(*recorded[:4]), self._ceiling(recorded.resource, recorded.name)
        track.recorded(self._stage.origin + at, recorded.value)
        track.replayed(self._stage.origin + at, replayed.value if replayed else None)


def _percent(units: float | None, peak: float) -> float | None:
    return 100 * units / peak if units is not None and peak else None


def _host(config: Config, facts: _Facts) -> HostState:
    """A host with the config's groups, in which one job stands for all of BE's."""
    # Whether a ceiling was in force is a fact of the record, which memory's stalls depend on.
    tables = {
        name: table
        for name, table in msgspec.structs.asdict(config).items()
        if isinstance(table, FeatureTable)
    }
    observe = {"memory": not facts.memory_applied, "probes": config.probes.observe}
    config = replace(
        config, **{name: replace(table, observe=observe.get(name, False)) for name, table in tables.items()}
    )
    busy = min(
        config.be_groups(), key=lambda name: action_for(config, name) is OnStarvation.WAIT, default=None
    )
    groups = {}
    for name, group in config.groups.items():
        runs = facts.services if group.qos.is_service else name == busy and facts.batch
        jobs = (Job(name, name, JobKind.RUN, Cgroup(name)),) if runs else ()
        groups[name] = GroupLayout(name, group.qos, group.effective_priority, Cgroup(name), jobs=jobs)
    machine = Machine(
        tuple(range(facts.cpus)), controllers={"cpu": 2, "io": 2, "memory": 1 if facts.v1 else 2}
    )
    return HostState(config, Layout(BE if busy else None, None, groups), machine)
