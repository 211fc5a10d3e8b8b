"""Gives the daemon a low CPU weight, so that the services beside it do not wait for it.

`CPUWeight=` in the unit would turn the cpu controller on for every service, even on a host that only observes.
The unit's cgroup ends with the daemon, so there is nothing to undo.
"""

import math
import os
from contextlib import suppress

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files

# By cgroup version: the file, its default, and a fifth of that.
_V1, _V2 = ("cpu.shares", "1024", "205"), ("cpu.weight", "100", "20")
# The loop is starved if it waits for a CPU for this share of the time, and so many times as long as it runs.
_STARVED_SHARE, _STARVED_FACTOR = 0.25, 20
_CHECK_SECONDS, _RAISED_SECONDS = 3.0, 600.0


class OwnWeight:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._is_unit = str(os.getpid()) in map(os.environ.get, ("SYSTEMD_EXEC_PID", "WATCHDOG_PID"))
        self._lowered = False
        self._due = self._raised_until = -math.inf
        self._measured = -math.inf, 0.0, 0.0  # when, and the seconds that the loop had run and waited

    def keep(self, now: float) -> None:
        """Called again and again, since systemd writes the default from time to time."""
        if now < self._due or not (self._is_unit and (tree := self._cgroups.tree("cpu"))):
            return
        self._due = now + _CHECK_SECONDS
        name, default, low = _V1 if tree.v1 else _V2
        with suppress(OSError):
            path = self._cgroups.locate(os.getpid()).get(tree.key, "")
            weight = tree.read(path, name) if path.endswith(".service") else None
            if weight == default and now >= self._raised_until:
                tree.write(path, name, low)
                self._lowered = True
            elif weight == low and self._lowered and self._is_starved(now):
                tree.write(path, name, default)
                self._raised_until = now + _RAISED_SECONDS

    def _is_starved(self, now: float) -> bool:
        then, ran_before, waited_before = self._measured
        ran, waited = (int(word) / 1e9 for word in files.read("/proc/self/schedstat").split()[:2])
        self._measured = now, ran, waited
        return waited - waited_before > max(
            (now - then) * _STARVED_SHARE, (ran - ran_before) * _STARVED_FACTOR
        )
