"""Replays the CPU ceiling: the fixed threshold, the feedback on alarms, and the relief for locks."""

import math

from colod.config import Config
from colod.config.cpu import Mode
from colod.control.cpu import ceiling
from colod.control.cpu import feedback
from colod.control.cpu import relief
from colod.control.cpu.ceiling import CpuCeiling
from colod.control.cpu.feedback import WHOLE_MACHINE
from colod.control.cpu.feedback import Feedback
from colod.control.cpu.relief import Relief
from colod.record.history import records
from colod.core.readings.cpu import CpuUse
from colod.core.readings.probes import Alarm
from colod.record.replay.track import GAP_SECONDS
from colod.record.replay.track import Stage

# The daemon's timers fire a little late. Where it decided this soon after a replayed timer, so does the replay.
_LATE_SECONDS = 0.02


class CpuReplay:
    def __init__(self, config: Config, stage: Stage) -> None:
        self._config = config
        self._stage = stage
        self._holds = config.cpu.enabled and bool(config.be_groups())
        self._probed = config.cpu.mode is Mode.FEEDBACK and config.probes.acts
        self._tick: records.Tick | None = None
        self._rest()

    def _rest(self) -> None:
        self._fixed: CpuCeiling | None = None
        self._feedback: Feedback | None = None
        self._relief: Relief | None = None
        self._relieved = False
        self._throttled_at = -math.inf
        self._cores: float | None = None
        self._due = math.inf

    def tick(self, row: records.Tick) -> None:
        config = self._config.cpu
        self._catch_up(row.at)
        self._tick = row
        if row.paused or not self._holds:
            self._rest()
        else:
            self._feedback = (self._feedback or Feedback()) if self._probed and row.probed else None
            snapshot = CpuUse(row.at, row.seconds, row.busy, row.be, used={"be": row.be})
            self._fixed = ceiling.step(self._fixed, config, row.cpus, snapshot, config.threshold_percent)
            if self._cores is not None and relief.binds({"be": self._cores}, snapshot):
                self._throttled_at = row.at
        self.decided(row)

    def decided(self, row: records.Tick | records.CpuCeiling) -> None:
        if self._tick:
            self._catch_up(row.at)
            self._decide(row.at)
            self._stage.tracks["cpu", None].recorded(self._stage.origin + row.at, row.ceiling)

    def alarm(self, row: records.Wait) -> None:
        self._catch_up(row.at)
        group = self._config.groups.get(row.service)
        if not (group and group.qos.is_service and self._config.probes.acts and self._tick):
            return
        target = round((group.runq_target or self._config.cpu.runq_target) * 1e6)
        alarm = Alarm(
            row.service, row.since, row.until, row.waits, row.waited_us, target, row.attributed, row.on_lock
        )
        if target < row.target_us:
            self._stage.cannot_know(
                f"{row.service}'s runq_target is lower than it was, and waits under the old one raised no alarm, "
                "so there would be more cuts."
            )
        elif target > row.target_us and not row.on_lock:
            self._stage.cannot_know(
                f"{row.service}'s runq_target is higher than it was. An alarm sums up several waits, and counts "
                "here only if their mean is over the new target."
            )
            if row.waited_us / (max(1, row.waits) if row.attributed else 1) <= target:
                return
        if row.on_lock:
            if granted := relief.grant(self._relief, alarm, self._throttled_at):
                self._relief, self._due = granted, row.at
        elif (before := self._feedback) and self._tick.batch and not self._relieved:
            used = {row.service: row.service_cpu}
            self._feedback = feedback.step(before, self._config.cpu, row.at, [alarm], used)
            if self._feedback.cut is not before.cut:
                self._due = min(self._due, row.at)

    def _catch_up(self, now: float) -> None:
        if self._tick and now - self._tick.at > GAP_SECONDS:
            self._rest()
        while self._due < now - _LATE_SECONDS:
            self._decide(self._due)

    def _decide(self, now: float) -> None:
        assert self._tick
        config, cpus, state = self._config.cpu, self._tick.cpus, self._feedback
        self._relieved = self._relief is not None and now < self._relief.until
        self._cores, self._due = None, math.inf
        if self._fixed and not self._relieved:
            if state is None:
                self._cores = self._fixed.cores
            elif (threshold := feedback.threshold(state, config, now)) < WHOLE_MACHINE:
                self._cores = ceiling.steady_ceiling(config, cpus, self._fixed.others_used, threshold)
                self._due = now + max(1e-4, feedback.next_change(state, now) or 0.0)
        self._stage.track("cpu", None, "cores", cpus).replayed(self._stage.origin + now, self._cores)
