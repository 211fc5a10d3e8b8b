"""Tells a service that runs from one that only has a cgroup.

systemd makes a stopped service's cgroup whenever a property is set on it, as colod does ahead of a timer's run
and when it gives a property back. The cgroup stays until the next run has ended.
"""

from collections.abc import Iterable

from colod.cgroups.mounts import Cgroups
from colod.model.layout import Cgroup


class Occupancy:
    def __init__(self) -> None:
        self._used: set[int] = set()  # by inode; such a cgroup ends with its run, so it is not read again

    def vacant(self, units: Iterable[Cgroup], cgroups: Cgroups) -> set[str]:
        """The paths of the services that have had no process yet. `su` may have taken the only one elsewhere."""
        services = [cgroup for cgroup in units if cgroup.path.endswith(".service")]
        self._used = {
            c.inode
            for c in services
            if c.inode in self._used or cgroups.primary.populated(c.path) or cgroups.cpu_seconds(c.path)
        }
        return {cgroup.path for cgroup in services if cgroup.inode not in self._used}
