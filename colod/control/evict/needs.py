"""Decides whether memory calls for an eviction, and how much it has to free."""

import math
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import msgspec

from colod.config import Config
from colod.control.memory.ceiling import BAND_PERCENT, Strain, room
from colod.core.readings.memory import MemoryUse
from colod.model.settings import MEMORY_MAX
from colod.model.standing import Deferred
from colod.text import size_text

# A stall names no amount. An eviction that frees less than this would not be noticed.
_STALL_PERCENT = 4.0
_GAP_SECONDS = 2.0
# Of the reserve. From a half on, the services' cache is no longer counted as theirs, and soon goes.
_OVERRUN_SHARE = 0.4
# Work that is over a new `memory_limit` may stay, until it grows by this much more.
_TOLERATED_GROWTH = 1.1


class Trigger(StrEnum):
    WATERMARK = "watermark"
    SERVICE_STALL = "service_stall"
    JOB_STALL = "job_stall"
    OVERRUN = "overrun"
    CPU_STARVATION = "cpu_starvation"
    LIMIT = "limit"
    MANUAL = "manual"


class Need(msgspec.Struct, frozen=True):
    trigger: Trigger
    reason: str
    amount: float = 0.0  # bytes, or cores for CPU starvation
    figures: dict[str, Any] = {}
    least: float | None = None  # what will do if the amount is out of reach
    within: str = "/"  # only the end of a job in this cgroup helps


class Watch(msgspec.Struct, frozen=True):
    over: bool = False  # has passed the high mark, and is not yet back at the low one
    harmed_since: float | None = None
    harmed_at: float = -math.inf


def used_percent(usable: int, available: int) -> float:
    return 100 * (1 - available / usable)


def watch(before: Watch, config: Config, sample: MemoryUse) -> Watch:
    marks, now, used = config.evict, sample.time, used_percent(sample.usable, sample.available)
    over = used >= marks.high_percent or (before.over and used > marks.low_percent)
    if sample.harm and (sample.harm.stall or 0.0) >= marks.stall_percent / 100:
        return Watch(over, now if before.harmed_since is None else before.harmed_since, now)
    return Watch(
        over, before.harmed_since if now - before.harmed_at <= _GAP_SECONDS else None, before.harmed_at
    )


def memory_need(state: Watch, config: Config, sample: MemoryUse, strain: Strain, since: float) -> Need | None:
    """Stalls count only from `since`, when the last eviction was over."""
    marks, now, used = config.evict, sample.time, used_percent(sample.usable, sample.available)
    figures: dict[str, Any] = {
        "usable": sample.usable,
        "available": sample.available,
        "be_used": sample.be_used,
    }
    if state.over:
        reason = (
            f"memory use passed the {marks.high_percent:g}% limit and is {used:.1f}%; "
            f"batch jobs are evicted until it is under {marks.low_percent:g}%"
        )
        to_low, to_high = (sample.share(used - mark) for mark in (marks.low_percent, marks.high_percent))
        return Need(Trigger.WATERMARK, reason, to_low, figures, least=to_high + 1)
    harmed_for = 0.0 if state.harmed_since is None else now - max(state.harmed_since, since)
    if sample.harm and state.harmed_at == now and harmed_for >= marks.stall_window:
        stall = sample.harm.stall or 0.0
        reason = (
            f"service {sample.harm.group} has been waiting for memory for {harmed_for:.0f} s, "
            f"now {stall:.0%} of the time"
        )
        figures |= {"service": sample.harm.group, "service_stall": round(stall, 3)}
        return Need(Trigger.SERVICE_STALL, reason, sample.share(_STALL_PERCENT), figures)
    # Halfway, which leaves the hook and the grace their time before the ceiling is lifted.
    stalled_for = min(strain.stalled_for(now), now - since)
    fits = max(0, int(room(config.memory, sample)))
    # While there is room, it is the ceiling that has to give way and not a job.
    full = sample.be_used + sample.share(BAND_PERCENT) >= fits
    if full and strain.stalled_at == now and stalled_for >= config.memory.max_stall / 2:
        reason = (
            f"BE has been stalled under its ceiling for {stalled_for:.0f} s, holding "
            f"{size_text(sample.be_used)} where there is room for {size_text(fits)}"
        )
        amount = max(sample.be_fixed - fits, sample.share(_STALL_PERCENT))
        return Need(Trigger.JOB_STALL, reason, amount, figures | {"room": fits})
    tolerated = sample.share(max(config.memory.reserve_percent * _OVERRUN_SHARE, BAND_PERCENT))
    if strain.overrun >= tolerated and sample.protected_cache >= sample.share(_STALL_PERCENT):
        reason = (
            f"BE has grown {size_text(strain.overrun)} past its ceiling, and cgroup v1 cannot keep it "
            f"from taking the services' {size_text(sample.protected_cache)} of hot cache"
        )
        figures |= {"room": fits, "protected_cache": sample.protected_cache}
        return Need(Trigger.OVERRUN, reason, strain.overrun, figures)
    return None


def limit_need(deferred: Iterable[Deferred]) -> Need | None:
    for want, held, least in deferred:
        fixed = want.setting is MEMORY_MAX and want.reason.endswith(".memory_limit")
        if fixed and held > max(least, want.value) * _TOLERATED_GROWTH:
            reason = f"it holds {size_text(held)} and is still growing, where {want.reason} is {size_text(want.value)}"
            return Need(
                Trigger.LIMIT, reason, held - least, {"limit": int(want.value)}, within=want.cgroup.path
            )
    return None
