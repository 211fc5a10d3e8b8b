"""Finds the disks, and those that the config names."""

from colod.config import Config
from colod.core.readings.disks import DiskSurvey
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.disks.devices import Devices
from colod.host.kernel import files
from colod.host.reader import Reader, Request
from colod.model.layout import lineage
from colod.model.status import Problem

# Stacking shows in /proc/partitions and a journal in /proc/fs/jbd2. Other changes wait this long.
_THOROUGH_SECONDS = 60.0


def named_devices(config: Config) -> list[str]:
    limits = (limit for group in config.be_groups().values() for limit in group.io_limits)
    return list(
        dict.fromkeys([*(limit.device for limit in limits), *(disk.device for disk in config.io.disks)])
    )


class DiskSurveyReader(Reader[DiskSurvey]):
    blocks = True
    hung = Problem("looking up the devices in the config hangs", "look for a dead mount among their paths")

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._devices: tuple[object, Devices] | None = None

    def read(self, request: Request) -> DiskSurvey | None:
        host, now = request.host, request.now
        signs = (files.read("/proc/partitions"), files.names("/proc/fs/jbd2"), now // _THOROUGH_SECONDS)
        wanted = named_devices(host.config)
        mounts = files.read("/proc/self/mountinfo") if wanted else ""
        if self._devices is None or self._devices[0] != (signs, mounts):
            self._devices = (signs, mounts), Devices()
        devices, targets, unknown = self._devices[1], {}, {}
        for device in wanted:
            try:
                targets[device] = devices.resolve(device)
            except ColodError as error:
                unknown[device] = str(error)
        tree, layout = self._cgroups.tree("io"), host.layout
        managers = {unit.path for group in layout.be_groups() for unit in group.manager}
        above = {"", *(level for path in managers for level in lineage(path)[:-1])}
        tops = {f"{level}/{name}" for level in above if tree for name in tree.children(level or "/")}
        tops -= {*above, *managers, *(c.path for c in layout.be_tops())}
        nested = {
            cgroup.path: tuple(tree.walk(cgroup.path))[:-1]
            for group in (*layout.be_groups(), *layout.service_groups())
            for cgroup in group.cgroups
            if tree and tree.v1 and group.jobs
        }
        survey = DiskSurvey(devices.disks, targets, unknown, tuple(sorted(tops)), nested, devices.on_zfs)
        return None if survey == request.snapshot.disk_survey else survey
