"""Has systemd stop an evicted unit: as its unit file says, as a failure, and without a restart."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from colod.apply.context import Context
from colod.apply.evict.failures import Run
from colod.apply.evict.processes import KillSettings, Processes
from colod.errors import ColodError
from colod.host.kernel import process
from colod.host.systemd.bus import BusError
from colod.model.layout import Cgroup, Job, JobKind, unit_path

_KILL = ("KillMode", "KillSignal", "FinalKillSignal", "SendSIGKILL")
_SERVICE = ("MainPID", "ControlPID", "Restart", "SuccessExitStatus", "ExecStart", "ExecStop", "ExecStopPost")
_IGNORES_FAILURE = 2  # in an entry of ExecStart
_POLL_SECONDS = 0.2

Facts = dict[str, Any]


class UnitStop:
    """Works in a thread of its own, since systemd may not answer. A scope of colod's own is only asked about."""

    def __init__(
        self,
        context: Context,
        job: Job,
        processes: Processes,
        at_once: bool,
        critical: bool,
        say: Callable[[str], None],
    ) -> None:
        self.answered = False
        self.taken = False  # from then on, `Restart=` does not apply
        self.done = threading.Event()
        self._context = context
        self._job = job
        self._processes = processes
        self._at_once, self._critical = at_once or critical, critical
        self._say = say
        threading.Thread(target=self._run, name="stop unit", daemon=True).start()

    def _run(self) -> None:
        units: dict[Cgroup, Facts] = {}
        try:
            units = {unit: self._read(unit) for unit in self._units()}
            self._processes.settings = {unit.path: _settings(facts) for unit, facts in units.items()}
            self.answered = True
            if self._job.kind is JobKind.UNIT:
                self._stop(units)
        except BusError as error:
            if self._job.kind is JobKind.UNIT:
                self._say(f"cannot stop {self._job.name} through systemd, so it may be restarted: {error}")
        finally:
            self.done.set()
        for unit, facts in units.items() if self.taken else ():
            with suppress(BusError):  # the kill after the grace still comes
                self._signal_the_rest(unit, facts)

    def _units(self) -> list[Cgroup]:
        primary = self._context.cgroups.primary
        paths = (path for path in primary.walk(self._job.cgroup.path) if unit_path(path) == path)
        return [Cgroup(p, os.path.basename(p).removeprefix("_"), inode=primary.inode(p)) for p in paths]

    def _read(self, unit: Cgroup) -> Facts:
        systemd, name = self._context.systemd, unit.unit or ""
        is_service = name.endswith(".service")
        facts = {key: item.value for key, item in systemd.read(name, _KILL + _SERVICE * is_service).items()}
        if is_service:
            facts |= {
                "run": systemd.invocation(name),
                "ActiveState": systemd.load(name, "ActiveState", "Unit"),
            }
        return facts

    def _stop(self, units: dict[Cgroup, Facts]) -> None:
        services = {unit: facts for unit, facts in units.items() if facts.get("run")}
        killed = {unit: facts["MainPID"] for unit, facts in services.items() if self._is_killed_first(facts)}
        runs = {
            unit: Run(facts["run"], facts["SuccessExitStatus"][0])
            for unit, facts in services.items()
            if unit not in killed
        }
        try:
            self._context.actuator.failures.mark(runs)
        except ColodError as error:
            self._say(f"{self._job.name} may be recorded as a success: {error}")
        # The command that fails a run is a clean-up too, and must be left to end by itself.
        self._processes.settings |= {
            unit.path: _settings(units[unit])._replace(cleans_up=True) for unit in runs
        }
        self._processes.expect_clean_up()
        for unit in units:
            if unit in killed:
                self._processes.send(signal.SIGKILL, only={killed[unit]})
            self._context.systemd.begin_stop(unit.unit or "")
        self.taken = True

    def _is_killed_first(self, facts: Facts) -> bool:
        """SIGKILL for the main process fails a unit without a reload of systemd.

        It comes first where it takes nothing away: the process has no handler, or would get no time for it.
        """
        if not facts["SendSIGKILL"] or facts["MainPID"] not in self._processes.members():
            return False
        tolerated = signal.SIGKILL in facts["SuccessExitStatus"][1]
        tolerated = tolerated or any(command[_IGNORES_FAILURE] for command in facts["ExecStart"])
        if self._critical or tolerated or facts["Restart"] != "no" or facts["ExecStop"]:
            return self._critical
        with suppress(OSError):
            return self._at_once or not process.handles(facts["MainPID"], facts["KillSignal"])
        return False

    def _signal_the_rest(self, unit: Cgroup, facts: Facts) -> None:
        """The processes that `KillMode=` keeps systemd from signalling get their notice too, after `ExecStop=`."""
        if facts["KillMode"] not in ("process", "none"):
            return
        while (
            self._processes.members()
            and self._context.systemd.load(unit.unit or "", "SubState", "Unit") == "stop"
        ):
            time.sleep(_POLL_SECONDS)
        rest = set(self._context.cgroups.primary.pids(unit.path))
        rest -= {facts.get("MainPID")} if facts["KillMode"] == "process" else set()
        self._processes.send(facts["KillSignal"], signal.SIGCONT, only=rest)


def _settings(facts: Facts) -> KillSettings:
    final = facts.get("FinalKillSignal", signal.SIGKILL) if facts["SendSIGKILL"] else None
    cleaning = facts["ControlPID"] if facts.get("ActiveState") == "deactivating" else 0
    return KillSettings(
        facts["KillSignal"], final, bool(facts.get("ExecStop") or facts.get("ExecStopPost")), cleaning
    )
