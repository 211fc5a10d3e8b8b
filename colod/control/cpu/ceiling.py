"""BE's CPU ceiling: cut at once, give back slowly, keep a floor.

The floor and a short period keep the stall brief when a throttled task holds a kernel lock.
"""

import msgspec

from colod.config.cpu import Cpu
from colod.core.readings.cpu import CpuUse

# The kernel reports idle time in steps of 10 ms, so one tick's reading is noisy. The mean over this
# window sets the ceiling, and a single tick counts only when it stands out from it by a spike's height.
WINDOW_SECONDS = 1.0
_SPIKE_CORES = 0.2
_SPIKE_SHARE = 0.03
_DEAD_BAND_SHARE = 0.005
_DEAD_BAND_CORES = 0.03


def floor(config: Cpu, cpus: float) -> float:
    return cpus * config.min_percent / 100


def steady_ceiling(
    config: Cpu, cpus: float, others_used: float, threshold_percent: float | None = None
) -> float:
    """CPUs x threshold - LS used - system used, and no less than the floor."""
    threshold = config.threshold_percent if threshold_percent is None else threshold_percent
    return max(floor(config, cpus), cpus * threshold / 100 - others_used)


class CpuCeiling(msgspec.Struct, frozen=True):
    cores: float  # in force
    ramp: float  # `cores` without its dead band
    others_used: float  # the estimate behind it
    window: tuple[tuple[float, float], ...]  # seconds and use by others, newest last


def step(
    state: CpuCeiling | None, config: Cpu, cpus: int, use: CpuUse, threshold_percent: float
) -> CpuCeiling:
    window = _slide(state, cpus, use)
    others = sum(seconds * used for seconds, used in window) / sum(seconds for seconds, _ in window)
    target = steady_ceiling(config, cpus, others, threshold_percent)
    if state is None:
        return CpuCeiling(target, target, others, window)
    regained = cpus * config.recover_percent / 100 * min(use.interval, WINDOW_SECONDS)
    ramp = max(floor(config, cpus), min(target, state.ramp + regained))
    at_floor = ramp == floor(config, cpus)
    moved = at_floor or abs(ramp - state.cores) > max(_DEAD_BAND_CORES, cpus * _DEAD_BAND_SHARE)
    return CpuCeiling(ramp if moved else state.cores, ramp, others, window)


def _slide(state: CpuCeiling | None, cpus: int, use: CpuUse) -> tuple[tuple[float, float], ...]:
    sample = (use.interval, use.others_used)
    if state is None or use.others_used > state.others_used + max(_SPIKE_CORES, cpus * _SPIKE_SHARE):
        return (sample,)
    window = (*state.window, sample)
    while sum(seconds for seconds, _ in window[1:]) >= WINDOW_SECONDS:
        window = window[1:]
    return window
