"""One tick of disk control, for all disks."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from colod.config.io import Io
from colod.control.io import bypass, ceiling, plan, relief
from colod.control.io.bypass import Bypass
from colod.control.io.ceiling import DiskCeiling
from colod.control.io.plan import Holder, Limits, Use
from colod.control.io.relief import Relief
from colod.core.holds import NO_HOLDS, DiskRoom
from colod.core.readings.disks import NOTHING, DiskSample, DiskSurvey
from colod.model.layout import HostState

_MAX_DELAY = {True: 0.005, False: 0.001}  # by whether the drive is rotational
_RECENT_SECONDS, _LASTING_SECONDS = 0.5, 3.0


class DiskState(NamedTuple):
    sample: DiskSample = DiskSample(0.0, 0.0)
    ceiling: DiskCeiling = DiskCeiling()
    relief: Relief = Relief()
    use: Use = {}
    lasting: Use = {}  # the same, over a longer time
    limits: Limits = {}  # the ceiling's
    debts: Limits = {}
    bypass: Bypass = Bypass()
    held: bool = False  # the slowdown budget has a limit on some job there

    @property
    def relieved(self) -> bool:
        return self.sample.time < self.relief.until

    @property
    def lifted(self) -> bool:
        return self.relieved or self.bypass.since is not None

    @property
    def may_block(self) -> bool:
        """Whether a service could be waiting for a request that the ceiling holds, or held until just now."""
        return self.held or self.bypass.since is not None or plan.binds(self.limits, self.use)

    def iops(self, field: int) -> int | None:
        """The sum of the ceiling's limits in one direction, over the lanes in use."""
        lanes = [lane for lane in self.limits if lane.field == field]
        used = [lane for lane in lanes if self.use.get(lane[:2], NOTHING)[field] >= 1]
        return round(sum(self.limits[lane] for lane in used or lanes[:1])) if lanes else None


def tuning(config: Io, survey: DiskSurvey, disk: str, mark: float = 0.0) -> tuple[bool, float]:
    """Whether the disk gets a ceiling, and its `max_delay`. Unless that is set, the services' `mark` can raise it."""
    wanted, max_delay = (
        config.ceiling,
        config.max_delay or max(mark, _MAX_DELAY[survey.disks[disk].rotational]),
    )
    for entry in config.disks:
        if (target := survey.targets.get(entry.device)) and target.disk == disk:
            wanted = wanted if entry.ceiling is None else entry.ceiling
            max_delay = entry.max_delay or max_delay
    return wanted, max_delay


def step(
    old: DiskState,
    config: Io,
    survey: DiskSurvey,
    disk: str,
    holders: Sequence[Holder],
    sample: DiskSample,
    held: bool = False,
    room: DiskRoom = NO_HOLDS.disk_room,
) -> DiskState:
    wanted, max_delay = tuning(config, survey, disk, room.mark(max(old.ceiling.others, sample.others.units)))
    eased = relief.step(old.relief, sample)
    passing = bypass.step(old.bypass, sample, held or plan.binds(old.limits, old.use))
    lifted = sample.time < eased.until or passing.since is not None or not wanted
    state = ceiling.step(old.ceiling, config, max_delay, sample, lifted)
    volumes = survey.disks[disk].volumes
    use = plan.smoothed(old.use, sample, _RECENT_SECONDS)
    lasting = plan.smoothed(old.lasting, sample, _LASTING_SECONDS)
    lasting = {place: rates for place, rates in lasting.items() if place[1] in volumes}
    limits: Limits = {}
    debts = plan.debts(old.debts, old.limits, sample)
    if state.units is not None:
        even, floor = plan.evened(use, lasting), ceiling.floor(state, config)
        exact = plan.under_ceiling(survey.disks[disk], holders, even, state.units, floor)
        limits = plan.held_in_debt(plan.steadied(exact, old.limits), old.limits, debts)
    return DiskState(sample, state, eased, use, lasting, limits, debts, passing, held)


def fixed_limits(
    host: HostState, survey: DiskSurvey, holders: Sequence[Holder], states: Mapping[str, DiskState]
) -> Limits:
    """Those of every group, on the disks where they are not relieved."""
    limits: Limits = {}
    for name, group in host.config.be_groups().items():
        for limit in group.io_limits:
            target = survey.targets.get(limit.device)
            if target and not (state := states.get(target.disk, DiskState())).relieved:
                members = [holder for holder in holders if holder.group == name]
                for caps in plan.fixed(limit, survey.disks[target.disk], target.volumes, members, state.use):
                    limits |= {
                        lane: min(round(cap), limits.get(lane, math.inf)) for lane, cap in caps.items()
                    }
    return limits
