"""Keeps a survey of the disks up to date, on a thread of its own."""

from colod.host.cgroups.mounts import Cgroups
from colod.config import Config
from colod.errors import ColodError
from colod.host.disks.devices import Devices
from colod.core.readings.disks import DiskSurvey
from colod.host.kernel import files
from colod.model.status import Problem
from colod.model.layout import HostState
from colod.worker import Worker

_LOOK_SECONDS = 2.0
# Stacking shows in /proc/partitions and a journal in /proc/fs/jbd2. Other changes wait this long.
_THOROUGH_SECONDS = 60.0
_HUNG_SECONDS = 30.0


def named_devices(config: Config) -> list[str]:
    limits = (limit for group in config.be_groups().values() for limit in group.io_limits)
    return list(
        dict.fromkeys([*(limit.device for limit in limits), *(disk.device for disk in config.io.disks)])
    )


class Surveyor:
    def __init__(self, cgroups: Cgroups) -> None:
        self.survey: DiskSurvey | None = None
        self._cgroups = cgroups
        self._worker = Worker("disks")
        self._host: HostState | None = None
        self._asked_at = 0.0
        self._answered_at: float | None = None
        self._devices: tuple[object, Devices] | None = None

    @property
    def problem(self) -> Problem | None:
        if failure := self._worker.failure:
            return Problem(failure, "see the log, and report it as a bug")
        if self._answered_at is not None and self._asked_at - self._answered_at > _HUNG_SECONDS:
            return Problem(
                "looking up the devices in the config hangs", "look for a dead mount among their paths"
            )
        return None

    def refresh(self, host: HostState, now: float) -> None:
        """Never blocks."""
        if host is not self._host or now >= self._asked_at + _LOOK_SECONDS:
            if self._answered_at is None or now > self._asked_at + _HUNG_SECONDS:
                self._answered_at = now  # nobody was asking
            self._host, self._asked_at = host, now
            self._worker.submit(lambda: self._look(host, now), "look")

    def _look(self, host: HostState, now: float) -> None:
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
        tops = (
            {f"/{name}" for name in tree.children("/")} - {c.path for c in layout.be_tops()}
            if tree
            else set()
        )
        nested = {
            cgroup.path: tuple(tree.walk(cgroup.path))[:-1]
            for group in (*layout.be_groups(), *layout.service_groups())
            for cgroup in group.cgroups
            if tree and tree.v1 and group.jobs
        }
        survey = DiskSurvey(devices.disks, targets, unknown, tuple(sorted(tops)), nested)
        if survey != self.survey:
            self.survey = survey
        self._answered_at = now
