"""Connects the probes to the daemon. They are loaded only while there is a service to watch."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from colod.config import Config
from colod.config.probes import BackendName, Probes
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.model.layout import GroupLayout
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.status import FeatureStatus, State
from colod.host.probes.counting import Counting
from colod.control.probes.figures import figures
from colod.host.probes.monitor import Monitor
from colod.core.readings.probes import Alarm
from colod.core.readings.probes import Counters
from colod.core.readings.probes import GroupReading
from colod.core.readings.probes import Watch

_REMEDY = "install libbpf1; on a kernel without BTF, install python3-bpfcc and the kernel's headers"


class ProbesFeature(Feature):
    """Other features read it on the loop's thread, and must come after it in the order of a tick."""

    name = "probes"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.on_alarms: Callable[[Sequence[Alarm]], None] = lambda alarms: None
        self.counted: Mapping[str, Counters] = {}  # the counter windows that ended in this tick
        self.fresh: Sequence[tuple[str, GroupReading]] = ()  # the readings that were taken in this tick
        self.has_signal = False  # whether alarms can be raised, even if they are only observed
        self.blind: str | None = "the probes have not started"  # why no alarm can be expected
        self._monitor: Monitor | None = None
        self._config: Probes | None = None
        self._host: HostState | None = None
        self._watches: list[Watch] = []
        self._serving: list[str] = []
        self._announced: tuple[str | None, dict[str, str]] | None = None

    def switches(self, config: Config) -> Probes:
        return config.probes

    def reading(self, group: str) -> GroupReading | None:
        """The group's newest. Groups are read in turns, so it can be some seconds old."""
        return self._monitor.reading(group) if self._monitor else None

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        self.blind, self.counted = "the probes have failed", {}  # stands if anything below raises
        self.fresh, self.has_signal = (), False
        if host is not self._host:
            self._follow(host, snapshot.time)
        if self._monitor:
            self.fresh = self._monitor.sweep(snapshot.time)
            self.counted = self._monitor.counters()
            self._pass_alarms()
        blind = self._why_blind(host)
        self.has_signal = blind is None
        self.blind = (
            "the probes only observe"
            if host.config.probes.enabled and host.config.probes.observe
            else blind
        )
        return ()

    def _follow(self, host: HostState, now: float) -> None:
        config, services = host.config.probes, host.layout.service_groups()
        wanted = config if config.enabled and services else None
        if wanted != self._config:
            self.close()
            if wanted:
                by_cpu_cgroup = self.context.cgroups.unified is None
                self._monitor = Monitor(
                    config.backend, by_cpu_cgroup, Counting() if config.counters else None
                )
                self.context.alarms.watch(self, self._monitor.fileno(), self._pass_alarms)
            self._config = wanted
        if self._monitor:
            watches = [self._watch(host, group) for group in host.layout.groups.values() if group.own]
            if watches != self._watches:
                self._monitor.watch(watches, now)
                self._watches = watches
        self._serving = [group.name for group in services if group.jobs]
        self._host = host

    def _watch(self, host: HostState, group: GroupLayout) -> Watch:
        cgroups = self.context.cgroups
        cpu, perf = cgroups.tree("cpu"), cgroups.tree("perf_event")
        trees = cgroups.unified or cpu, cpu, perf or cgroups.unified
        own, with_cpu, with_perf = (
            tuple(tree.directory(cgroup.path) for cgroup in group.cgroups) if tree else () for tree in trees
        )
        target = host.config.groups[group.name].runq_target or host.config.cpu.runq_target
        target_us = round(target * 1e6) if group.qos.is_service else None
        inodes = tuple(cgroup.inode for cgroup in group.cgroups)
        return Watch(group.name, target_us, own, with_cpu, with_perf, inodes)

    def _pass_alarms(self) -> None:
        assert self._monitor
        if alarms := self._monitor.alarms():
            for alarm in alarms:
                self.context.tape.put("alarm", time.monotonic(), alarm)
            if not (self._host and self._host.config.probes.observe):
                self.on_alarms(alarms)
        elif not self._monitor.loading and self._announced != (self._monitor.backend, self._monitor.failures):
            self._announced = self._monitor.backend, self._monitor.failures
            status = self._status(self._monitor)
            level = "debug" if status.state is State.ACTIVE else "warning"
            self.context.events.record(
                "probes.backend", status.reason, level=level, backend=self._monitor.backend
            )

    def _why_blind(self, host: HostState) -> str | None:
        if not host.config.probes.enabled:
            return "the probes are disabled"
        if not self._monitor or not self._serving:
            return "no service is running in a group"
        if self._monitor.loading:
            return "the probes are loading"
        if self._monitor.backend is None:
            return "no probe works on this host"
        if not any(map(self._monitor.sees, self._serving)):
            return "no service has a cgroup of its own under the cpu controller"
        return None

    def status(self, host: HostState) -> FeatureStatus:
        if monitor := self._monitor:
            return self._status(monitor)
        return FeatureStatus(State.ACTIVE, "there is no service to watch", figures={"backend": None})

    def _status(self, monitor: Monitor) -> FeatureStatus:
        backend, failures, absent = monitor.backend, monitor.failures, monitor.counters_absent
        shown = {"backend": backend, "loading": monitor.loading, "failures": failures, "cpi_absent": absent}
        why = "; ".join(f"{name}: {reason}" for name, reason in failures.items())
        if monitor.loading:
            return FeatureStatus(State.ACTIVE, "loading the eBPF probes", figures=shown)
        if backend is None:
            return FeatureStatus(State.DEGRADED, f"no back end works ({why})", _REMEDY, shown)
        if backend == BackendName.SCHEDSTAT and failures:
            reason = f"using schedstat and PSI, which give no percentiles or culprits ({why})"
            return FeatureStatus(State.DEGRADED, reason, _REMEDY, shown)
        reason = f"using {backend}" + (f" ({why})" if why else "") + (f"; no CPI: {absent}" if absent else "")
        return FeatureStatus(State.ACTIVE, reason, figures=shown)

    def group_figures(self, name: str) -> dict[str, Any]:
        monitor = self._monitor
        return figures(monitor.recent.get(name, ()) if monitor else ())

    def close(self) -> None:
        monitor, self._monitor = self._monitor, None
        self._config, self._watches, self._announced = None, [], None
        if monitor:
            self.context.alarms.unwatch(monitor.fileno())
            monitor.close()
