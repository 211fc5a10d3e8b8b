"""BE's ceiling on one disk.

The disk's rate is learnt from the moments when BE fills it. While services use the disk, BE is held to a
share of what they leave of that rate.
"""

import math

import msgspec
from msgspec.structs import replace

from colod.config.io import Io
from colod.core.readings.disks import DiskSample

# A cut goes below the target, so that the queue that has built up drains.
_CUT = 0.5
_LOWERING = 0.7  # the most that one measurement takes off the disk's rate
_LOWEST_LEVEL = 0.05
_RETURN_PER_SECOND = 0.25
# A probe starts at this share of the disk's rate a second, and doubles its pace so often.
_PROBE_PER_SECOND, _PROBE_DOUBLING_SECONDS, _PROBE_FASTEST = 0.01, 5.0, 0.25
# One slow tick can be the disk's own hiccup. The rate is lower if the queue grew first, or a second cut
# comes within this time.
_REPEAT_SECONDS = 4.0
_RISE_SECONDS, _FALL_SECONDS = 0.4, 1.5
_MEAN_SECONDS = 2.0
_BACKLOG_SECONDS = 10.0
# A service that waits sends nothing. An fsync is about this many requests in a row.
_WAITS_IN_A_ROW = 3
_SATURATED = 0.8
_HUNGRY = 0.7


class DiskCeiling(msgspec.Struct, frozen=True):
    """Rates are in units of work a second."""

    units: float | None = None  # None: there is no ceiling
    capacity: float = 0.0  # what the disk can do without making services wait
    peak: float = 0.0  # what it does when it is never idle; the floor is a share of this
    level: float = 1.0  # the share of its target that BE has got back since the last cut
    be: float = 0.0  # smoothed
    others: float = 0.0  # smoothed
    load: float = 0.0  # of the last tick
    backlog: float = 0.0  # units that BE has sent, and the disk has yet to do
    slowest: float = 0.0  # the longest wait since others last used the disk
    delay: float = 0.0  # what BE added to a request in the last tick
    allowed: float = 0.0
    congested: bool = False
    active_at: float = -math.inf  # when others last used the disk
    full_at: float = -math.inf  # when BE, with no ceiling, last filled it
    full_for: float = 0.0
    cut_at: float = -math.inf
    cut_delay: float = 0.0


def _toward(old: float, new: float, interval: float, seconds: float) -> float:
    return old + (new - old) * (1 - math.exp(-interval / seconds))


def _service_wait(sample: DiskSample) -> float:
    """A scheduler may serve reads ahead of a long queue of writes, so only the services' direction counts."""
    others, queue = sample.others, sample.queue
    waits = [
        wait for wait, used in ((queue.read_wait, others.reads), (queue.write_wait, others.writes)) if used
    ]
    return max(filter(None, waits), default=queue.wait)


def _served(old: DiskCeiling, sample: DiskSample) -> tuple[float, float]:
    """The rate at which the disk did BE's work, and how much of that it still has.

    Writeback sends seconds' worth at once, so behind a queue what is sent says little.
    """
    sent, interval = sample.be_total.units, sample.interval
    if sample.queue.busy < _SATURATED:
        return sent, 0.0
    waiting = old.backlog * math.exp(-interval / _BACKLOG_SECONDS) + sent * interval
    served = min(waiting / interval, max(0.0, sample.done.units - sample.others.units))
    return served, waiting - served * interval


def _observe(old: DiskCeiling, max_delay: float, sample: DiskSample) -> DiskCeiling:
    (be, backlog), others, wait = _served(old, sample), sample.others.units, _service_wait(sample)
    interval, ahead = sample.interval, max(be, backlog / sample.interval)
    share = ahead / (ahead + others) if ahead >= 1 else 0.0
    # The chance that a request finds BE ahead of it, times how long it then waits.
    delay = wait * sample.queue.busy * share
    return replace(
        old,
        be=_toward(old.be, be, interval, _RISE_SECONDS),
        others=_toward(old.others, others, interval, _RISE_SECONDS if others > old.others else _FALL_SECONDS),
        load=be + others,
        backlog=backlog,
        slowest=max(wait * sample.queue.busy, 0.0 if others else old.slowest),
        delay=delay,
        allowed=max_delay,
        congested=delay > max_delay,
        active_at=sample.time if others else old.active_at,
    )


def step(
    old: DiskCeiling, config: Io, max_delay: float, sample: DiskSample, lifted: bool = False
) -> DiskCeiling:
    new, now = _observe(old, max_delay, sample), sample.time
    if old.units is None and new.congested and new.load:
        rate = new.load / max(sample.queue.busy, 0.25)
        # The mean over this spell of saturation, or over its last few seconds.
        spell = old.full_for if now - old.full_at < _REPEAT_SECONDS else 0.0
        rate = (old.peak * spell + rate * sample.interval) / (spell + sample.interval)
        spell = min(_MEAN_SECONDS, spell + sample.interval)
        new = replace(new, capacity=rate, peak=rate, full_at=now, full_for=spell)
    # Without a ceiling, the waits are BE's own doing, and say nothing about a service that has long been quiet.
    patience = config.idle_after + (0.0 if old.units is None else _WAITS_IN_A_ROW * new.slowest)
    if lifted or now - new.active_at >= patience or not new.peak:
        return replace(new, units=None, level=1.0)
    if new.congested:
        new = _cut(old, new, config, sample)
    elif old.units is None:
        return new
    elif new.level < 1:
        new = replace(new, level=min(1.0, new.level + _RETURN_PER_SECOND * sample.interval))
    elif (probing := now - new.cut_at - _hold(new, config)) > 0 and new.be > _HUNGRY * old.units:
        pace = min(_PROBE_FASTEST, _PROBE_PER_SECOND * 2 ** min(probing / _PROBE_DOUBLING_SECONDS, 10))
        new = replace(new, capacity=new.capacity + pace * sample.interval * max(new.capacity, old.units))
    target = (new.capacity - new.others) * config.target_percent / 100
    return replace(new, units=max(floor(new, config), target * new.level))


def _hold(state: DiskCeiling, config: Io) -> float:
    """The further the disk has been seen to go beyond its present rate, the sooner a probe is worth its risk."""
    return config.probe_after * min(1.0, state.capacity / state.peak) ** 2


def floor(state: DiskCeiling, config: Io) -> float:
    return state.peak * config.min_percent / 100


def _cut(old: DiskCeiling, new: DiskCeiling, config: Io, sample: DiskSample) -> DiskCeiling:
    since, level = sample.time - old.cut_at, max(_LOWEST_LEVEL, old.level * _CUT)
    gradual = old.delay > old.allowed / 2
    if old.units is not None and old.congested:
        # Waits are known only when they are over, so the last cut needs time to show.
        if since < sample.interval + sample.queue.wait * 1.5 or new.delay < 0.8 * old.cut_delay:
            return replace(new, cut_delay=min(old.cut_delay, new.delay))
        if sample.queue.busy > _SATURATED and since > _REPEAT_SECONDS / 4:
            rate = new.be + new.others
            capacity, peak = (min(known, max(rate, known * _LOWERING)) for known in (new.capacity, new.peak))
            new = replace(new, capacity=capacity, peak=peak)
    elif old.units is not None and (gradual or not _REPEAT_SECONDS < since < _hold(old, config)):
        # The kernel lets requests through in bursts, so one tick alone may understate the load.
        load = min(old.units + new.others, max(old.load, new.load))
        new = replace(new, capacity=min(new.capacity, max(load, new.capacity * _LOWERING)))
    return replace(new, level=level, cut_at=sample.time, cut_delay=new.delay)
