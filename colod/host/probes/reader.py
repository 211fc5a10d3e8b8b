"""Loads the probes while the config has a service group, and reads them."""

from msgspec.structs import replace

from colod.config.probes import Probes
from colod.core.readings.probes import Probed, Watch
from colod.host.cgroups.mounts import Cgroups
from colod.host.probes.counting import Counting
from colod.host.probes.monitor import Monitor
from colod.host.reader import AlarmFile, Reader, Request
from colod.model.layout import GroupLayout, HostState

_NO_SERVICE = "the config has no service group"


class ProbesReader(Reader[Probed]):
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._monitor: Monitor | None = None
        self._config: Probes | None = None
        self._host: HostState | None = None
        self._watches: list[Watch] = []
        self._serving: list[str] = []

    def read(self, request: Request) -> Probed | None:
        last = request.snapshot.probes
        if (monitor := self._monitor) and last and not request.due and request.host is self._host:
            alarms = monitor.alarms()
            if alarms and (monitor.loading, monitor.backend) == (last.loading, last.backend):
                return replace(last, readings=(), counted={}, alarms=alarms)  # a cut is waiting for them
            return replace(self._describe(monitor), alarms=alarms)
        if request.host is not self._host:
            self._follow(request.host, request.now)
        if (monitor := self._monitor) is None:
            return None if last and not last.running else Probed(_NO_SERVICE, running=False)
        readings, counted, alarms = monitor.sweep(request.now), monitor.counters(), monitor.alarms()
        return replace(self._describe(monitor), readings=readings, counted=counted, alarms=alarms)

    def _describe(self, monitor: Monitor) -> Probed:
        facts = monitor.loading, monitor.backend, monitor.failures, monitor.counters_absent
        return Probed(self._why_blind(monitor), True, *facts, dict(monitor.recent))

    def _why_blind(self, monitor: Monitor) -> str | None:
        if monitor.loading:
            return "the probes are loading"
        if monitor.backend is None:
            return "no probe works on this host"
        if self._serving and not any(map(monitor.sees, self._serving)):
            return "no service has a cgroup of its own under the cpu controller"
        return None

    def _follow(self, host: HostState, now: float) -> None:
        config, services = host.config.probes, host.layout.service_groups()
        if (wanted := config if services else None) != self._config:
            self.close()
            if wanted:
                counting = Counting() if config.counters else None
                self._monitor = Monitor(config.backend, self._cgroups.unified is None, counting)
                self.alarm = AlarmFile(self._monitor.fileno())
            self._config = wanted
        if self._monitor:
            watches = [self._watch(host, group) for group in host.layout.groups.values() if group.own]
            if watches != self._watches:
                self._monitor.watch(watches, now)
                self._watches = watches
        self._serving = [group.name for group in services if group.jobs]
        self._host = host

    def _watch(self, host: HostState, group: GroupLayout) -> Watch:
        cgroups = self._cgroups
        cpu, perf = cgroups.tree("cpu"), cgroups.tree("perf_event")
        trees = cgroups.unified or cpu, cpu, perf or cgroups.unified
        own, with_cpu, with_perf = (
            tuple(tree.directory(cgroup.path) for cgroup in group.cgroups) if tree else () for tree in trees
        )
        target = host.config.groups[group.name].runq_target or host.config.cpu.runq_target
        target_us = round(target * 1e6) if group.qos.is_service else None
        inodes = tuple(cgroup.inode for cgroup in group.cgroups)
        return Watch(group.name, target_us, own, with_cpu, with_perf, inodes)

    def close(self) -> None:
        monitor, self._monitor, self.alarm = self._monitor, None, None
        self._config, self._host, self._watches = None, None, []
        if monitor:
            monitor.close()
