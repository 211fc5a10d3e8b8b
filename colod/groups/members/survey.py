"""Reads the cgroup tree as it is now into a Layout."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

import msgspec

from colod.apply.journal import AdoptionRecord, JobRecord
from colod.config import Config, Group, Qos
from colod.groups.drivers.base import Driver
from colod.groups.members.occupancy import Occupancy
from colod.groups.members.schedule import schedule_notes
from colod.groups.members.timers import Timers
from colod.groups.members.units import claim_units, is_glob
from colod.host.cgroups.listings import Listings
from colod.model.layout import Cgroup, GroupLayout, Job, JobKind, Layout, is_copy, is_within

_ALIAS_SECONDS = 10.0


def planned(config: Config, driver: Driver) -> dict[str, Cgroup]:
    """The cgroup that each group should have."""
    tops = {be: driver.top(be) for be in (True, False)}
    return {
        name: driver.group(tops[group.qos is Qos.BE], name)
        for name, group in config.groups.items()
        if group.qos is not Qos.SYSTEM
    }


def jobs_under(driver: Driver, group: str, own: Cgroup) -> list[Job]:
    return list(_jobs(driver, group, own, driver.cgroups.primary.children))


def _jobs(
    driver: Driver, group: str, parent: Cgroup, children: Callable[[str], Mapping[str, int]]
) -> Iterator[Job]:
    for name, inode in sorted(children(parent.path).items()):
        cgroup = driver.child(parent, name, inode)
        if is_copy(cgroup.path):
            yield from _jobs(driver, group, cgroup, children)
        elif record := driver.journal.get(JobRecord, cgroup.path):
            yield Job(name, group, driver.job_kind(name), cgroup, None, record.label, record.part_of)
        else:
            yield Job(name, group, driver.job_kind(name), cgroup)


def _manager_units(group: Group, running: Mapping[str, Cgroup], claimed: list[str]) -> Iterator[Cgroup]:
    """Adds them to what is `claimed`. One that a group names, even as SYSTEM, is that group's."""
    if (pattern := group.manager.unit) and group.manager.share_ceilings:
        for unit, cgroup in running.items():
            fits = fnmatchcase(unit, pattern) and not unit.endswith(".slice")
            if fits and not any(is_within(cgroup.path, path) for path in claimed):
                claimed.append(cgroup.path)
                yield cgroup


class Surveyor:
    def __init__(
        self, driver: Driver, timers: Timers | None = None, listings: Listings | None = None
    ) -> None:
        self._driver = driver
        self._listings = listings or Listings(driver.cgroups)
        self._timers = timers if driver.name == "systemd" else None
        self._occupancy = Occupancy()
        self._aliases: dict[str, str] = {}
        self._aliases_due = 0.0
        self._last: dict[str, GroupLayout] = {}

    def survey(self, config: Config) -> Layout:
        driver = self._driver
        self._listings.catch_up()
        homes = planned(config, driver)
        adopted = {record.cgroup.path: record for record in driver.journal.all(AdoptionRecord)}
        running = (
            driver.units(self._listings)
            if adopted or any(g.units or g.take_from or g.manager.unit for g in config.groups.values())
            else {}
        )
        paths = {name: home.path for name, home in homes.items()}
        aliases = self._resolve(config, running)
        patterns = {aliases.get(unit, unit) for group in config.groups.values() for unit in group.units}
        timers = self._timers.matching(patterns) if self._timers else ()
        # After a change of slice, a timer's service can have two cgroups, of which `running` shows one.
        timed_cgroups = (self._seen(Cgroup(timer.path)) for timer in timers)
        vacant = self._occupancy.vacant([*running.values(), *timed_cgroups], driver.cgroups)
        # A unit's processes may all have moved.
        vacant -= {each.ends_with.path for each in driver.journal.all(JobRecord) if each.ends_with}
        running = {unit: cgroup for unit, cgroup in running.items() if cgroup.path not in vacant}
        joined = {record.cgroup.unit or "": record.group for record in adopted.values()}
        tops = [driver.top(be).path for be in (True, False)]
        claims, timed = claim_units(config, running, aliases, paths, self.vital(), timers, joined, tops)
        # What a group above BE names is never held as BE, whatever its slice.
        passed_over = vacant | {
            unit.path
            for name, units in claims.misplaced.items()
            for unit in units
            if config.groups[name].qos is not Qos.BE and is_within(unit.path, tops[0])
        }
        groups, claimed = {}, [*tops, *(unit.path for units in claims.in_place.values() for unit in units)]
        for name, group in config.groups.items():
            own = self._seen(homes[name]) if name in homes else None
            units = claims.in_place[name]
            inside = _jobs(driver, name, own, self._listings.children) if own else ()
            jobs = [job for job in inside if job.cgroup.path not in passed_over]
            for unit in units:
                label = adopted[unit.path].label if unit.path in adopted else ""
                jobs.append(Job(os.path.basename(unit.path), name, JobKind.UNIT, unit, label=label))
            matched = any(each.rules and each.group == name for each in adopted.values())
            matched = matched or any(job.kind is JobKind.MATCH for job in jobs)
            notes = (
                claims.notes[name] + schedule_notes(group, own, timed, name, running)
                if driver.name == "systemd"
                else []
            )
            found = GroupLayout(
                name,
                group.qos,
                group.effective_priority,
                own,
                tuple(units),
                tuple(jobs),
                (*notes, *self._gaps(group, own, units, matched)),
                tuple(claims.absent[name]),
                tuple(timed.dormant[name]),
                tuple(timed.timers[name]),
                tuple(claims.misplaced[name]),
                manager=tuple(_manager_units(group, running, claimed)),
            )
            # Past readings keep their layouts, which this way share all that has not changed.
            groups[name] = self._last[name] if self._last.get(name) == found else found
        self._last = groups
        classes = {home.be for home in homes.values()}
        be, ls = (self._seen(driver.top(be)) if be in classes else None for be in (True, False))
        return Layout(be, ls, groups)

    def _seen(self, cgroup: Cgroup) -> Cgroup:
        return msgspec.structs.replace(cgroup, inode=self._listings.inode(cgroup.path))

    def vital(self) -> list[str]:
        """The cgroups of systemd and of colod itself."""
        cgroups, paths = self._driver.cgroups, []
        for pid in (1, os.getpid()):
            with suppress(OSError, KeyError):
                paths.append(cgroups.locate(pid)[cgroups.primary.key])
        return paths

    def _resolve(self, config: Config, running: dict[str, Cgroup]) -> dict[str, str]:
        """Asks, now and then, whether a name that matches nothing is an alias."""
        names = {u for g in config.groups.values() for u in g.units if u not in running and not is_glob(u)}
        if time.monotonic() >= self._aliases_due or not names <= self._aliases.keys():
            self._aliases = {name: self._driver.alias_of(name) for name in names}
            self._aliases_due = time.monotonic() + _ALIAS_SECONDS
        return self._aliases

    def _gaps(self, group: Group, own: Cgroup | None, units: list[Cgroup], matched: bool) -> list[str]:
        """Where a group gets less than its config asks for."""
        gaps = []
        if group.units and self._driver.name != "systemd":
            gaps.append("units match nothing, because they need the systemd driver")
        if group.match and own and not matched:
            later = f"; jobs of {', '.join(group.take_from)} join as they start" if group.take_from else ""
            gaps.append(f"no process matches its rules{later}")
        if own and group.cpus:
            gaps += [
                f"{unit.unit} runs outside the group's slice, and so not on its reserved cores; "
                f"give it a drop-in with [Service] Slice={own.unit} (`colodctl drop-ins`) and restart it"
                for unit in units
            ]
        if own and own.be:
            gaps += [
                f"{unit.unit} yields CPU only to the other units in {os.path.basename(os.path.dirname(unit.path))}; "
                f"to make it yield to all, give it a drop-in with [Service] Slice={own.unit} "
                "(`colodctl drop-ins`) and restart it"
                for unit in units
            ]
        return gaps
