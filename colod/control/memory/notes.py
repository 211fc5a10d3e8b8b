"""Tells of what the memory controller decides, in few enough events to read."""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from colod.config.memory import Memory
from colod.control.memory.ceiling import Level, MemoryCeiling
from colod.control.memory.plan import MemoryPlan
from colod.core.controller import Note, act_note
from colod.core.readings.memory import MemoryUse
from colod.text import size_text

# A change of the ceiling is an event once it adds up to this much of memory, at most once a second.
_EVENT_PERCENT = 5.0
_EVENT_SECONDS = 1.0


class Told(msgspec.Struct, frozen=True):
    """What the last events have said."""

    time: float = -math.inf
    limit: float | None = None
    level: Level = Level.NONE
    released_until: float = -math.inf
    oom_kills: int | None = None


def tell(told: Told, config: Memory, use: MemoryUse, plan: MemoryPlan) -> tuple[Told, list[Note]]:
    found, ceiling = [], plan.ceiling
    if told.oom_kills is not None and (count := (use.oom_kills or 0) - told.oom_kills) > 0:
        message = f"the kernel's OOM killer ended {count} processes; its log names them"
        found.append(Note("memory.oom", message, {"count": count, **_figures(use)}, "warning"))
    told = replace(told, oom_kills=use.oom_kills)
    if plan.strain.released_until > told.released_until:
        message = (
            f"lifted BE's ceiling for {config.max_stall:g} s, because its jobs have been reading back "
            "the cache that it took for that long"
        )
        found.append(Note("memory.release", message, _figures(use), "warning"))
        told = replace(told, released_until=plan.strain.released_until, limit=None)
    elif ceiling and _is_due(told, use, ceiling):
        found.append(_moved(told, use, ceiling))
        told = replace(told, time=use.time, limit=ceiling.limit, level=ceiling.level)
    return told, found


def _is_due(told: Told, use: MemoryUse, ceiling: MemoryCeiling) -> bool:
    change = abs((ceiling.limit or use.usable) - (told.limit or use.usable))
    large = change >= use.share(_EVENT_PERCENT) and use.time - told.time >= _EVENT_SECONDS
    return large or ceiling.level is not told.level


def _moved(told: Told, use: MemoryUse, ceiling: MemoryCeiling) -> Note:
    before, limit = told.limit, ceiling.limit
    same = (limit or math.inf) == (before or math.inf)
    cut = ceiling.level > told.level if same else (limit or math.inf) < (before or math.inf)
    verb, past = ("cut", "cut") if cut else ("raise", "raised")
    return act_note(
        f"memory.{verb}",
        verb,
        past,
        f"BE's ceiling from {_text(before)} to {_text(limit)}: {ceiling.reason}; "
        f"{size_text(use.available)} is available and BE uses {size_text(use.be_used)}",
        level="debug" if ceiling.level is told.level else "info",
        ceiling=None if limit is None else int(limit),
        before=None if before is None else int(before),
        hard_limit=None if ceiling.hard is None else int(ceiling.hard),
        **_figures(use),
    )


def _text(limit: float | None) -> str:
    return "none" if limit is None else size_text(limit)


def _figures(use: MemoryUse) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "available": use.available,
        "be_used": use.be_used,
        "protected_cache": use.protected_cache,
    }
    if harm := use.harm:
        figures |= {
            "service": harm.group,
            "service_stall": harm.stall,
            "service_refaults": int(harm.refaults),
        }
    return figures
