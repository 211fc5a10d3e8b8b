"""Replays the memory ceiling, and the needs for an eviction that follow from the same samples."""

import math

from msgspec.structs import replace

from colod.config import Config
from colod.control.evict import needs
from colod.record.history import records
from colod.control.memory.plan import MemoryPlan
from colod.control.memory.plan import plan
from colod.core.readings.memory import Shortfall
from colod.core.readings.memory import MemoryUse
from colod.core.readings.memory import CgroupMemory
from colod.record.replay.evictions import Evictions
from colod.record.replay.track import GAP_SECONDS
from colod.record.replay.track import Stage


class MemoryReplay:
    def __init__(self, config: Config, stage: Stage, evictions: Evictions) -> None:
        self._config = config
        self._stage = stage
        self._evictions = evictions
        self._holds = config.memory.enabled and bool(config.be_groups())
        self._plan, self._watch = MemoryPlan(), needs.Watch()
        self._at = self._evicted_at = -math.inf

    def evicted(self, row: records.Evicted) -> None:
        self._evicted_at = row.at
        if row.sufficed:
            self._watch = replace(self._watch, over=False)

    def sample(self, row: records.Memory) -> None:
        config, stage, sample = self._config, self._stage, self._sample(row)
        resting = stage.paused or not self._holds
        if resting or row.at - self._at > GAP_SECONDS:
            self._plan, self._watch = MemoryPlan(), needs.Watch()
        self._at = row.at
        if not resting:
            self._plan = plan(self._plan, config.memory, sample, row.v1, row.applied)
        track, ceiling = stage.track("memory", None, "bytes", sample.usable), self._plan.ceiling
        track.recorded(stage.origin + row.at, None if row.ceiling_kib is None else row.ceiling_kib << 10)
        track.replayed(stage.origin + row.at, ceiling.limit if ceiling else None)
        if config.evict.enabled and not resting:
            self._watch = needs.watch(self._watch, config, sample)
            if need := needs.memory_need(self._watch, config, sample, self._plan.strain, self._evicted_at):
                self._evictions.replayed(row.at, need)

    def _sample(self, row: records.Memory) -> MemoryUse:
        config, group, harm = self._config.memory, self._config.groups.get(row.harmed or ""), None
        stalls = (row.harm_stall or 0.0) >= config.stall_percent / 100
        hurts = stalls or row.harm_refaults >= config.refault_rate
        if row.harmed and group and group.qos.is_service and hurts:
            harm = Shortfall(row.harmed, row.harm_stall, row.harm_refaults)
        be = {
            path: CgroupMemory(
                held.used_kib << 10,
                held.cache_kib << 10,
                refaults=held.refaults,
                thrash=held.thrash,
                stall=held.stall,
            )
            for path, held in row.be.items()
        }
        return MemoryUse(
            row.at,
            row.usable_kib << 10,
            row.available_kib << 10,
            swap_free=row.swap_free_kib << 10,
            be=be,
            protected_cache=row.protected_kib << 10,
            harm=harm,
        )
