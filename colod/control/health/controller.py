"""Keeps each health figure's total and its usual value, and tells which are unusual. It only measures."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from colod.config import Config
from colod.config.keys import FeatureTable
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.harm import Resource
from colod.core.laws import between, remembered
from colod.core.readings.health import FIGURES, Series
from colod.core.readings.probes import GroupReading, Probed
from colod.core.snapshot import AT_REST, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.text import size_text

_READ_SECONDS = 10.0
# After harm to a service, it reads every second for as long as an incident stays open. Waits for a CPU are
# common, so for those it rests in between.
_ALERT_SECONDS, _REST_SECONDS = 5.0, 120.0
_USUAL_SECONDS = 900.0
_FORGET_SECONDS = 600.0
_WARNED = ("disk_hung", "hung_tasks", "soft_lockups")


class Track(NamedTuple):
    at: float
    value: float  # the level, or the growth in a second
    total: float  # since colod started
    usual: float | None  # the mean of the values before this one, over about a quarter of an hour
    seconds: float  # for which it has been followed

    def is_unusual(self, series: Series) -> bool:
        figure = FIGURES[series.figure]
        usual = self.usual if self.usual is not None else math.inf if figure.factor else 0.0
        return self.value >= figure.least and self.value > usual * figure.factor


Tracks = dict[Series, Track]


class HealthState(NamedTuple):
    tracks: Tracks = {}
    alert_until: float = -math.inf


@remembered
def watched(host: HostState) -> dict[str, None]:
    """The groups that have figures of their own: those with jobs, among those that have metrics."""
    ranked = host.config.ranked_groups()[: host.config.metrics.max_groups]
    return {name: None for name, _ in ranked if (group := host.layout.groups.get(name)) and group.jobs}


def value_text(figure: str, value: float) -> str:
    _, unit, adds_up, *_ = FIGURES[figure]
    if unit == "bytes":
        return size_text(value)
    if unit == "seconds":
        return f"{value:.3g} cores" if adds_up else f"{value:.3g} s"
    return f"{value:.3g} a second" if adds_up else f"{value:.0f}"


def in_words(series: Series, value: float) -> str:
    where = f" in group {series.group}" if series.group else f" on {series.device}" if series.device else ""
    return f"{FIGURES[series.figure].words}{where}: {value_text(series.figure, value)}"


class HealthController(Controller[HealthState]):
    name = "health"
    passive = True

    def switches(self, config: Config) -> FeatureTable:
        return FeatureTable(config.health.enabled)

    def start(self) -> HealthState:
        return HealthState()

    def needs(self, state: HealthState, host: HostState, snapshot: Snapshot) -> Needs:
        needs = {Source.HEALTH: AT_REST if snapshot.time < state.alert_until else _READ_SECONDS}
        return needs | {Source.PROBES: AT_REST} if host.config.probes.enabled else needs

    def step(self, state: HealthState, inputs: Inputs) -> Decision[HealthState]:
        snapshot, tracks = inputs.snapshot, state.tracks
        rested = snapshot.time > state.alert_until + _REST_SECONDS
        if any(
            h.resource is not Resource.CPU or (rested and isinstance(h.evidence, GroupReading))
            for h in inputs.harm
        ):
            state = HealthState(tracks, snapshot.time + _ALERT_SECONDS)
        if not (snapshot.health and Source.HEALTH in snapshot.fresh):
            return Decision(state)
        now, values, notes = snapshot.health.time, snapshot.health.values, []
        known, groups = inputs.host.layout.groups, watched(inputs.host)
        after = {
            s: t for s, t in tracks.items() if (s.group in known if s.group else now - t.at < _FORGET_SECONDS)
        }
        stalls = _stalls(tracks, snapshot.probes, {s.group for s in values}, now) if snapshot.probes else ()
        for series, amount in (*values.items(), *stalls):
            if not series.group or series.group in groups:
                old = tracks.get(series)
                new = after[series] = _followed(old, FIGURES[series.figure].adds_up, amount, now)
                warns = series.figure in _WARNED and not series.group
                if warns and new.is_unusual(series) and not (old and old.is_unusual(series)):
                    notes.append(Note("health", in_words(series, new.value), series._asdict(), "warning"))
        return Decision(state._replace(tracks=after), notes=notes)

    def status(self, state: HealthState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        since = snapshot.time - 1.5 * _READ_SECONDS
        unusual = [in_words(s, t.value) for s, t in state.tracks.items() if t.at >= since and t.is_unusual(s)]
        figures: dict[str, Any] = {"unusual": unusual}
        if why := snapshot.health and snapshot.health.uncounted:
            cause = f"slow disk requests, hung tasks and soft lockups are not counted: {why}"
            return degraded([Problem(cause, "install libbpf, or set ebpf = false under [health]")], figures)
        reason = f"unusual now: {'; '.join(unusual[:3])}" if unusual else "no figure is unusual"
        return FeatureStatus(State.ACTIVE, reason, figures=figures)


def _followed(old: Track | None, adds_up: bool, amount: float, now: float) -> Track:
    if old is None:
        return Track(now, amount / _READ_SECONDS if adds_up else amount, amount, None, 0.0)
    seconds = max(now - old.at, 1e-3)
    weight = min(1.0, seconds / min(_USUAL_SECONDS, old.seconds + seconds))
    usual = old.value if old.usual is None else between(old.usual, old.value, weight)
    return Track(
        now, amount / seconds if adds_up else amount, old.total + amount, usual, old.seconds + seconds
    )


def _stalls(tracks: Tracks, probed: Probed, groups: set[str], now: float) -> Iterator[tuple[Series, float]]:
    """The probes keep about ten seconds of each group. Where its turns are further apart, they stand for the rest."""
    for group in groups & probed.recent.keys():
        old = tracks.get(Series("direct_reclaim", group))
        since = old.at if old else now - _READ_SECONDS
        if timed := [(r.seconds, r.stalls) for r in probed.recent[group] if r.stalls and r.at > since]:
            scale = (now - since) / (sum(seconds for seconds, _ in timed) or 1.0)
            yield (
                Series("direct_reclaim", group),
                sum(each.direct_reclaim_seconds for _, each in timed) * scale,
            )
            yield Series("compaction", group), sum(each.compaction_seconds for _, each in timed) * scale
