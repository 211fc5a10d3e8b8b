"""Keeps the cgroup controllers on for a service that has a new `Slice=` but still runs in its old cgroup.

systemd then counts the service's needs towards the new slice, and switches the controllers off in the old one. That
lasts until the service's last process has ended, which with `KillMode=process` a restart does not bring about.
"""

import os
from contextlib import suppress

from colod.groups.drivers.base import Driver
from colod.host.kernel import cpus
from colod.host.systemd.bus import BusError, Systemd
from colod.host.systemd.dropins import file_of
from colod.model.layout import Cgroup, Layout, copy_name
from colod.model.settings import CPUSET, Manager, Property

_NEEDS = {
    "cpu": Property("CPUWeight", "t", 100),
    "io": Property("IOAccounting", "b", True),
    "memory": Property("MemoryAccounting", "b", True),
    "pids": Property("TasksAccounting", "b", True),
}


class Anchors:
    """An anchor is a unit without processes, beside the service, that needs the same controllers."""

    def __init__(self, driver: Driver, systemd: Systemd) -> None:
        self._driver = driver
        self._systemd = systemd
        self._stem = f"{driver.prefix}-anchor-"
        self._made: set[str] | None = None

    def keep(self, layout: Layout, controllers: frozenset[str]) -> list[str]:
        """Returns what stood in the way."""
        units = (unit for group in layout.groups.values() for unit in group.in_place if unit.unit)
        wanted = {
            f"{self._stem}{copy_name(unit.path)}.service": unit
            for unit in units
            if os.path.exists(file_of(unit.unit or ""))
        }
        try:
            if self._made is None:
                (rows,) = self._systemd.call("ListUnitsByPatterns", "asas", ["active"], [f"{self._stem}*"])
                self._made = {row[0] for row in rows}
            for name in self._made - wanted.keys():
                with suppress(BusError):  # it has ended with its service
                    self._systemd.stop_alone(name)
                self._made.discard(name)
            for name, unit in wanted.items():
                self._made.add(name)
                self._start(name, unit, controllers)
        except BusError as error:
            return [f"cannot keep the cgroup controllers on for a unit that is changing its slice: {error}"]
        return []

    def _start(self, name: str, unit: Cgroup, controllers: frozenset[str]) -> None:
        if self._systemd.load(name, "ActiveState", "Unit") != "inactive":
            return
        present: list[str] = []
        if tree := self._driver.cgroups.unified:
            with suppress(OSError):
                present = tree.read(unit.path, "cgroup.controllers").split()
        needs = [item for controller, item in _NEEDS.items() if controller in (*controllers, *present)]
        if "cpuset" in present:
            needs += filter(None, [CPUSET.property(frozenset(cpus.online()), Manager(0, v1=False))])
        parent = os.path.basename(os.path.dirname(unit.path)).removeprefix("_") or "-.slice"
        self._systemd.start_anchor(name, parent, [Property("PartOf", "as", [unit.unit]), *needs])
