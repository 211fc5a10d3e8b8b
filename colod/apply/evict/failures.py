"""Makes one run of a service end as failed, however its processes exit.

systemd counts a stop as a success if the main process exits with 0 or dies of SIGTERM. It has no call that fails a
unit, so the unit gets a last clean-up command that fails, in a runtime drop-in.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from colod.apply.journal import FailureRecord, Journal
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import Cgroup

_RUNTIME = Path("/run/systemd/system")
_NAME = "zz-colod-evicted"
# systemd remembers the command until its next reload, so that has to pass in any other run.
_DROP_IN = """\
# colod has evicted one run of this unit, and removes this file when that run is over.
[Service]
EnvironmentFile=-{environment}
ExecStopPost=+/bin/sh -c 'test "$$INVOCATION_ID" != {invocation} || exit {status}'
"""
_ENVIRONMENT = "SERVICE_RESULT=exit-code\n"  # for the unit's own clean-up commands, which run before that one


class Run(NamedTuple):
    invocation: str
    tolerated: Collection[int]  # `SuccessExitStatus=`, which applies to clean-up commands too


class Failures:
    def __init__(self, cgroups: Cgroups, journal: Journal, systemd: Systemd) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._systemd = systemd

    def mark(self, runs: Mapping[Cgroup, Run]) -> None:
        """It blocks while systemd reloads."""
        for service, (invocation, tolerated) in runs.items():
            status = next(status for status in count(1) if status not in tolerated)
            self._journal.put(FailureRecord(service, ""))
            drop_in, environment = _files(service)
            try:
                drop_in.parent.mkdir(exist_ok=True)
                environment.write_text(_ENVIRONMENT)
                spelled = str(environment).replace("\\", "\\\\")
                drop_in.write_text(_DROP_IN.format(environment=spelled, invocation=invocation, status=status))
            except OSError as error:
                raise ColodError(f"cannot write {drop_in}: {error.strerror}") from None
        if runs:
            self._systemd.call("Reload", "")

    def sweep(self, everything: bool = False) -> None:
        """Removes the drop-ins of the runs that are over."""
        for record in self._journal.all(FailureRecord):
            if everything or self._cgroups.primary.inode(record.cgroup.path) != record.cgroup.inode:
                with suppress(OSError):  # the folder may hold other drop-ins
                    for file in _files(record.cgroup):
                        file.unlink(missing_ok=True)
                    file.parent.rmdir()
                self._journal.drop(record)


def _files(service: Cgroup) -> tuple[Path, Path]:
    folder = _RUNTIME / f"{service.unit}.d"
    return folder / f"{_NAME}.conf", folder / f"{_NAME}.env"
