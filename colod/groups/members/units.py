"""Decides which units each group manages: those that run, and those that wait for a timer. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import filter as matching
from typing import NamedTuple

import msgspec

from colod.config import Config, Qos
from colod.model.layout import Cgroup, is_within, lineage
from colod.model.timers import Timer


class Claims(NamedTuple):
    in_place: dict[str, list[Cgroup]]  # by group
    notes: dict[str, list[str]]
    absent: dict[str, list[str]]  # not running, and either named without a glob or `dormant`
    misplaced: dict[str, list[Cgroup]]  # in another group's slice


class TimerClaims(NamedTuple):
    dormant: dict[str, list[Cgroup]]  # by group: units that will be in place once their timer fires
    timers: dict[str, list[Timer]]


def claim_units(
    config: Config,
    running: Mapping[str, Cgroup],
    aliases: Mapping[str, str],
    homes: Mapping[str, str],
    vital: list[str],
    timers: Sequence[Timer],
    adopted: Mapping[str, str] = {},
    tops: Collection[str] = (),
) -> tuple[Claims, TimerClaims]:
    """A timer's unit goes to the same group between its runs as during them.

    `adopted` gives the group of each service whose main process has joined one.
    """
    claims = Claims(defaultdict(list), defaultdict(list), defaultdict(list), defaultdict(list))
    timed = TimerClaims(defaultdict(list), defaultdict(list))
    known = {timer.unit: Cgroup(timer.path, timer.unit) for timer in timers} | dict(running)
    tops = {*tops, *(lineage(home)[0] for home in homes.values())}
    taken: dict[str, str] = {}  # the group, by path
    around: dict[str, str] = dict.fromkeys(
        (a for path in vital for a in lineage(path)), "systemd or colod itself"
    )
    for name, group in config.ranked_groups():
        found: dict[str, str] = {}  # the unit, by path
        notes = claims.notes[name]
        for pattern in (aliases.get(pattern, pattern) for pattern in group.units):
            units = selected(pattern, known, timers)
            if not units and pattern.endswith(".timer"):
                notes.append(f"no timer that starts a service matches {pattern}")
            elif not units:
                notes.append(f"no running unit matches {pattern}")
                claims.absent[name] += [] if is_glob(pattern) else [pattern]
            found |= {known[unit].path: unit for unit in units}
        found |= {
            known[unit].path: unit for unit, group in adopted.items() if group == name and unit in running
        }
        for path, unit in sorted(found.items()):
            holder = next((taken[level] for level in lineage(path) if level in taken), None)
            cgroup = msgspec.structs.replace(known[unit], be=group.qos is Qos.BE)
            if lineage(path)[0] in tops:
                if holder or path.count("/") <= 2:
                    continue
                taken[path] = name
                if not is_within(path, homes.get(name, "/nowhere")):
                    claims.misplaced[name].append(cgroup)
                    notes.append(
                        f"{unit} has Slice={path.split('/')[2]}, which is not this group's; "
                        "`colodctl drop-ins` shows how to mend that"
                    )
            elif holder:
                if holder != name:
                    notes.append(f"{unit} belongs to group {holder}, which claims it first")
            elif path in around and (group.qos is Qos.BE or around[path].startswith("group")):
                notes.append(f"{unit} is left alone, because it holds {around[path]}")
            elif unit in running:
                taken[path] = name
                around |= dict.fromkeys(lineage(path)[:-1], f"group {name}'s {unit}")
                claims.in_place[name].append(cgroup)
            else:
                taken[path] = name
                timed.dormant[name].append(cgroup)
                claims.absent[name].append(unit)
    taken |= {home: name for name, home in homes.items()}
    for timer in timers:
        if holder := next(
            (taken[level] for level in lineage(known[timer.unit].path) if level in taken), None
        ):
            timed.timers[holder].append(timer)
    return claims, timed


def selected(pattern: str, units: Collection[str], timers: Sequence[Timer]) -> list[str]:
    """The units that one entry of `units` stands for. A timer stands for its service."""
    if pattern.endswith(".timer"):
        services = {timer.name: timer.unit for timer in timers}
        return [services[name] for name in _matching(pattern, services)]
    return _matching(pattern, units)


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    return [pattern] if pattern in names else matching(names, pattern) if is_glob(pattern) else []


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern
