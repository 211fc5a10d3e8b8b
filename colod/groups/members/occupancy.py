"""Tells a service that runs from one that only has a cgroup.

systemd makes a stopped service's cgroup whenever a property is set on it, as colod does ahead of a timer's run
and when it gives a property back. The cgroup stays until the next run has ended.
"""

import os
from collections.abc import Iterable

from colod.host.cgroups.mounts import Cgroups
from colod.model.layout import Cgroup


class Occupancy:
    def __init__(self) -> None:
        self._used: set[int] = set()  # by inode; such a cgroup ends with its run, so it is not read again

    def vacant(self, units: Iterable[Cgroup], cgroups: Cgroups) -> set[str]:
        """The paths of the services that have had no process yet. `su` may have taken the only one elsewhere."""
        services = [cgroup for cgroup in units if cgroup.path.endswith(".service")]
        self._used = {c.inode for c in services if c.inode in self._used or _has_run(c, cgroups)}
        return {cgroup.path for cgroup in services if cgroup.inode not in self._used}


def _has_run(service: Cgroup, cgroups: Cgroups) -> bool:
    if cgroups.primary.populated(service.path):
        return True
    if cgroups.unified:
        return bool(cgroups.cpu_seconds(service.path))
    # v1 may not count its time. systemd keeps this link from a run's first process to its end.
    return os.path.lexists(f"/run/systemd/units/invocation:{service.unit}")
