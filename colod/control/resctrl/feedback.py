"""Moves BE's share of cache and bandwidth by the services' CPI and cache misses."""

import math
import statistics
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from colod.config.resctrl import Share
from colod.control.cpu.cpi import FIRST_HOLD_OFF_SECONDS, LONGEST_HOLD_OFF_SECONDS, TRIAL_SECONDS
from colod.control.cpu.cpi_baseline import (
    LASTING_WINDOWS,
    LEARNING_WINDOWS,
    LEAST_RISE,
    Baseline,
    Usual,
    observe,
)
from colod.core.laws import hold_off
from colod.core.readings.probes import Counters

STEP_BACK_PERCENT = 10.0
_SETTLE_SECONDS = 2.0  # a window that ends this soon after a cut began before it
_LEAST_CORES = 0.1  # BE that uses less is no suspect


class Band(NamedTuple):
    """Where the hardware cannot divide a resource, its floor is its top."""

    floor: Share
    top: Share
    calm: float


class Service(msgspec.Struct, frozen=True):
    cpi: Baseline = Baseline()
    misses: Usual = Usual()  # for each instruction, while its CPI is as usual
    misses_rose: bool | None = None  # in the latest window; None if that cannot be told


class Trial(msgspec.Struct, frozen=True):
    service: str
    rise: float  # of its CPI, before the first cut
    before: Share
    cut_at: float


class ShareVerdict(StrEnum):
    CUT = "cut"
    HELPED = "helped"
    NO_HELP = "no_help"
    CALM = "calm"


class Move(NamedTuple):
    verdict: ShareVerdict
    service: str | None = None
    rise: float | None = None


class Feedback(msgspec.Struct, frozen=True):
    share: Share
    services: dict[str, Service] = {}
    trial: Trial | None = None
    quiet_since: float = -math.inf
    held_off_until: float = -math.inf
    held_off_for: float = 0.0


def step(
    state: Feedback, band: Band, now: float, counted: Mapping[str, Counters], be_cores: float
) -> tuple[Feedback, Move | None]:
    """Takes the services' new counter windows."""
    seen = {name: _observe(state.services.get(name, Service()), now, c) for name, c in counted.items()}
    state = replace(state, share=_within(state.share, band), services=state.services | seen)
    if state.trial:
        return _judge(state, state.trial, band, now)
    rises = {name: s.cpi.history[-1].rise for name, s in seen.items() if s.cpi.has_risen}
    if rises and be_cores > _LEAST_CORES and now >= state.held_off_until:
        state = replace(state, quiet_since=now)
        for name in sorted(rises, key=lambda name: -rises[name]):
            if smaller := _cut(state.share, band, seen[name]):
                rise = statistics.fmean(window.rise for window in seen[name].cpi.history[-LASTING_WINDOWS:])
                trial = Trial(name, rise, state.share, now)
                return replace(state, share=smaller, trial=trial), Move(ShareVerdict.CUT, name, rise)
    if state.share != band.top and now - state.quiet_since >= band.calm:
        cache, bandwidth = state.share.cache_percent, state.share.bandwidth_percent
        larger = _within(Share(cache + STEP_BACK_PERCENT, bandwidth + STEP_BACK_PERCENT), band)
        return replace(state, share=larger, quiet_since=now), Move(ShareVerdict.CALM)
    return state, None


def forget(state: Feedback, services: set[str]) -> Feedback:
    """Drops what is known of all but these groups."""
    trial = state.trial if state.trial and state.trial.service in services else None
    return replace(state, services={n: s for n, s in state.services.items() if n in services}, trial=trial)


def _observe(service: Service, now: float, counters: Counters) -> Service:
    cpi, usual = observe(service.cpi, now, counters, {}), service.misses
    misses = counters.cache_misses if counters.llc_misses is None else counters.llc_misses
    if misses is None or not counters.instructions:
        return Service(cpi, usual)
    rate = misses / counters.instructions
    if cpi.high:
        margin = max(2 * math.sqrt(usual.variance), LEAST_RISE * usual.mean)
        return Service(cpi, usual, rate > usual.mean + margin if usual.windows >= LEARNING_WINDOWS else None)
    # The baseline learns only from a window in which the service had real work.
    return Service(cpi, usual.learn(rate) if cpi.usual is not service.cpi.usual else usual)


def _cut(share: Share, band: Band, service: Service) -> Share | None:
    """More misses mean that BE takes the service's cache. As many as ever mean that each one takes longer."""
    cache, bandwidth = share.cache_percent, share.bandwidth_percent
    less_cache, less_bandwidth = Share(cache / 2, bandwidth), Share(cache, bandwidth / 2)
    cuts = {
        True: (less_cache, less_bandwidth),
        False: (less_bandwidth,),
        None: (Share(cache / 2, bandwidth / 2),),
    }[service.misses_rose]
    return next((smaller for cut in cuts if (smaller := _within(cut, band)) != share), None)


def _judge(state: Feedback, trial: Trial, band: Band, now: float) -> tuple[Feedback, Move | None]:
    service = state.services[trial.service]
    rises = [window.rise for window in service.cpi.history if window.at > trial.cut_at + _SETTLE_SECONDS]
    rise = statistics.fmean(rises) if len(rises) >= LASTING_WINDOWS else None
    if rise is None and now < trial.cut_at + TRIAL_SECONDS:
        return state, None
    if rise is not None and rise <= trial.rise / 2:
        state = replace(state, trial=None, quiet_since=now, held_off_for=0.0)
        return state, Move(ShareVerdict.HELPED, trial.service, rise)
    if rise is not None and (smaller := _cut(state.share, band, service)):
        state = replace(state, share=smaller, trial=replace(trial, cut_at=now))
        return state, Move(ShareVerdict.CUT, trial.service, rise)
    seconds = hold_off(state.held_off_for, FIRST_HOLD_OFF_SECONDS, LONGEST_HOLD_OFF_SECONDS)
    state = Feedback(_within(trial.before, band), state.services, None, now, now + seconds, seconds)
    return state, Move(ShareVerdict.NO_HELP, trial.service, rise)


def _within(share: Share, band: Band) -> Share:
    floor, top, _ = band
    return Share(
        min(top.cache_percent, max(floor.cache_percent, share.cache_percent)),
        min(top.bandwidth_percent, max(floor.bandwidth_percent, share.bandwidth_percent)),
    )
