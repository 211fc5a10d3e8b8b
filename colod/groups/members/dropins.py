"""Decides which services need a drop-in, and which have one that is out of date."""

from collections.abc import Iterator
from typing import Any

from colod.config import Qos
from colod.groups.members.timers import cgroup_path
from colod.groups.members.units import selected
from colod.host.systemd.bus import Systemd
from colod.host.systemd.dropins import installed, with_own_proc
from colod.model.layout import GroupLayout, HostState, JobKind, lineage
from colod.model.restrictions import DISK_PROPERTIES, FILTERS
from colod.model.settings import UINT64_MAX

_LIMITS = ("MemoryMax", "MemoryHigh", "MemorySwapMax", "TasksMax", "CPUQuotaPerSecUSec")
_UNSET: dict[str, Any] = (
    dict.fromkeys(_LIMITS, UINT64_MAX) | {name: [] for name in DISK_PROPERTIES.values()} | FILTERS
)


def drop_ins(host: HostState, systemd: Systemd) -> dict[str, list[dict[str, Any]]]:
    """In `units`, a `slice` of None means that the drop-in has to go. Those in `kept` must not get one."""
    layout, present = host.layout, installed()
    timers = [timer for group in layout.groups.values() for timer in group.timers]
    owners: dict[str, GroupLayout | None] = {}
    named: set[str] = set()  # by a group that claims first
    for name, config in host.config.ranked_groups():
        if group := layout.groups.get(name):
            units = {unit for pattern in config.units for unit in selected(pattern, present, timers)}
            wrong = [unit for unit in units if present.get(unit) not in (None, group.own and group.own.unit)]
            wrong += (unit.unit or "" for unit in group.misplaced)
            owners |= {unit: group for unit in (*_outside(host, group), *wrong) if unit not in named}
            named |= units | owners.keys()
    slices = {group.own.unit for group in layout.groups.values() if group.own}
    owners |= {unit: None for unit, name in present.items() if unit not in named and name not in slices}

    reply: dict[str, list[dict[str, Any]]] = {"units": [], "kept": [], "own_proc": _own_proc(host)}
    for unit, owner in sorted(item for item in owners.items() if item[0].endswith(".service")):
        wanted = owner.own.unit if owner and owner.own and _needs_slice(host, owner) else None
        entry = {"unit": unit, "group": owner.name if owner else None}
        if wanted and (limited := _limited_slice(host, unit, systemd)):
            reply["kept"].append(entry | {"slice": limited})
        else:
            started = [timer.name for timer in timers if timer.unit == unit and timer.started]
            active = systemd.load(unit, "ActiveState", "Unit") in ("active", "activating", "reloading")
            reply["units"].append(entry | {"slice": wanted, "running": active, "timers": started})
    return reply


def _own_proc(host: HostState) -> list[dict[str, Any]]:
    """A `group` of None means that the drop-in has to go."""
    present, owners = with_own_proc(), dict[str, str]()
    for name, config in reversed(host.config.ranked_groups()):
        if group := host.layout.groups.get(name):
            units = [*(job.cgroup.unit for job in group.jobs if job.kind is JobKind.UNIT), *group.absent]
            units += (each.unit for each in group.dormant)
            units += (unit for pattern in config.units for unit in selected(pattern, present, group.timers))
            owners |= {unit: name for unit in units if unit and unit.endswith(".service")}
    wanted = {unit: name for unit, name in owners.items() if host.config.groups[name].own_proc}
    return [{"unit": unit, "group": wanted.get(unit)} for unit in sorted({*wanted, *present})]


def _needs_slice(host: HostState, group: GroupLayout) -> bool:
    return group.qos is Qos.BE or group.name in host.cores.reserved


def _outside(host: HostState, group: GroupLayout) -> Iterator[str]:
    """The units that get less than their class promises until they run in their group's slice."""
    if group.own and group.own.unit and _needs_slice(host, group):
        yield from (cgroup.unit for cgroup in group.in_place if cgroup.unit)
        configs = host.config.ranked_groups()
        earlier = [
            each for _, config in configs[: list(dict(configs)).index(group.name)] for each in config.units
        ]
        yield from (unit for unit in group.absent if not any(selected(each, [unit], ()) for each in earlier))


def _limited_slice(host: HostState, unit: str, systemd: Systemd) -> str | None:
    """An admin's slice around the unit whose limits the unit would lose by leaving it."""
    levels = lineage(cgroup_path(systemd.load(unit, "Slice") or "-.slice", unit))[:-1]
    if {*levels} & {top.path for top in (host.layout.be, host.layout.ls) if top}:
        return None
    for name in (level.rpartition("/")[2].removeprefix("_") for level in levels):
        if any(item.value != _UNSET[item.name] for item in systemd.read(name, _UNSET).values()):
            return name
    return None
