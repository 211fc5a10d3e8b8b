"""Puts off a hard limit that a new config would set below what running work holds, until that work fits.

The kernel would meet such a limit by killing, or by refusing to fork, with no notice to anyone.
"""

import os
from contextlib import suppress
from typing import Any

from colod.apply.journal import Journal, ValueRecord
from colod.config import Config
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import process
from colod.host.kernel.boot import uptime
from colod.host.kernel.held import Held
from colod.host.memory.accounts import read_account
from colod.model.layout import Cgroup
from colod.model.settings import MEMORY_AND_SWAP_MAX, MEMORY_MAX, MEMORY_SWAP_MAX, PIDS_MAX, Setting, Want
from colod.model.standing import Deferred, Standing

_HARD = (MEMORY_MAX, MEMORY_SWAP_MAX, MEMORY_AND_SWAP_MAX, PIDS_MAX)
# Work fits under a limit once it holds no more than this much of it.
_FITS = 0.95

_Key = tuple[Cgroup, Setting[Any], str]


class Lowering:
    """For the reconciler's thread."""

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self.deferred: dict[_Key, Deferred] = {}
        self._cgroups = cgroups
        self._journal = journal
        self._in_force: dict[_Key, float] = {}
        self._config: Config | None = None
        self._changed_at = 0.0  # in clock ticks since boot

    def safe(self, standing: Standing, config: Config) -> Standing:
        """In place of a limit that has to wait, the one before it stays, if there was one."""
        if config is not self._config:
            self._config, self._changed_at = config, uptime() * os.sysconf("SC_CLK_TCK")
        wants, in_force, deferred = [], {}, {}
        for want in standing.wants:
            if want.setting not in _HARD:
                wants.append(want)
                continue
            key = want.cgroup, want.setting, want.reason
            value, old = want.value, self._in_force.get(key) or self._left_by_last_run(want)
            # v1 refuses a limit on memory and swap that is below the one on memory.
            tied = want.setting is MEMORY_AND_SWAP_MAX and (want.cgroup, MEMORY_MAX, want.reason) in deferred
            if (old is None or value < old) and ((held := self._held(want)) > value * _FITS or tied):
                waiting = self.deferred.get(key)
                if waiting or self._predates_config(want.cgroup):
                    deferred[key], value = (
                        Deferred(want, held, min(held, waiting.least if waiting else held)),
                        old,
                    )
            if value is not None:
                in_force[key] = value
                wants.append(want._replace(value=value))
        self._in_force, self.deferred = in_force, deferred
        return standing._replace(wants=tuple(wants))

    def _left_by_last_run(self, want: Want) -> float | None:
        record = self._journal.get(ValueRecord, want.cgroup.path, repr(want.setting))
        tree = self._cgroups.tree(want.setting.controller)
        return (
            want.setting.codec.parse(record.standing, tree.v1)
            if tree and record and record.standing
            else None
        )

    def _held(self, want: Want) -> int:
        """Without cache, which the kernel can take."""
        path, tree = want.cgroup.path, self._cgroups.tree("memory")
        if want.setting is PIDS_MAX:
            return len(self._cgroups.primary.tids(path))
        with suppress(OSError):
            if tree and want.setting is MEMORY_SWAP_MAX:
                return int(tree.read(path, "memory.swap.current"))
            if tree and (account := read_account(self._cgroups, path, Held())):
                with_swap = want.setting is MEMORY_AND_SWAP_MAX
                used = int(tree.read(path, "memory.memsw.usage_in_bytes")) if with_swap else account.used
                return used - account.cache
        return 0

    def _predates_config(self, cgroup: Cgroup) -> bool:
        """Work that started under the limit is held to it, however fast it has grown."""
        for pid in self._cgroups.primary.pids(cgroup.path):
            with suppress(OSError):
                if process.identify(pid).started <= self._changed_at:
                    return True
        return False
