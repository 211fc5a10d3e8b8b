"""Decides whether memory calls for an eviction, and how much it has to free."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from colod.config import Config
from colod.control.memory.ceiling import BAND_PERCENT, room
from colod.core.readings.memory import MemoryUse
from colod.enums import StrEnum
from colod.model.settings import MEMORY_MAX
from colod.model.standing import Deferred
from colod.text import size_text

# A stall names no amount. An eviction that frees less than this would not be noticed.
_STALL_PERCENT = 4.0
_GAP_SECONDS, _LEAST_SECONDS = 2.0, 0.2
# The memory of a process that the kernel has killed may take this long to show as available.
_RETURN_SECONDS = 2.0
# Of the reserve. From a half on, the services' cache is no longer counted as theirs, and soon goes.
_OVERRUN_SHARE = 0.4
# Work that is over a new `memory_limit` may stay, until it grows by this much more.
_TOLERATED_GROWTH = 1.1
# A manager is asked this long before the high mark would be passed, since its scheduler needs time to act.
_LEAD_SECONDS = 3.0
_NEAR_PERCENT = 25.0  # further below that mark, even a fast growth has most likely ended before it


class Trigger(StrEnum):
    WATERMARK = "watermark"
    SERVICE_STALL = "service_stall"
    JOB_STALL = "job_stall"
    OVERRUN = "overrun"
    CPU_STARVATION = "cpu_starvation"
    LIMIT = "limit"
    MANUAL = "manual"
    GROWTH = "growth"
    SLOWDOWN = "slowdown"
    DISK_SPACE = "disk_space"

    @property
    def is_for_memory(self) -> bool:
        return self is not Trigger.CPU_STARVATION and not self.is_exact

    @property
    def saves_service(self) -> bool:
        return self in (Trigger.WATERMARK, Trigger.SERVICE_STALL, Trigger.OVERRUN)

    @property
    def is_exact(self) -> bool:
        """Whether only the end of the chosen job answers it."""
        return self in (Trigger.MANUAL, Trigger.SLOWDOWN, Trigger.DISK_SPACE)

    @property
    def only_asks(self) -> bool:
        """Whether the job stays unless its manager ends it."""
        return self in (Trigger.GROWTH, Trigger.SLOWDOWN)

    @property
    def can_wait(self) -> bool:
        """Whether it gives way to a shortage of memory."""
        return self in (Trigger.CPU_STARVATION, Trigger.SLOWDOWN)


class Need(msgspec.Struct, frozen=True):
    trigger: Trigger
    reason: str
    amount: float = 0.0  # bytes, or cores for CPU starvation
    figures: dict[str, Any] = {}
    least: float | None = None  # what will do if the amount is out of reach
    within: str = "/"  # only the end of a job in this cgroup helps
    retry: bool = True  # the job may run again, if its owner has asked for that


class Watch(msgspec.Struct, frozen=True):
    over: bool = False  # has passed the high mark, and is not yet back at the low one
    harmed_since: float | None = None
    harmed_at: float = -math.inf
    last: tuple[float, int] = (-math.inf, 0)  # the last sample's time, and what all but BE held
    growth: float = 0.0  # of that, in bytes a second
    oom_kills: int | None = None
    killed_at: float = -math.inf  # when their count last rose


def used_percent(usable: int, available: int) -> float:
    return 100 * (1 - available / usable)


def watch(before: Watch, config: Config, sample: MemoryUse) -> Watch:
    marks, now, used = config.evict, sample.time, used_percent(sample.usable, sample.available)
    if (kills := sample.oom_kills) != before.oom_kills:
        rose = before.oom_kills is not None and (kills or 0) > before.oom_kills
        before = replace(before, oom_kills=kills, killed_at=now if rose else before.killed_at)
    if now - before.killed_at < _RETURN_SECONDS:
        over = used >= marks.critical_percent
    else:
        over = used >= marks.high_percent or (before.over and used > marks.low_percent)
    if now > before.last[0]:
        others, seconds = sample.usable - sample.available - sample.be_fixed, now - before.last[0]
        growth = max((others - before.last[1]) / max(seconds, _LEAST_SECONDS), before.growth * 0.5**seconds)
        before = replace(before, last=(now, others), growth=growth)
    if sample.harm and (sample.harm.stall or 0.0) >= marks.stall_percent / 100:
        since = now if before.harmed_since is None else before.harmed_since
        return replace(before, over=over, harmed_since=since, harmed_at=now)
    return replace(
        before,
        over=over,
        harmed_since=before.harmed_since if now - before.harmed_at <= _GAP_SECONDS else None,
    )


class Pressure(NamedTuple):
    """What the memory controller has found."""

    service: str | None  # the one that an eviction would save; None if none is running
    pageable: float = 0.0  # what can go to swap instead
    stuck_for: float | None = None  # a job has waited so long for room, and nothing else can make it
    overrun: float = 0.0


def memory_need(
    state: Watch, config: Config, sample: MemoryUse, pressure: Pressure, since: float
) -> Need | None:
    """Stalls count only from `since`, when the last eviction was over."""
    marks, now, used = config.evict, sample.time, used_percent(sample.usable, sample.available)
    figures: dict[str, Any] = {
        "usable": sample.usable,
        "available": sample.available,
        "be_used": sample.be_used,
        "service": pressure.service,
    }
    to_low, to_high = (sample.share(used - mark) for mark in (marks.low_percent, marks.high_percent))
    if state.over and pressure.service and pressure.pageable <= max(0.0, to_high):
        reason = (
            f"memory use passed the {marks.high_percent:g}% limit and is {used:.1f}%; batch jobs are "
            f"evicted until it is under {marks.low_percent:g}%, to save service {pressure.service}"
        )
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
    fits = max(0, int(room(config.memory, sample)))
    if pressure.stuck_for is not None and now - since >= _GAP_SECONDS:
        rest = (
            f"what is left is kept for service {pressure.service}"
            if pressure.service
            else "the host has no more"
        )
        reason = f"a job has waited {pressure.stuck_for:.0f} s for more memory, and {rest}"
        return Need(Trigger.JOB_STALL, reason, sample.share(_STALL_PERCENT), figures | {"room": fits})
    tolerated = sample.share(max(config.memory.reserve_percent * _OVERRUN_SHARE, BAND_PERCENT))
    if pressure.overrun >= tolerated and sample.protected_cache >= sample.share(_STALL_PERCENT):
        reason = (
            f"BE has grown {size_text(pressure.overrun)} past its ceiling, and cgroup v1 cannot keep it "
            f"from taking the services' {size_text(sample.protected_cache)} of hot cache"
        )
        figures |= {"room": fits, "protected_cache": sample.protected_cache}
        return Need(Trigger.OVERRUN, reason, pressure.overrun, figures)
    return None


def soon_short(state: Watch, config: Config, sample: MemoryUse) -> float:
    """The bytes by which memory use will be over the high mark, if all but BE goes on growing as it does."""
    above = used_percent(sample.usable, sample.available) - config.evict.high_percent
    return sample.share(above) + state.growth * _LEAD_SECONDS


def growth_need(state: Watch, config: Config, sample: MemoryUse, pressure: Pressure) -> Need | None:
    short, used = soon_short(state, config, sample), used_percent(sample.usable, sample.available)
    if not pressure.service or short <= pressure.pageable or used < config.evict.high_percent - _NEAR_PERCENT:
        return None
    reason = (
        f"memory use is {used:.1f}% and growing by {size_text(state.growth)} a second, so it would soon pass "
        f"the {config.evict.high_percent:g}% limit that protects service {pressure.service}"
    )
    figures = {"usable": sample.usable, "available": sample.available, "service": pressure.service}
    return Need(Trigger.GROWTH, reason, short, figures, least=1.0)


def limit_need(deferred: Iterable[Deferred]) -> Need | None:
    for want, held, least in deferred:
        fixed = want.setting is MEMORY_MAX and want.reason.endswith(".memory_limit")
        if fixed and held > max(least, want.value) * _TOLERATED_GROWTH:
            reason = f"it holds {size_text(held)} and is still growing, where {want.reason} is {size_text(want.value)}"
            return Need(
                Trigger.LIMIT, reason, held - least, {"limit": int(want.value)}, within=want.cgroup.path
            )
    return None
