"""Takes a whole service into a group, where it runs, when its main process joins that group.

Nothing moves, so all that its unit file says goes on applying.
"""

import os
from contextlib import suppress
from fnmatch import fnmatchcase

import msgspec

from colod.apply.journal import AdoptionRecord, Journal
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.host.kernel.process import Process, identify, is_running
from colod.host.systemd.bus import Systemd
from colod.model.layout import Cgroup, HostState, unit_path


class Adoptions:
    """For the reconciler's thread, but any may call `at`."""

    def __init__(self, driver: Driver, journal: Journal, systemd: Systemd) -> None:
        self._driver = driver
        self._journal = journal
        self._systemd = systemd

    def at(self, path: str) -> AdoptionRecord | None:
        return self._journal.get(AdoptionRecord, unit_path(path) or "")

    def all(self) -> list[AdoptionRecord]:
        return self._journal.all(AdoptionRecord)

    def may_be_main(self, found: Process, place: str) -> bool:
        """What can be told without asking systemd."""
        return (
            self._driver.name == "systemd"
            and found.ppid == 1
            and (unit_path(place) or "").endswith(".service")
        )

    def is_started_by_systemd(self, found: Process, place: str) -> bool:
        """Whether it is in the session of a service's own command, as cron's jobs are not."""
        with suppress(OSError):
            return self.may_be_main(identify(os.getsid(found.pid)), place)
        return False

    def is_forking(self, place: str) -> bool:
        """Whether the service is still starting, and systemd has yet to look in it for its main process."""
        unit = os.path.basename(unit_path(place) or "").removeprefix("_")
        return bool(
            self._systemd.load(unit, "SubState", "Unit") == "start"
            and self._systemd.load(unit, "Type") == "forking"
        )

    def service_of(self, found: Process, place: str) -> Cgroup | None:
        """The service that has this process as its main one, or that waits for it to fork the main one."""
        if not (self.may_be_main(found, place) and (path := unit_path(place))):
            return None
        unit = os.path.basename(path).removeprefix("_")
        pids = {
            name: item.value for name, item in self._systemd.read(unit, ("MainPID", "ControlPID")).items()
        }
        forks = pids["ControlPID"] == found.pid and self._systemd.get(unit, "SubState", "Unit") == "start"
        if pids["MainPID"] != found.pid and not forks:
            return None
        return Cgroup(path, unit, inode=self._driver.cgroups.primary.inode(path))

    def adopt(
        self, host: HostState, group: str, service: Cgroup, found: Process, rules: str = "", label: str = ""
    ) -> None:
        unit = service.unit or ""
        managers = filter(None, (each.manager.unit for each in host.config.groups.values()))
        if group in host.config.be_groups() and any(fnmatchcase(unit, manager) for manager in managers):
            raise ColodError(f"{unit} is a manager, which must never be suppressed or evicted")
        run = self._systemd.invocation(unit)
        self._journal.put(AdoptionRecord(service, "", group, found.pid, found.started, run, rules, label))

    def drop(self, record: AdoptionRecord) -> None:
        self._journal.drop(record)

    def expire(self, groups: set[str], thorough: bool) -> None:
        """Lets go of the services whose run is over, or whose group is."""
        for record in self.all():
            same = self._driver.cgroups.primary.inode(record.cgroup.path) == record.cgroup.inode
            if not same or record.group not in groups:
                self.drop(record)
            elif not is_running(record.pid, record.started) if record.pid else thorough:
                with suppress(ColodError):  # systemd is away; the next pass asks again
                    self._outlived(record)

    def _outlived(self, record: AdoptionRecord) -> None:
        """A daemon may have forked and gone on. But a oneshot's next command is other work."""
        unit = record.cgroup.unit or ""
        same_run = self._systemd.invocation(unit) == record.invocation
        if same_run and self._systemd.load(unit, "Type") != "oneshot":
            self._journal.put(msgspec.structs.replace(record, pid=0))
        else:
            self.drop(record)
