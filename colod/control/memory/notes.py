"""Turns what the memory loop decides into events, few enough to read."""

import math
from typing import Any

from colod.config.memory import Memory
from colod.events import Events
from colod.control.memory.ceiling import MemoryCeiling
from colod.control.memory.ceiling import Level
from colod.control.memory.plan import MemoryPlan
from colod.core.readings.memory import MemoryUse
from colod.text import size_text

# A change of the ceiling is an event once it adds up to this much of memory, at most once a second.
_EVENT_PERCENT = 5.0
_EVENT_SECONDS = 1.0


class Recorder:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._time = self._released_until = -math.inf
        self._limit: float | None = None
        self._level = Level.NONE
        self._oom_kills: int | None = None

    def note(self, config: Memory, sample: MemoryUse, plan: MemoryPlan, oom_kills: int | None, applied: bool) -> None:
        if self._oom_kills is not None and oom_kills is not None and oom_kills > self._oom_kills:
            count = oom_kills - self._oom_kills
            message = f"the kernel's OOM killer ended {count} processes; its log names them"
            self._events.record("memory.oom", message, level="warning", count=count, **_figures(sample))
        self._oom_kills = oom_kills
        if plan.strain.released_until > self._released_until:
            self._released_until, self._limit = plan.strain.released_until, None
            message = (
                f"lifted BE's ceiling for {config.max_stall:g} s, because BE was stalled under it for that "
                "long and no eviction ended the stall"
            )
            self._events.record("memory.release", message, level="warning", **_figures(sample))
        elif plan.ceiling and self._due(sample, plan.ceiling):
            self._moved(sample, plan.ceiling, applied)

    def _due(self, sample: MemoryUse, ceiling: MemoryCeiling) -> bool:
        if ceiling.level is not self._level:
            return True
        change = abs((ceiling.limit or sample.usable) - (self._limit or sample.usable))
        return change >= sample.share(_EVENT_PERCENT) and sample.time - self._time >= _EVENT_SECONDS

    def _moved(self, sample: MemoryUse, ceiling: MemoryCeiling, applied: bool) -> None:
        before, limit = self._limit, ceiling.limit
        same = (limit or math.inf) == (before or math.inf)
        cut = ceiling.level > self._level if same else (limit or math.inf) < (before or math.inf)
        verb, done = ("cut", "cut") if cut else ("raise", "raised")
        self._events.record(
            f"memory.{verb}",
            f"{done if applied else f'would {verb}'} BE's ceiling from {_text(before)} to {_text(limit)}: "
            f"{ceiling.reason}; {size_text(sample.available)} is available and BE uses {size_text(sample.be_used)}",
            level="debug" if ceiling.level is self._level else "info",
            applied=applied,
            ceiling=None if limit is None else int(limit),
            before=None if before is None else int(before),
            hard_limit=None if ceiling.hard is None else int(ceiling.hard),
            **_figures(sample),
        )
        self._time, self._limit, self._level = sample.time, limit, ceiling.level


def _text(limit: float | None) -> str:
    return "none" if limit is None else size_text(limit)


def _figures(sample: MemoryUse) -> dict[str, Any]:
    figures = {
        "available": sample.available,
        "be_used": sample.be_used,
        "protected_cache": sample.protected_cache,
    }
    if sample.harm is None:
        return figures
    harm = sample.harm
    return figures | {
        "service": harm.group,
        "service_stall": harm.stall,
        "service_refaults": int(harm.refaults),
    }
