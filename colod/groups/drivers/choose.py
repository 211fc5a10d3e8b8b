"""Picks the driver for a host."""

from colod.apply.journal import Journal
from colod.config.schema import Daemon, DriverName
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.groups.drivers.cgroupfs import CgroupfsDriver
from colod.groups.drivers.systemd import SystemdDriver
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd, booted


def choose(daemon: Daemon, journal: Journal, systemd: Systemd) -> Driver:
    if daemon.driver is DriverName.SYSTEMD and not booted():
        raise ColodError('daemon.driver is "systemd", but systemd is not PID 1', 'use "auto" or "cgroupfs"')
    if daemon.driver is DriverName.CGROUPFS or not booted():
        return CgroupfsDriver(daemon.prefix, Cgroups(systemd=False), journal)
    return SystemdDriver(daemon.prefix, Cgroups(systemd=True), journal, systemd)
