"""Connects CPU burst to the daemon."""

from collections.abc import Iterator, Sequence
from typing import Any

from colod.control.burst import rise
from colod.control.burst.rise import Rise
from colod.control.burst.rise import Rises
from colod.control.burst.rise import Why
from colod.host.quotas import Candidate
from colod.host.quotas import Sensor
from colod.config import Config
from colod.config.burst import Burst
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.model.layout import HostState
from colod.model.settings import CPU_BURST, CPU_MAX, Want
from colod.core.readings.cpu import CpuUse
from colod.model.standing import Controllers
from colod.model.status import FeatureStatus, State
from colod.text import printable

_CAUSES = {
    Why.THROTTLED: "it was throttled",
    Why.NO_ROOM: "there is no room for more",
    Why.CALM: "the rise is no longer needed",
}


def _candidates(host: HostState) -> Iterator[Candidate]:
    """The most protected group's come first."""
    for name, group in host.config.ranked_groups():
        if group.cpu_burst and (layout := host.layout.groups.get(name)):
            for cgroup in (*layout.cgroups, *(job.cgroup for job in layout.jobs)):
                yield Candidate(name, cgroup, group.burst_max_factor or host.config.burst.max_factor)


class BurstFeature(Feature):
    name = "burst"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sensor = Sensor(context.cgroups, context.actuator.values)
        self._host: HostState | None = None
        self._rises = Rises()

    def switches(self, config: Config) -> Burst:
        return config.burst

    def controllers(self, config: Config) -> Controllers:
        wanted = config.burst.acts and any(group.cpu_burst for group in config.groups.values())
        return Controllers(ls=frozenset({"cpu", "cpuacct"})) if wanted else Controllers()

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        config, sensor = host.config.burst, self._sensor
        if host is not self._host:
            self._host = host
            sensor.follow({c.cgroup.path: c for c in _candidates(host)} if config.enabled else {})
        if not (sensor.candidates or self._rises.by_path):
            return ()
        samples = sensor.sample(snapshot.time)
        banks = self.acts(host.config) and config.bank_percent and sensor.can_bank and not paused
        self.context.actuator.bursts.watch(sensor.candidates[path].cgroup for path in samples if banks)
        if paused:
            self._rises = Rises({path: Rise(sample.quota) for path, sample in samples.items()})
            return ()
        self._rises, moves = rise.step(self._rises, config, len(host.machine.cpus), snapshot, samples)
        for path, why in moves.items():
            self._record(path, why, self.acts(host.config))
        return list(self._wants(config))

    def _wants(self, config: Burst) -> Iterator[Want]:
        for path, each in self._rises.by_path.items():
            cgroup = self._sensor.candidates[path].cgroup
            # Never above the admin's quota, which the kernel would then refuse to go back to.
            bank = int((each.quota.runtime or 0) * config.bank_percent / 100)
            if bank and self._sensor.can_bank and self.context.actuator.bursts.ready(cgroup):
                yield Want(cgroup, CPU_BURST, bank, "it may save up unused time", replaces=(0,))
            if each.extra:
                yield Want(cgroup, CPU_MAX, each.raised, "it was throttled", replaces=(each.quota,))

    def _record(self, path: str, why: Why, applied: bool) -> None:
        each, group = self._rises.by_path[path], self._sensor.candidates[path].group
        own, cores, room = each.quota.cores, each.quota.cores + each.extra, self._rises.room
        self.context.events.record(
            f"burst.{why}",
            f"group {group}'s quota of {own:.2f} cores on {path} {'is' if applied else 'would be'} "
            f"{cores:.2f} now, because {_CAUSES[why]}; the host has room for {room:.2f}",
            level="debug",
            group=group,
            cgroup=path,
            quota=round(own, 3),
            cores=round(cores, 3),
            room=round(room, 3),
            applied=applied,
        )

    def status(self, host: HostState) -> FeatureStatus:
        if not any(group.cpu_burst for group in host.config.groups.values()):
            return FeatureStatus(State.OFF, "no group has cpu_burst")
        rises, candidates = self._rises, self._sensor.candidates
        raised = sum(bool(each.extra) for each in rises.by_path.values())
        room = None if rises.load is None else round(rises.room, 3)
        figures = {"quotas": len(rises.by_path), "raised": raised, "room": room}
        covered = {candidates[p].group for p in (*rises.by_path, *self._sensor.unread) if p in candidates}
        for name in dict.fromkeys(candidate.group for candidate in candidates.values()):
            if name not in covered and (layout := host.layout.groups.get(name)) and layout.jobs:
                reason = f"group {name} has cpu_burst, but no CPU quota to exceed"
                return FeatureStatus(
                    State.DEGRADED, reason, "set CPUQuota= on its units, or remove the key", figures
                )
        if problems := self.context.actuator.bursts.problems:
            return FeatureStatus(State.DEGRADED, problems[0], "remove the cause; colod keeps trying", figures)
        reason = f"quotas that may burst: {len(rises.by_path)}, of which raised: {raised}"
        if self._sensor.can_bank is False and host.config.burst.bank_percent:
            reason += "; none can save up time, because this kernel has no cpu.max.burst"
            return FeatureStatus(
                State.DEGRADED, reason, "use Linux 5.14 or later, or set bank_percent = 0", figures
            )
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def group_figures(self, name: str) -> dict[str, Any]:
        candidates = self._sensor.candidates
        mine = (
            {"cgroup": printable(path), "quota": round(each.quota.cores, 3), "extra": round(each.extra, 3)}
            for path, each in self._rises.by_path.items()
            if path in candidates and candidates[path].group == name
        )
        return {"burst": list(mine) or None}
