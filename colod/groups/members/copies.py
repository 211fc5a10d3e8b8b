"""Keeps the limits of the unit that a job came from in force on the job.

Each cgroup that had limits gets a copy between the group and the job, so jobs from one unit share its limits.
"""

import os
from contextlib import suppress

from colod.apply.journal import JobRecord
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.groups.members.origins import Inheritance, Origins
from colod.host.turns import Turns
from colod.model.layout import Cgroup, copy_name, is_copy, lineage
from colod.model.restrictions import Restrictions
from colod.model.settings import CPU_MAX

_ORIGINS_IN_TURN = 4


class Copies:
    """For the reconciler's thread."""

    def __init__(self, driver: Driver, origins: Origins) -> None:
        self._driver = driver
        self._origins = origins
        self._applied: dict[str, Restrictions] = {}  # by path
        self._turns = Turns[tuple[tuple[str, str], ...]]()

    def plan(self, own: Cgroup, inheritance: Inheritance) -> list[Cgroup]:
        """The group's own cgroup, then each copy that a job with this inheritance has above it."""
        chain = [own]
        for source in inheritance.shared:
            chain.append(self._driver.copy(chain[-1], copy_name(source)))
        return chain

    def make(self, chain: list[Cgroup], inheritance: Inheritance, controllers: frozenset[str]) -> None:
        for copy, wanted in zip(chain[1:], inheritance.shared.values(), strict=True):
            if not self._driver.cgroups.primary.has(copy.path):
                self._driver.make_copy(copy, controllers, wanted)
                self._applied[copy.path] = wanted
            self._apply(copy, wanted)

    def remove(self, job: Cgroup) -> None:
        """Removes the copies above a job that is gone, as far as they are empty."""
        self._applied.pop(job.path, None)
        for copy in reversed(self._above(job)):
            if not self._driver.remove(copy):
                return
            self._applied.pop(copy.path, None)

    def follow(self, records: list[JobRecord], thorough: bool) -> list[str]:
        """Passes an admin's later changes on: a few origins' limits at a time, or everything. Returns what failed."""
        by_origin: dict[tuple[tuple[str, str], ...], list[Cgroup]] = {}
        for record in records:
            by_origin.setdefault(tuple(record.origin.items()), []).append(record.cgroup)
        self._turns.follow(by_origin)
        problems = []
        for origin in by_origin if thorough else self._turns.next(_ORIGINS_IN_TURN):
            try:
                self._follow(dict(origin), by_origin[origin], thorough)
            except ColodError as error:
                problems.append(f"cannot give a job the limits of the unit that it came from: {error}")
        return problems

    def _follow(self, origin: dict[str, str], jobs: list[Cgroup], with_filters: bool) -> None:
        primary = self._driver.cgroups.primary
        read = self._origins.inheritance if with_filters else self._origins.limits
        shared, own = read(origin)
        if not primary.has(origin.get(primary.key, "/")):
            return  # what it last had stays in force
        for job in jobs:
            left, wanted = dict(shared), {}
            for copy in self._above(job):
                sources = (
                    path for path in shared if copy.path.removesuffix(".slice").endswith(copy_name(path))
                )
                wanted[copy] = left.pop(next(sources, ""), Restrictions())
            # A cgroup that had no limit when the job left it has no copy.
            wanted[job] = Inheritance(left, own).merged()
            for cgroup, restrictions in wanted.items():
                if primary.has(cgroup.path):
                    self._apply(cgroup, restrictions, with_filters)

    def _apply(self, cgroup: Cgroup, wanted: Restrictions, with_filters: bool = True) -> None:
        if (before := self._applied.get(cgroup.path)) is None:
            before = Restrictions(self._origins.limits_of(cgroup.path))
        if not with_filters:
            wanted = wanted._replace(filters=before.filters)
        if wanted != before:
            self._driver.restrict(cgroup, wanted, before)
        self._applied[cgroup.path] = wanted
        self._retry_quota(cgroup.path, wanted)

    def _retry_quota(self, path: str, wanted: Restrictions) -> None:
        """v1 refuses a quota while BE's ceiling is below it."""
        tree, quota = self._driver.cgroups.tree("cpu"), wanted.limits.get(CPU_MAX)
        if tree and tree.v1 and quota and CPU_MAX not in self._origins.limits_of(path):
            with suppress(OSError):
                tree.write(path, "cpu.cfs_period_us", str(quota.period))
                tree.write(path, "cpu.cfs_quota_us", str(quota.runtime))

    def _above(self, job: Cgroup) -> list[Cgroup]:
        paths = (path for path in lineage(job.path)[2:] if is_copy(path))
        return [
            self._driver.child(Cgroup(os.path.dirname(path), be=job.be), os.path.basename(path))
            for path in paths
        ]
