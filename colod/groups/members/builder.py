"""Makes the cgroups that the config calls for, and takes down those that it no longer does."""

from collections.abc import Iterable
from contextlib import suppress

from colod.apply.journal import Journal, TopRecord
from colod.config import Config
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.groups.members.jobs import Jobs
from colod.groups.members.survey import planned
from colod.model.layout import Cgroup, JobKind, Layout
from colod.model.standing import CgroupControllers


class Builder:
    def __init__(self, driver: Driver, journal: Journal, jobs: Jobs) -> None:
        self._driver = driver
        self._journal = journal
        self._jobs = jobs

    def build(self, config: Config, controllers: CgroupControllers, thorough: bool) -> list[str]:
        """Returns what stood in the way. Unless `thorough`, a cgroup in the primary hierarchy counts as made."""
        driver, problems = self._driver, []
        homes = planned(config, driver).values()
        for be, names in ((True, controllers.be), (False, controllers.ls)):
            top, groups = driver.top(be), [home for home in homes if home.be == be]
            if not groups:
                continue
            try:
                existing = {f"{top.path}/{name}" for name in driver.cgroups.primary.children(top.path)}
                missing = [group for group in groups if thorough or group.path not in existing]
                for cgroup in [top, *missing] if missing else ():
                    driver.make(cgroup, names)
                problems += driver.enable(top, missing, names)
            except ColodError as error:
                problems.append(str(error))
        return problems

    def align(self, layout: Layout, controllers: CgroupControllers) -> list[str]:
        """Puts every job in the v1 hierarchies that features need now, and in no other."""
        problems = []
        for top, names in ((layout.be, controllers.be), (layout.ls, controllers.ls)):
            if top is not None:
                paths = (job.cgroup.path for group in layout.groups.values() for job in group.jobs)
                jobs = {path: self._jobs.origin(path) for path in paths if path.startswith(f"{top.path}/")}
                problems += self._driver.align(top, jobs, names)
        return problems

    def align_units(self, layout: Layout, controllers: CgroupControllers, groups: Iterable[str]) -> list[str]:
        """The same for the units in some services' slices, each of whose commands systemd starts elsewhere."""
        jobs = (job for name in groups for job in layout.groups[name].jobs if job.kind is JobKind.UNIT)
        inside: dict[str, dict[str, str]] = {
            job.cgroup.path: {} for job in jobs if self._driver.is_ours(job.cgroup.path)
        }
        return self._driver.align(layout.ls, inside, controllers.ls) if layout.ls and inside else []

    def strays(self, layout: Layout) -> list[Cgroup]:
        """Cgroups of colod's own that no group has a use for, children first."""
        driver, found = self._driver, []
        wanted = {group.own.path for group in layout.groups.values() if group.own}
        for top, kept in ((driver.top(True), layout.be), (driver.top(False), layout.ls)):
            if self._journal.get(TopRecord, top.path, driver.name):
                children = (driver.child(top, name) for name in driver.cgroups.primary.children(top.path))
                found += [child for child in children if child.path not in wanted] + ([] if kept else [top])
        return found

    def take_down(self, strays: list[Cgroup]) -> None:
        """Sends their processes back to where they came from. A unit that runs in one keeps it alive."""
        for stray in strays:
            if stray.path.count("/") == 2:
                self._jobs.dissolve_group(stray)
            with suppress(ColodError):  # systemd is away; the next pass tries again
                self._driver.remove(stray)
