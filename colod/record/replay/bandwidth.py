"""Replays the ceilings on disks and links."""

from msgspec.structs import replace

from colod.config import Config
from colod.record.history import records
from colod.control.io import ceiling as disk_ceiling
from colod.control.io import disk
from colod.control.io.disk import DiskState
from colod.core.readings.disks import Disk
from colod.core.readings.disks import DiskSample
from colod.core.readings.disks import Queue
from colod.core.readings.disks import Rates
from colod.core.readings.disks import DiskSurvey
from colod.core.readings.disks import Target
from colod.control.net import ceiling as link_ceiling
from colod.control.net.plan import Band
from colod.control.net.plan import Link
from colod.control.net.plan import Way
from colod.control.net.plan import plan
from colod.record.replay.track import GAP_SECONDS
from colod.record.replay.track import Stage


class DiskReplay:
    def __init__(self, config: Config, stage: Stage) -> None:
        self._config = config.io
        self._stage = stage
        self._holds = config.io.enabled and bool(config.be_groups())
        self._states: dict[str, DiskState] = {}

    def sample(self, row: records.Disk) -> None:
        state = self._states.get(row.name)
        if state is None or row.at - state.sample.time > GAP_SECONDS:
            # The daemon may have learnt the disk's rate long before the range began.
            known = disk_ceiling.Ceiling(capacity=row.capacity, peak=row.peak)
            if row.ceiling is not None and self._holds:
                known = replace(known, units=row.ceiling, active_at=row.at, cut_at=row.at)
            state = DiskState(ceiling=known)
        if self._holds:
            queue = Queue(row.read_wait, row.write_wait, row.busy)
            be = {"be": {row.name: Rates(*row.be)}}
            sample = DiskSample(
                row.at, row.seconds, be, Rates(*row.others), queue, row.stuck, Rates(*row.done)
            )
            survey = DiskSurvey(
                {row.name: Disk(row.name, (), {}, rotational=row.rotational)},
                dict.fromkeys((*row.spellings, f"/dev/{row.name}"), Target(row.name, ())),
            )
            state = self._states[row.name] = disk.step(state, self._config, survey, row.name, (), sample)
        track, now = self._stage.track("disk", row.name, "percent", 100.0), self._stage.origin + row.at
        track.recorded(now, _percent(row.ceiling, row.peak))
        track.replayed(now, _percent(state.ceiling.units, row.peak or state.ceiling.peak))


def _percent(units: float | None, peak: float) -> float | None:
    return 100 * units / peak if units is not None and peak else None


class LinkReplay:
    def __init__(self, config: Config, stage: Stage) -> None:
        self._config = config
        self._stage = stage
        self._bands: dict[tuple[str, int | None], dict[Way, Band]] = {}
        self._states: dict[str, tuple[float, link_ceiling.Ceiling]] = {}

    def sample(self, row: records.Link) -> None:
        name, stage, rate = f"{row.name} {row.direction}", self._stage, None
        then, state = self._states.pop(name, (row.at, None))
        if not stage.paused and (band := self._band(row)):
            sample = link_ceiling.Sample(row.at, row.be, row.others)
            state = link_ceiling.step(
                state if row.at - then <= GAP_SECONDS else None, self._config.net, band, sample
            )
            self._states[name], rate = (row.at, state), state.rate
        track = stage.track("link", name, "bits", max(row.rate, rate or 0))
        track.recorded(stage.origin + row.at, row.ceiling)
        track.replayed(stage.origin + row.at, rate)

    def _band(self, row: records.Link) -> Band | None:
        config, key = self._config.net, (row.name, row.speed)
        if key not in self._bands:
            named = not config.interfaces or any(entry.name == row.name for entry in config.interfaces)
            links = {row.name: Link(row.name, 1, 0, 0, row.speed, True)} if config.enabled and named else {}
            plans, _ = plan(config, links, bool(self._config.be_groups()))
            self._bands[key] = plans[0].bands if plans else {}
        return self._bands[key].get(Way(row.direction))
