"""Takes a unit's processes out of BE when its `Slice=` still says BE and the config no longer does.

systemd cannot move a unit while it runs. `colodctl drop-ins` mends its next runs.
"""

from contextlib import suppress

from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.groups.members.jobs import Jobs
from colod.groups.members.survey import jobs_under
from colod.host.kernel import process
from colod.host.systemd.bus import Systemd
from colod.model.layout import Cgroup, GroupLayout, HostState, JobKind, is_within


class Misplaced:
    """For the reconciler's thread."""

    def __init__(self, driver: Driver, jobs: Jobs, systemd: Systemd) -> None:
        self._driver = driver
        self._jobs = jobs
        self._systemd = systemd

    def release(
        self, host: HostState, strays: list[Cgroup], controllers: frozenset[str]
    ) -> tuple[bool, list[str]]:
        """`strays` are the cgroups of groups that are gone. Tells whether anything moved, and what could not."""
        layout, moved, problems = host.layout, self._send_back(host), []
        if layout.be is None or host.config.only_observes:
            return moved, []  # BE's slice holds nothing back
        units: dict[str, tuple[Cgroup, GroupLayout | None]] = {
            job.cgroup.path: (job.cgroup, None)
            for stray in strays
            if stray.be and stray.path.count("/") == 2
            for job in jobs_under(self._driver, "", stray)
        }
        for group in layout.groups.values():
            for unit in group.misplaced:
                if group.own and group.own.be:
                    units.pop(unit.path, None)
                elif is_within(unit.path, layout.be.path):
                    units[unit.path] = unit, group
        for unit, owner in units.values():
            try:
                with suppress(OSError):  # it has ended
                    moved |= self._release(unit, owner, controllers)
            except ColodError as error:
                problems.append(f"cannot take {unit.unit} out of BE: {error}")
        return moved, problems

    def _release(self, unit: Cgroup, group: GroupLayout | None, controllers: frozenset[str]) -> bool:
        if not (unit.unit and unit.unit.endswith(".service") and (pids := self._jobs.pids_at(unit.path))):
            return False
        # systemd would take a service for ended if it had neither processes in its cgroup nor a main one.
        if not self._systemd.get(unit.unit, "MainPID") or self._driver.cgroups.frozen(pids[0]):
            return False
        if group is None or group.own is None:
            self._jobs.to_fallback_scope(unit.path)
            return True
        paths = (job.cgroup.path for job in group.jobs if self._source(job.cgroup.path) == unit.path)
        if (path := next(paths, None)) is None:
            first = process.identify(min(pids))
            job = self._jobs.start(group, JobKind.RUN, first, controllers, label=unit.unit, whole_unit=True)
            path = job.cgroup.path
        self._jobs.gather(unit.path, path)
        return True

    def _source(self, path: str) -> str | None:
        record = self._jobs.record(path)
        return self._jobs.source(path) if record and record.whole_unit else None

    def _send_back(self, host: HostState) -> bool:
        """Dissolves the jobs of units that their group no longer names."""
        moved = False
        for group in host.layout.service_groups():
            for job in group.jobs:
                source = self._source(job.cgroup.path)
                running = source and self._driver.cgroups.primary.has(source)
                if running and source not in [unit.path for unit in group.misplaced]:
                    self._jobs.dissolve(job.cgroup)
                    moved = True
        return moved
