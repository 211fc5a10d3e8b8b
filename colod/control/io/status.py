"""Says what the disk feature is doing, and what it cannot do."""

from collections.abc import Iterator, Mapping
from typing import Any

from colod.control.io.disk import DiskState, tuning
from colod.core.readings.disks import Disk, DiskSurvey, Rates
from colod.model.layout import HostState
from colod.model.settings import IO_LATENCY, IO_WEIGHT
from colod.model.status import FeatureStatus, State

_V1_GAP = "cgroup v1 does not limit buffered writes"


def rate_figures(rates: Rates) -> dict[str, int]:
    return dict(zip(("read_bps", "write_bps", "read_iops", "write_iops"), map(round, rates), strict=True))


def disk_figures(name: str, state: DiskState) -> dict[str, Any]:
    ceiling, queue = state.ceiling, state.sample.queue
    return {
        "name": name,
        "ceiling_percent": None if ceiling.units is None else round(100 * ceiling.units / ceiling.peak, 1),
        "ceiling_read_iops": state.iops(2),
        "ceiling_write_iops": state.iops(3),
        "relieved": state.relieved,
        "wait_ms": round(queue.wait * 1000, 2) if queue.busy else None,
        "delay_ms": round(ceiling.delay * 1000, 2),
        "allowed_ms": round(ceiling.allowed * 1000, 2),
        "be": rate_figures(state.sample.be_total),
        "others": rate_figures(state.sample.others),
    }


def _buffered_gap(host: HostState, disk: Disk | None = None) -> tuple[str, str] | None:
    if host.machine.controllers.get("io") == 1:
        return _V1_GAP, "use cgroup v2, or have BE write with O_DIRECT"
    if host.machine.controllers.get("memory") != 2:
        return "without v2's memory controller, buffered writes are not limited", "make it available on v2"
    if disk and disk.uncovered:
        reason = f"the filesystem at {disk.uncovered[0]} charges buffered writes to no cgroup, so they are not limited"
        return reason, "use ext4 without data=journal, XFS or Btrfs"
    return None


def _problems(
    host: HostState, survey: DiskSurvey, states: Mapping[str, DiskState]
) -> Iterator[tuple[str, str]]:
    config = host.config
    limits = [
        (f"groups.{n}.io_limits", limit) for n, g in config.be_groups().items() for limit in g.io_limits
    ]
    named = [(key, limit.device) for key, limit in limits] + [("io.disks", d.device) for d in config.io.disks]
    for key, device in named:
        if device in survey.unknown:
            yield f"{key}: {survey.unknown[device]}", "name a device that lsblk shows, or a path on one"
    if survey.on_zfs:
        reason = (
            f"ZFS, as at {survey.on_zfs[0]}, hides who reads and writes, so batch work on it is not held back"
        )
        yield reason, "keep batch jobs' files on other drives, with ext4, XFS or Btrfs"
    for name, state in states.items():
        if state.relieved:
            reason = f"BE's limits on {name} are lifted for now, because they held up an ext4 journal that services use"
            yield reason, "give BE a filesystem of its own"
        if name in survey.disks and not survey.disks[name].timed and tuning(config.io, survey, name)[0]:
            yield f"the kernel does not time requests on {name}", "write 1 to its queue/iostats in /sys/block"
    for entry in config.io.disks:
        for key, setting, name in (
            ("latency_target", IO_LATENCY, "io.latency"),
            ("cost", IO_WEIGHT, "io.cost"),
        ):
            if getattr(entry, key) and setting.name in host.machine.lacks:
                yield f"io.disks.{key}: this host has no {name}", "use cgroup v2 and a kernel built with it"
    for key, limit in limits:
        target = survey.targets.get(limit.device)
        if (
            target
            and (limit.write_bps or limit.write_iops)
            and (gap := _buffered_gap(host, survey.disks[target.disk]))
        ):
            yield f"{key}: {gap[0]}", gap[1]


def status(host: HostState, survey: DiskSurvey | None, states: Mapping[str, DiskState]) -> FeatureStatus:
    figures = {
        "buffered_writes": _buffered_gap(host) is None,
        "disks": [disk_figures(name, state) for name, state in sorted(states.items())],
    }
    if host.layout.be is None:
        return FeatureStatus(State.ACTIVE, "there is no BE group to hold back", figures=figures)
    if problems := list(_problems(host, survey, states)) if survey else []:
        return FeatureStatus(State.DEGRADED, "; ".join(dict(problems)), problems[0][1], figures)
    held = [
        f"{100 * state.ceiling.units / state.ceiling.peak:.0f}% of {name}"
        for name, state in sorted(states.items())
        if state.ceiling.units is not None
    ]
    used = [disk for name, disk in survey.disks.items() if name in states] if survey else []
    gaps = {gap[0]: None for disk in (None, *used) if (gap := _buffered_gap(host, disk))}
    reason = f"BE's ceiling is {', '.join(held)}" if held else "BE has no ceiling"
    if host.machine.controllers.get("io") == 1:
        gaps["on v1 it yields only to the groups of services"] = None
    return FeatureStatus(State.ACTIVE, "; ".join([reason, *gaps]), figures=figures)
