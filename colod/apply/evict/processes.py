"""The processes that one eviction has to end: those of a job and its parts, but not a unit's own clean-up."""

import os
import signal
from collections.abc import Collection, Sequence
from typing import NamedTuple

from colod.apply.evict.signals import Signals
from colod.host.kernel import process
from colod.host.kernel.boot import uptime
from colod.model.layout import Cgroup, Job, JobKind

_MOST_ANCESTORS = 64


class KillSettings(NamedTuple):
    """What a unit says about how it is to be ended."""

    first: int = signal.SIGTERM
    final: int | None = signal.SIGKILL
    cleans_up: bool = False  # it has `ExecStop=` or `ExecStopPost=`
    cleaning: int = 0  # the process of such a command that was running already


class Processes:
    def __init__(self, signals: Signals, job: Job, parts: Sequence[Job]) -> None:
        self.settings: dict[str, KillSettings] = {}  # by cgroup, once systemd has told
        self.signalled: dict[bool, set[int]] = {False: set(), True: set()}  # by whether it was a kill
        self._signals = signals
        self._job = job
        self._parts = [part.cgroup for part in parts]
        self.expect_clean_up()

    def expect_clean_up(self) -> None:
        """What systemd starts in the unit from now on is that."""
        self._since = int(uptime() * os.sysconf("SC_CLK_TCK"))

    @property
    def may_be_killed(self) -> bool:
        return all(each.final for each in self.settings.values())

    def members(self) -> list[int]:
        pids = [pid for part in self._parts for pid in self._signals.members(part)]
        return pids + [pid for pid in self._signals.members(self._job.cgroup) if self._is_work(pid)]

    def send(self, *signs: int, only: Collection[int] | None = None) -> None:
        chosen = {pid for pid in self.members() if only is None or pid in only}
        for cgroup in (self._job.cgroup, *self._parts):
            self._note(signs[0], self._signals.send(cgroup, signs, chosen))

    def terminate(self, parts_only: bool = False) -> None:
        """SIGCONT follows, so that a stopped process sees the signal."""
        first = self.settings.get(self._job.cgroup.path, KillSettings()).first
        parts = {pid for part in self._parts for pid in self._signals.members(part)}
        self.send(first, signal.SIGCONT, only=parts if parts_only else None)

    def kill(self) -> None:
        """A process that forks meanwhile can leave a child; then call this again."""
        for part in self._parts:
            self._note(signal.SIGKILL, self._signals.kill(part))
        if not self._expects_clean_up and all(
            each.final == signal.SIGKILL for each in self.settings.values()
        ):
            self._note(signal.SIGKILL, self._signals.kill(self._job.cgroup))
            return
        for path, each in (self.settings or {self._job.cgroup.path: KillSettings()}).items():
            if each.final:
                inside = set(self._signals.members(self._job.cgroup, path)) - self.signalled[True]
                chosen = inside.intersection(self.members())
                self.signalled[True].update(self._signals.send(self._job.cgroup, [each.final], chosen))

    def hasten(self) -> None:
        for cgroup in self.cgroups:
            self._signals.hasten(cgroup)

    @property
    def cgroups(self) -> list[Cgroup]:
        return [self._job.cgroup, *self._parts]

    def _note(self, sign: int, pids: list[int]) -> None:
        self.signalled[sign == signal.SIGKILL].update(pids)

    @property
    def _expects_clean_up(self) -> bool:
        """Also while systemd has not told."""
        known = self.settings.values()
        return self._job.kind is JobKind.UNIT and (not known or any(each.cleans_up for each in known))

    def _is_work(self, pid: int) -> bool:
        """Not if it has ended, or belongs to a clean-up command."""
        ancestor = pid
        for _ in range(_MOST_ANCESTORS if self._expects_clean_up else 0):
            try:
                if (found := process.identify(ancestor)).ppid <= 1:
                    # systemd starts each command as its own child, which soon leaves systemd's session for a new one.
                    new = found.started >= self._since and os.getsid(ancestor) in (ancestor, os.getsid(1))
                    return not new and all(each.cleaning != ancestor for each in self.settings.values())
                ancestor = found.ppid
            except OSError:
                if ancestor == pid:
                    return False
                ancestor = pid  # it has a new parent now
        return True
