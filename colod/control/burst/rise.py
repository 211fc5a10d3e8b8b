"""Raises a throttled quota while the host has room, and takes the rise back."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from colod.config.burst import Burst
from colod.core.laws import remembered
from colod.core.readings.cpu import CpuUse, QuotaUse
from colod.enums import StrEnum
from colod.model.codecs import Quota
from colod.model.layout import Cgroup, HostState

GROWTH = 1.5  # at each look that finds the service throttled
REST_SECONDS = 2.0  # between a cut and the next rise
_MEAN_SECONDS = 1.0
# Of the admin's quota. Each write refills the quota, so smaller changes are not made.
_LEAST_CHANGE = 0.05


class Candidate(NamedTuple):
    group: str
    cgroup: Cgroup
    factor: float


@remembered
def candidates(host: HostState) -> dict[str, Candidate]:
    """The cgroups that may burst, by path. The most protected group's come first."""
    return {
        cgroup.path: Candidate(name, cgroup, group.burst_max_factor or host.config.burst.max_factor)
        for name, group in host.config.ranked_groups()
        if group.cpu_burst and (layout := host.layout.groups.get(name))
        for cgroup in (*layout.cgroups, *(job.cgroup for job in layout.jobs))
    }


class Rise(msgspec.Struct, frozen=True):
    quota: Quota
    extra: float = 0.0  # cores
    needed_at: float = -math.inf
    cut_at: float = -math.inf

    @property
    def raised(self) -> Quota:
        """Its runtime is odd, so that a round value which an admin sets later is never taken for colod's."""
        runtime = round((self.quota.cores + self.extra) * self.quota.period)
        return Quota((runtime - 1) | 1, self.quota.period)


class Why(StrEnum):
    THROTTLED = "rise"
    NO_ROOM = "cut"
    CALM = "calm"


class Rises(msgspec.Struct, frozen=True):
    by_path: dict[str, Rise] = {}
    load: float | None = None  # all but BE and what services use above their quotas, over a second
    room: float = 0.0  # for all rises together


def step(
    state: Rises, config: Burst, cpus: int, use: CpuUse, samples: Mapping[str, QuotaUse]
) -> tuple[Rises, dict[str, Why]]:
    """The first of `samples` has the first claim on the room."""
    above = sum(max(0.0, sample.used - sample.quota.cores) for sample in samples.values())
    load, now = max(0.0, use.others_used - above), use.time
    if state.load is not None:
        load = state.load + (load - state.load) * min(1.0, use.interval / _MEAN_SECONDS)
    left = room = max(0.0, cpus * config.host_percent / 100 - load)
    rises, moves = {}, {}
    for path, sample in samples.items():
        before = state.by_path.get(path)
        if before is None or before.quota != sample.quota:
            before = Rise(sample.quota)
        rise, why = _move(before, sample, left, now, config.calm)
        rises[path], left = rise, max(0.0, left - rise.extra)
        if why:
            moves[path] = why
    return Rises(rises, load, room), moves


def _move(rise: Rise, sample: QuotaUse, room: float, now: float, calm: float) -> tuple[Rise, Why | None]:
    quota, base = sample.quota, sample.quota.cores
    least, bound = base * _LEAST_CHANGE, max(0.0, sample.most - base)
    allowed = min(room, bound)
    needed_at = now if sample.throttled or sample.used > base + least else rise.needed_at
    if rise.extra > min(bound, room + least) or (rise.extra and not room):
        return Rise(quota, allowed if allowed >= least else 0.0, needed_at, now), Why.NO_ROOM
    if rise.extra and now - needed_at >= calm:
        return Rise(quota), Why.CALM
    grown = min(allowed, (base + rise.extra) * GROWTH - base)
    if sample.throttled and now - rise.cut_at >= REST_SECONDS and grown - rise.extra >= least:
        return Rise(quota, grown, needed_at, rise.cut_at), Why.THROTTLED
    return Rise(quota, rise.extra, needed_at, rise.cut_at), None
