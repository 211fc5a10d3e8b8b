"""Turns ceilings and fixed limits into limits for each cgroup, device and direction."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from colod.config import Priority
from colod.config.io import IoLimit
from colod.core import shares
from colod.core.laws import remembered
from colod.core.readings.disks import NOTHING, Disk, DiskSample, DiskSurvey, Rates
from colod.model.layout import Cgroup, HostState, lineage

# Enough to keep a lock from being held for long behind a limit.
LEAST_IOPS = 4
# The kernel takes no less.
_LEAST = (4096, 4096, 2, 2)
# On Linux 6.1, a change to a limit of under one request in a slice lets all through for a moment. So a lane that
# wakes gets this much in one step.
_BUSY_IOPS = 12
# v1 counts a cgroup's requests only while it has a limit. No cgroup reaches this one.
COUNTING_IOPS = 10_000_000
# Less debt than this is only a burst that fell into one tick. A lane at its limit slowly leaves debt behind.
_DEBT_SECONDS, _LONGEST_DEBT_SECONDS, _REPAID = 0.2, 30.0, 1.2
_FORGOTTEN = 1e-6
_NEAR = 0.25
_READS, _WRITES = 2, 3


class Holder(NamedTuple):
    """A cgroup that carries limits. v1's do not reach the cgroups below, so each of those is a holder too."""

    cgroup: Cgroup
    group: str
    rank: int
    occupied: bool  # its group has jobs, or it is their manager's
    empty: bool = False  # none of them is in this cgroup


class Lane(NamedTuple):
    path: str
    device: str
    field: int  # of a Rates


Use = Mapping[tuple[str, str], Rates]  # by path and device
Limits = dict[Lane, float]


@remembered
def holders(host: HostState, survey: DiskSurvey) -> list[Holder]:
    return [
        Holder(each, group.name, rank, occupied, cgroup == group.own and not group.has_jobs_inside)
        for group in host.layout.be_groups()
        for rank in [(group.priority or Priority.BATCH).rank]
        for cgroup in (*group.cgroups, *group.manager)
        for occupied in [bool(group.jobs) or cgroup in group.manager]
        for each in _with_nested(cgroup, survey)
    ]


def protected(host: HostState, survey: DiskSurvey) -> list[Cgroup]:
    """The cgroups, none of them BE, whose requests show that a disk is shared."""
    layout = host.layout
    if host.machine.controllers.get("io") == 1:
        groups = [group for group in layout.service_groups() if group.jobs]
        return [each for group in groups for cgroup in group.cgroups for each in _with_nested(cgroup, survey)]
    # A top-level cgroup that also holds BE says nothing about the rest, so its services are read one by one.
    mixed = {lineage(cgroup.path)[0] for cgroup in layout.be_tops()}
    services = [cgroup for cgroup in layout.service_tops() if lineage(cgroup.path)[0] in mixed]
    return [Cgroup(path) for path in survey.tops if lineage(path)[0] not in mixed] + services


def _with_nested(cgroup: Cgroup, survey: DiskSurvey) -> list[Cgroup]:
    return [cgroup, *map(Cgroup, survey.nested.get(cgroup.path, ()))]


def smoothed(old: Use, sample: DiskSample, seconds: float) -> Use:
    fresh = {(path, key): rates for path, devices in sample.be.items() for key, rates in devices.items()}
    keep = math.exp(-sample.interval / seconds)
    faded = {
        place: Rates._make(
            a * keep + b * (1 - keep) for a, b in zip(rates, fresh.get(place, NOTHING), strict=True)
        )
        for place, rates in old.items()
    }
    return fresh | {place: rates for place, rates in faded.items() if rates.units > _FORGOTTEN}


def evened(recent: Use, lasting: Use) -> Use:
    """The recent operations, at their lasting size.

    The kernel splits a large request. It counts all the bytes with the first part, and limits each part alone.
    """
    found = {}
    for place, long in lasting.items():
        # A trace of the lasting rate keeps the size known while the lane rests.
        reads, writes = (
            recent.get(place, NOTHING)[field] + long[field] / 1000 for field in (_READS, _WRITES)
        )
        sizes = (long.read_bytes / (long.reads or math.inf), long.write_bytes / (long.writes or math.inf))
        found[place] = Rates(reads * sizes[0], writes * sizes[1], reads, writes)
    return found


def _divide(supply: float, used: Mapping[Lane, tuple[int, float]], empty: Collection[str] = ()) -> Limits:
    """`used` holds each lane's rank and rate."""
    claimants = [
        shares.Claimant(str(n), rank, rate / supply, reserves=lane.path not in empty)
        for n, (lane, (rank, rate)) in enumerate(used.items())
    ]
    caps = shares.divide(1.0, claimants)
    return {lane: caps[str(n)] * supply for n, lane in enumerate(used)}


def _with_passing(limits: Limits, disk: Disk) -> Limits:
    """A volume's limit has to leave room for what the volumes above it may send through it."""
    return {
        lane: value + sum(limits.get(lane._replace(device=upper), 0.0) for upper in disk.volumes[lane.device])
        for lane, value in limits.items()
    }


def under_ceiling(disk: Disk, all_holders: Sequence[Holder], use: Use, units: float, floor: float) -> Limits:
    """Limits on operations, never on bytes: however large a request is, it then waits only a moment."""
    devices, paths = sorted({key for _, key in use}), {path for path, _ in use}
    used = {
        Lane(path, key, field): (holder.rank, use.get((path, key), NOTHING).work(field == _WRITES))
        for holder in all_holders
        if holder.occupied or holder.cgroup.path in paths
        for path in [holder.cgroup.path]
        for key in devices
        for field in (_READS, _WRITES)
    }
    # The cgroups share one floor for their resting lanes, which seldom changes and so is seldom written.
    resting = floor / max(1, sum(holder.occupied and not holder.empty for holder in all_holders))
    busy = {lane: claim for lane, claim in used.items() if claim[1] > min(units / 200, resting / 2)}
    caps, limits = _divide(units, busy), {}
    for lane, (_, work) in used.items():
        operations = use[lane.path, lane.device][lane.field] if work else 0.0
        limits[lane] = max(LEAST_IOPS, caps.get(lane, resting) * (operations / work if operations else 1.0))
    return _with_passing(limits, disk)


def fixed(
    limit: IoLimit, disk: Disk, volumes: Collection[str], group: Sequence[Holder], use: Use
) -> Iterator[Limits]:
    """One limit for the whole group, shared by its cgroups and the device's volumes as they need it."""
    for field, value in enumerate(limit.rates):
        if value:
            lanes = [Lane(holder.cgroup.path, key, field) for holder in group for key in volumes]
            used = {lane: (0, use.get((lane.path, lane.device), NOTHING)[field]) for lane in lanes}
            empty = {holder.cgroup.path for holder in group if holder.empty}
            caps, busy = _divide(value, used, empty), [lane for lane, (_, rate) in used.items() if rate]
            if field >= _READS:
                whole = _whole_slices({lane: caps[lane] for lane in busy})
                caps |= {lane: max(cap, min(_BUSY_IOPS, value / len(busy))) for lane, cap in whole.items()}
            caps = _with_passing(caps, disk)
            yield {lane: min(value, max(_LEAST[field], cap)) for lane, cap in caps.items()}


def _whole_slices(shared: Limits) -> Limits:
    """Linux 6.1 rounds a limit down to whole requests in each tenth of a second, so 26 and 14 would come to 30.

    What would be lost goes to the lanes that are nearest to another request.
    """
    whole = {lane: iops // 10 * 10 for lane, iops in shared.items() if iops >= 10}
    left = sum(shared[lane] - iops for lane, iops in whole.items())
    for lane in sorted(whole, key=lambda lane: whole[lane] - shared[lane]):
        given = 10 if left >= 7.5 else max(0.0, left)
        whole[lane], left = whole[lane] + given, left - given
    return shared | whole


def counting(disk: Disk, paths: Collection[str]) -> Limits:
    fields = (_READS, _WRITES)
    return {
        Lane(path, key, field): COUNTING_IOPS for path in paths for key in disk.volumes for field in fields
    }


def steadied(limits: Limits, before: Limits) -> Limits:
    """Keeps an old limit that is a little below the new, or barely above: a write also refills the allowance."""
    return {
        lane: before[lane]
        if -0.02 * value <= value - before.get(lane, math.inf) <= 0.04 * value
        else round(value)
        for lane, value in limits.items()
    }


def binds(limits: Limits, use: Use) -> bool:
    """Whether some lane has lately been near its limit, and so may have requests waiting behind it."""
    return any(use.get(lane[:2], NOTHING)[lane.field] >= limit * _NEAR for lane, limit in limits.items())


def debts(old: Limits, limits: Limits, sample: DiskSample) -> Limits:
    """The operations that each lane has had beyond its limit, and has yet to make up for."""
    found = {}
    for lane, limit in limits.items():
        rate = sample.be.get(lane.path, {}).get(lane.device, NOTHING)[lane.field]
        debt = old.get(lane, 0.0) + (rate - limit * _REPAID) * sample.interval
        if (
            0 < debt < limit * _LONGEST_DEBT_SECONDS
        ):  # any more is miscounted, and must not block a cut for ever
            found[lane] = debt
    return found


def held_in_debt(limits: Limits, before: Limits, owed: Limits) -> Limits:
    """Leaves a cgroup's limits on a device alone while it is in debt there: on Linux 6.1, a write would let it off."""
    held = {lane[:2] for lane, debt in owed.items() if debt > before[lane] * _DEBT_SECONDS + LEAST_IOPS}
    return {lane: before.get(lane, value) if lane[:2] in held else value for lane, value in limits.items()}
