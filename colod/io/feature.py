"""Connects the disk controllers to the daemon, and records what they decide."""

from collections.abc import Sequence
from typing import Any

import msgspec

from colod.config import Config
from colod.config.io import Io
from colod.feature import Context, Feature
from colod.io import control, plan, standing, status
from colod.io.control import DiskState
from colod.io.model import Survey, total
from colod.io.plan import Holder, Limits
from colod.io.sensor import Sensor
from colod.io.sleepers import Sleepers
from colod.io.survey import Surveyor
from colod.model.layout import Cgroup, World
from colod.model.settings import IO_MAX, Want
from colod.model.snapshot import Snapshot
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
        self._seen: tuple[World, Survey] | None = None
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

    def standing(self, world: World) -> Standing:
        return standing.standing(world)

    def tick(self, world: World, snapshot: Snapshot, paused: bool) -> Sequence[Want]:
        config, tree = world.config.io, self.context.cgroups.tree("io")
        if paused or not config.enabled or world.layout.be is None or tree is None:
            if self._seen:
                self._sensor, self._seen, self._states, self._fixed = Sensor(), None, {}, {}
            return ()
        self._surveyor.refresh(world, snapshot.time)
        if (survey := self._surveyor.survey) is None:
            return ()
        changed = self._follow(world, survey)
        before, acts = self._states, self.acts(world.config)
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
            services = (cgroup.path for cgroup in world.layout.service_tops())
            sleeps = tuple(self._sleepers.sample(self.context.cgroups.primary, services, snapshot.time))
        self._states = {
            name: control.step(before.get(name, DiskState()), config, survey, name, self._holders, sample)
            for name, measured in self._sensor.sample(tree, snapshot.time, limited).items()
            for sample in [msgspec.structs.replace(measured, sleeps=sleeps)]
        }
        for name, state in self._states.items():
            self._record(name, before.get(name, DiskState()), state, acts)
            self.context.tape.put("disk", snapshot.time, name, survey, state)
        if changed or self._states or before:
            fixed = control.fixed_limits(world, survey, self._holders, self._states)
            self._fixed = fixed if changed else plan.steadied(fixed, self._fixed)
        asked = [(self._fixed, "io_limits")]
        for name, state in self._states.items():
            asked.append((state.limits, f"the ceiling on {name}"))
            if tree.v1 and control.tuning(config, survey, name)[0]:
                # Counting costs each request a lock, so services pay that only once BE is on their disk.
                paths = [holder.cgroup.path for holder in self._holders if holder.occupied]
                paths += self._others if state.lasting else []
                asked.append((plan.counting(survey.disks[name], paths), "so that v1 counts requests"))
        return self._host_wide + [
            Want(self._cgroups[lane.path], IO_MAX[lane.field].at(lane.device), value, reason)
            for limits, reason in asked
            for lane, value in limits.items()
        ]

    def _follow(self, world: World, survey: Survey) -> bool:
        if self._seen and self._seen[0] is world and self._seen[1] is survey:
            return False
        self._seen, self._holders = (world, survey), plan.holders(world, survey)
        others = plan.protected(world, survey)
        self._others = [cgroup.path for cgroup in others]
        self._cgroups = {c.path: c for c in (*others, *(holder.cgroup for holder in self._holders))}
        self._host_wide = list(standing.host_wide(world, survey))
        self._sensor.follow(world, survey, self._holders)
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

    def status(self, world: World) -> FeatureStatus:
        return status.status(world, self._surveyor.survey, self._states, self._surveyor.trouble)

    def group_figures(self, name: str) -> dict[str, Any]:
        paths = {holder.cgroup.path for holder in self._holders if holder.group == name}
        used = [
            rates
            for state in self._states.values()
            for (path, _), rates in state.use.items()
            if path in paths
        ]
        return {"io": status.rate_figures(total(used))} if used else {}
