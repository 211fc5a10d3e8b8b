"""The backend for cgroup files."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from colod.apply.backend import Backend
from colod.apply.context import Context
from colod.apply.journal import Journal
from colod.apply.settings import reclaim
from colod.apply.settings.actuator import Actuator
from colod.apply.settings.guard import Guard
from colod.apply.tasks.cookies import Cookies
from colod.apply.tasks.masks import Masks
from colod.apply.tasks.system_cpuset import SystemCpuset
from colod.control.cpu.boost import BOOST
from colod.control.memory.actions import ALLOWANCE, Reclaim
from colod.core.holds import HOLD, TRIAL
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import Cgroup, HostState
from colod.model.settings import CPU_BURST, SETTINGS, Setting, Want
from colod.model.status import Problem
from colod.worker import Worker

_FLUSH_SECONDS = 10.0
_Writes = dict[tuple[Setting[Any], str], list[tuple[str, str]]]


class SettingsBackend(Backend):
    takes = (Want, Reclaim)

    def __init__(self, context: Context) -> None:
        self._cgroups = context.cgroups
        self._values, self._bursts = context.actuator.values, context.actuator.bursts
        self._reclaimer = Worker("reclaim")
        self._guard = Guard()
        self._guarded: dict[str, _Writes] = {}  # by feature
        self._bursting: str | None = None  # the feature that wants bursts
        self._waiting: Sequence[Want] = ()  # all its wants, while a unit's quota has yet to be noted

    def apply(self, host: HostState, feature: str, desired: Sequence[Want]) -> None:
        bursts = [want.cgroup for want in desired if want.setting is CPU_BURST]
        if bursts or feature == self._bursting:
            self._bursts.watch(bursts)
            ready = [
                want for want in desired if want.setting is not CPU_BURST or self._bursts.ready(want.cgroup)
            ]
            self._bursting, self._waiting, desired = feature, desired if ready != desired else (), ready
        brief = [want for want in desired if want.reason in (TRIAL, HOLD, ALLOWANCE, BOOST)]
        if not (brief or self._guarded.get(feature)):
            self._values.want(feature, desired)
            return
        before = self._guarded.get(feature, {})
        places = ((want.setting, want.cgroup.path) for want in brief)
        after = {place: before.get(place) or self._values.lifting(*place) for place in places}
        self._arm(feature, before | after)
        self._values.want(feature, desired)
        self._arm(feature, after)

    def _arm(self, feature: str, writes: _Writes) -> None:
        self._guarded[feature] = writes
        with suppress(OSError):  # then `--restore` is what lifts them
            self._guard.arm(
                write for held in self._guarded.values() for each in held.values() for write in each
            )

    def do(self, host: HostState, action: Reclaim) -> None:
        self._reclaimer.submit(partial(reclaim.reclaim_cache, self._cgroups, *action), action.path)

    def maintain(self, host: HostState, now: float) -> None:
        if self._bursting and self._waiting:
            self.apply(host, self._bursting, self._waiting)
        self._values.verify_some(now)

    def problems(self, feature: str) -> list[Problem]:
        return list(map(Problem, self._bursts.problems)) if feature == self._bursting else []

    def vendor_files(self) -> dict[str, tuple[int, list[str]]]:
        return {
            row.name: (self._values.changed(row), self._values.problems_of(row))
            for row in SETTINGS
            if row.patch
        }

    def close(self) -> None:
        self._values.flush(_FLUSH_SECONDS)
        self._guard.close()

    @classmethod
    def undo(cls, cgroups: Cgroups, journal: Journal, systemd: Systemd, keep_standing: bool) -> list[str]:
        def stays(cgroup: Cgroup) -> bool:
            return keep_standing and cgroup.owned and cgroup.be and cgroups.primary.populated(cgroup.path)

        system, cookies = SystemCpuset(cgroups, journal), Cookies(cgroups, journal)
        problems = Actuator(cgroups, journal, systemd).undo(stays)
        system.dissolve()
        cookies.sync([])
        Masks(journal).sync(frozenset())
        return problems + list(filter(None, (system.problem, cookies.problem)))
