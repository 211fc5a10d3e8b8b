"""Fast suppress, slow recover."""

from colod.config.memory import Memory
from colod.control.memory.ceiling import BAND_PERCENT, MemoryCeiling, Strain, bounded, room
from colod.core.readings.memory import MemoryUse

# A cut needs this long to show in the services' figures.
_CUT_SECONDS = 0.5
_LONGEST_STEP_SECONDS = 2.0
_EASE_PERCENT = 5.0
_ROOM = "it is what services and the system leave"


def step(state: MemoryCeiling | None, config: Memory, sample: MemoryUse, strain: Strain) -> MemoryCeiling:
    now, fits, band = sample.time, room(config, sample), sample.share(BAND_PERCENT)
    if state is None or state.limit is None:
        return MemoryCeiling(now, bounded(config, sample, fits, None), _ROOM)
    limit = state.limit
    # A service's harm takes BE's cache, but must not stall a job that grows while there is room.
    eased = min(fits, sample.be_fixed + sample.share(_EASE_PERCENT))
    if sample.harm and strain.needs_room(config, now) and eased > limit + band:
        return MemoryCeiling(now, eased, "BE was stalled while there was room", now)
    if sample.harm and not strain.refaulting(config, now) and now - state.time >= _CUT_SECONDS:
        wanted = min(fits, min(limit, sample.be_used) * (1 - config.cut_percent / 100))
        reason = f"service {sample.harm.group} is short of memory"
        return MemoryCeiling(now, bounded(config, sample, wanted, limit), reason, now)
    if (cut := bounded(config, sample, fits, limit)) < limit - band:
        return MemoryCeiling(now, cut, "available memory fell", now)
    if sample.harm:
        return MemoryCeiling(state.time, limit, state.reason, now)
    if fits > limit + band and strain.needs_room(config, now):
        return MemoryCeiling(now, fits, "BE was stalled while there was room", state.troubled_at)
    since = max(state.time, state.troubled_at + config.calm)
    regained = sample.share(config.recover_percent) * min(now - since, _LONGEST_STEP_SECONDS)
    if fits > limit + band and (regained >= band or now - since >= _LONGEST_STEP_SECONDS):
        return MemoryCeiling(now, min(fits, limit + regained), "memory has been calm", state.troubled_at)
    return state
