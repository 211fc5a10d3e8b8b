"""Caps the BE group whose activity goes with a rise in a service's CPI, if that helps."""

import statistics
from collections.abc import Mapping
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from colod.control.cpu.cpi_baseline import LASTING_WINDOWS, Baseline, observe
from colod.core.laws import hold_off
from colod.core.readings.probes import Counters

LEAST_CORRELATION = 0.5
_LEAST_CORES = 0.1  # a group that uses less is no suspect
_STEADY_SHARE = 0.75  # use that stays this close to its peak explains nothing, however well it correlates
_MOST_SUSPECTS = 20
_KEPT_SHARE = 0.1  # of the suspect's use
_SETTLE_SECONDS = 2.0  # a window that ends this soon after a cut began before it
TRIAL_SECONDS = 120.0  # for the windows to come in
CAP_SECONDS = 300.0
PAUSE_SECONDS = 60.0  # between a trial that failed and the next, whoever the suspect
FIRST_HOLD_OFF_SECONDS = 300.0
LONGEST_HOLD_OFF_SECONDS = 3600.0


class Cap(msgspec.Struct, frozen=True):
    group: str
    service: str
    cores: float
    used: float  # before the cap
    at: float
    cpi: float
    usual: float
    correlation: float

    @property
    def rise(self) -> float:
        return self.cpi / self.usual - 1


class CpiVerdict(StrEnum):
    CUT = "cut"
    HELPED = "helped"
    NO_HELP = "no_help"
    EXPIRED = "expired"


class CapChange(msgspec.Struct, frozen=True):
    verdict: CpiVerdict
    cap: Cap
    rise: float | None = None  # what was left of it under the cap


class Cpi(msgspec.Struct, frozen=True):
    services: dict[str, Baseline] = {}
    trial: Cap | None = None  # one at a time, or nobody could tell which cut helped
    proven: tuple[Cap, ...] = ()
    hold_offs: dict[str, tuple[float, float]] = {}  # by BE group: until when, and for how long that was
    next_trial: float = 0.0

    @property
    def caps(self) -> dict[str, float]:
        """In cores, by BE group."""
        return {cap.group: cap.cores for cap in (*self.proven, self.trial) if cap}


def step(
    state: Cpi, now: float, counted: Mapping[str, Counters], batch: Mapping[str, float], floor: float
) -> tuple[Cpi, list[CapChange]]:
    """Takes the services' new counter windows and each BE group's use. No cap goes below `floor` cores."""
    decisions = [CapChange(CpiVerdict.EXPIRED, cap) for cap in state.proven if now >= cap.at + CAP_SECONDS]
    if decisions:
        state = replace(state, proven=tuple(cap for cap in state.proven if now < cap.at + CAP_SECONDS))
    if counted:
        seen = {
            name: observe(state.services.get(name, Baseline()), now, c, batch) for name, c in counted.items()
        }
        state = replace(state, services=state.services | seen)
    if state.trial:
        if decision := _judge(state.trial, state.services[state.trial.service], now):
            return _settle(state, decision, now), [*decisions, decision]
    elif now >= state.next_trial:
        risen = [name for name in counted if state.services[name].has_risen]
        for name in sorted(risen, key=lambda name: -state.services[name].history[-1].rise):
            if cap := _accuse(state, name, now, batch, floor):
                return replace(state, trial=cap), [*decisions, CapChange(CpiVerdict.CUT, cap)]
    return state, decisions


def forget(state: Cpi, services: set[str], batch: set[str]) -> Cpi:
    """Drops what is known of all but these groups, and any cap that concerns another."""

    def stands(cap: Cap) -> bool:
        return cap.service in services and cap.group in batch

    return Cpi(
        {name: baseline for name, baseline in state.services.items() if name in services},
        state.trial if state.trial and stands(state.trial) else None,
        tuple(filter(stands, state.proven)),
        {name: held for name, held in state.hold_offs.items() if name in batch},
        state.next_trial,
    )


def _accuse(state: Cpi, service: str, now: float, batch: Mapping[str, float], floor: float) -> Cap | None:
    history = state.services[service].history
    rises = [window.rise for window in history]

    def correlation(group: str) -> float:
        uses = [window.batch.get(group, 0.0) for window in history]
        if min(uses) > max(uses) * _STEADY_SHARE or min(rises) == max(rises):
            return 0.0
        return statistics.correlation(uses, rises)

    spared = state.caps.keys() | {name for name, (until, _) in state.hold_offs.items() if now < until}
    active = [name for name, used in batch.items() if used > max(_LEAST_CORES, floor) and name not in spared]
    suspects = sorted(active, key=lambda name: -batch[name])[:_MOST_SUSPECTS]
    best, group = max(((correlation(name), name) for name in suspects), default=(0.0, ""))
    if best < LEAST_CORRELATION:
        return None
    high = history[-LASTING_WINDOWS:]
    cpi, usual = statistics.fmean(w.cpi for w in high), statistics.fmean(w.usual for w in high)
    return Cap(group, service, max(floor, batch[group] * _KEPT_SHARE), batch[group], now, cpi, usual, best)


def _judge(cap: Cap, baseline: Baseline, now: float) -> CapChange | None:
    rises = [window.rise for window in baseline.history if window.at > cap.at + _SETTLE_SECONDS]
    if len(rises) < LASTING_WINDOWS:
        return CapChange(CpiVerdict.NO_HELP, cap) if now >= cap.at + TRIAL_SECONDS else None
    rise = statistics.fmean(rises)
    return CapChange(CpiVerdict.HELPED if rise <= cap.rise / 2 else CpiVerdict.NO_HELP, cap, rise)


def _settle(state: Cpi, decision: CapChange, now: float) -> Cpi:
    cap = decision.cap
    hold_offs = dict(state.hold_offs)
    _, before = hold_offs.pop(cap.group, (0.0, 0.0))
    if decision.verdict is CpiVerdict.HELPED:
        return replace(state, trial=None, proven=(*state.proven, cap), hold_offs=hold_offs)
    seconds = hold_off(before, FIRST_HOLD_OFF_SECONDS, LONGEST_HOLD_OFF_SECONDS)
    hold_offs[cap.group] = now + seconds, seconds
    return replace(state, trial=None, hold_offs=hold_offs, next_trial=now + PAUSE_SECONDS)
