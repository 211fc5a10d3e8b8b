"""Connects the disk controllers to the daemon, and records what they decide."""

from collections.abc import Sequence
from typing import Any

import msgspec

from colod.config import Config
from colod.config.io import Io
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.control.io import disk
from colod.control.io import plan
from colod.control.io import standing
from colod.control.io import status
from colod.control.io.disk import DiskState
from colod.core.readings.disks import DiskSurvey
from colod.core.readings.disks import total
from colod.control.io.plan import Holder
from colod.control.io.plan import Limits
from colod.host.disks.use import Sensor
from colod.host.disks.sleepers import Sleepers
from colod.host.disks.survey import Surveyor
from colod.model.layout import Cgroup
from colod.model.layout import HostState
from colod.model.settings import IO_MAX, Want
from colod.core.readings.cpu import CpuUse
from colod.model.standing import Controllers, Standing
from colod.model.status import FeatureStatus

_EVENT_SECONDS = 1.0


class IoFeature(Feature):
    """Every limit is a moving want, the fixed ones too: a limit that nobody watches can stall a service."""

    name = "io"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._surveyor = Surveyor(context.cgroups)
        self._sensor = Sensor()
        self._sleepers = Sleepers()
        self._seen: tuple[HostState, DiskSurvey] | None = None
        self._holders: list[Holder] = []
        self._others: list[str] = []
        self._cgroups: dict[str, Cgroup] = {}
        self._host_wide: list[Want] = []
        self._states: dict[str, DiskState] = {}
        self._fixed: Limits = {}
        self._recorded_at: dict[str, float] = {}

    def switches(self, config: Config) -> Io:
        return config.io

    def controllers(self, config: Config) -> Controllers:
        tree = self.context.cgroups.tree("io")
        blind = not config.io.acts and tree is not None and tree.v1  # v1 counts only under a limit
        names = frozenset({"io"} if config.be_groups() and not blind else ())
        return Controllers(be=names, ls=names)

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        config, tree = host.config.io, self.context.cgroups.tree("io")
        if paused or not config.enabled or host.layout.be is None or tree is None:
            if self._seen:
                self._sensor, self._seen, self._states, self._fixed = Sensor(), None, {}, {}
            return ()
        self._surveyor.refresh(host, snapshot.time)
        if (survey := self._surveyor.survey) is None:
            return ()
        changed = self._follow(host, survey)
        before, acts = self._states, self.acts(host.config)
        devices = {lane.device for lane in self._fixed}
        limited = [
            name
            for name, state in before.items()
            if acts
            and name in survey.disks
            and (state.limits or not devices.isdisjoint(survey.disks[name].volumes))
        ]
        sleeps: tuple[float, ...] = ()
        if acts and any(state.may_block for state in before.values()):
            services = (cgroup.path for cgroup in host.layout.service_tops())
            sleeps = tuple(self._sleepers.sample(self.context.cgroups.primary, services, snapshot.time))
        self._states = {
            name: disk.step(before.get(name, DiskState()), config, survey, name, self._holders, sample)
            for name, measured in self._sensor.sample(tree, snapshot.time, limited).items()
            for sample in [msgspec.structs.replace(measured, sleeps=sleeps)]
        }
        for name, state in self._states.items():
            self._record(name, before.get(name, DiskState()), state, acts)
            self.context.tape.put("disk", snapshot.time, name, survey, state)
        if changed or self._states or before:
            fixed = disk.fixed_limits(host, survey, self._holders, self._states)
            self._fixed = fixed if changed else plan.steadied(fixed, self._fixed)
        asked = [(self._fixed, "io_limits")]
        for name, state in self._states.items():
            asked.append((state.limits, f"the ceiling on {name}"))
            if tree.v1 and disk.tuning(config, survey, name)[0]:
                # Counting costs each request a lock, so services pay that only once BE is on their disk.
                paths = [holder.cgroup.path for holder in self._holders if holder.occupied]
                paths += self._others if state.lasting else []
                asked.append((plan.counting(survey.disks[name], paths), "so that v1 counts requests"))
        return self._host_wide + [
            Want(self._cgroups[lane.path], IO_MAX[lane.field].at(lane.device), value, reason)
            for limits, reason in asked
            for lane, value in limits.items()
        ]

    def _follow(self, host: HostState, survey: DiskSurvey) -> bool:
        if self._seen and self._seen[0] is host and self._seen[1] is survey:
            return False
        self._seen, self._holders = (host, survey), plan.holders(host, survey)
        others = plan.protected(host, survey)
        self._others = [cgroup.path for cgroup in others]
        self._cgroups = {c.path: c for c in (*others, *(holder.cgroup for holder in self._holders))}
        self._host_wide = list(standing.host_wide(host, survey))
        self._sensor.follow(host, survey, self._holders)
        return True

    def _record(self, disk: str, old: DiskState, new: DiskState, acts: bool) -> None:
        now, ceiling, level = new.sample.time, new.ceiling, "debug"
        if new.relief.until != old.relief.until:
            kind, level = "relief", "warning"
            message = (
                f"lifted BE's limits on {disk} for {new.relief.seconds:g} s: an ext4 commit has waited "
                f"{new.relief.stuck_for * 1000:.0f} ms, while requests take {new.relief.slowest * 1000:.1f} ms"
            )
        elif new.bypass.since is not None:
            if old.bypass.since is not None:
                return
            kind = "bypass"
            message = (
                f"lifted BE's ceiling on {disk} for a moment: a service has been blocked for "
                f"{(now - new.bypass.since) * 1000:.0f} ms, while requests take {new.bypass.wait * 1000:.1f} ms"
            )
        elif ceiling.units is not None and ceiling.cut_at == now:
            if old.ceiling.units is not None and now - self._recorded_at.get(disk, 0.0) < _EVENT_SECONDS:
                return
            kind, self._recorded_at[disk] = "cut", now
            message = (
                f"{'cut' if acts else 'would cut'} BE to {100 * ceiling.units / ceiling.peak:.0f}% of {disk}: "
                f"it adds {ceiling.delay * 1000:.1f} ms to a request, and {ceiling.allowed * 1000:.1f} ms is allowed"
            )
        elif ceiling.units is None and old.ceiling.units is not None:
            kind = "lift"
            quiet = f"other work last used it {now - ceiling.active_at:.1f} s ago"
            message = f"{'lifted' if acts else 'would lift'} BE's ceiling on {disk}: {quiet}"
        else:
            return
        self.context.events.record(
            f"io.{kind}", message, level=level, applied=acts, **status.disk_figures(disk, new)
        )

    def status(self, host: HostState) -> FeatureStatus:
        return status.status(host, self._surveyor.survey, self._states, self._surveyor.problem)

    def group_figures(self, name: str) -> dict[str, Any]:
        paths = {holder.cgroup.path for holder in self._holders if holder.group == name}
        used = [
            rates
            for state in self._states.values()
            for (path, _), rates in state.use.items()
            if path in paths
        ]
        return {"io": status.rate_figures(total(used))} if used else {}
