"""Moves the threshold on evidence that BE makes a service wait.

Without evidence the threshold is the whole machine. An alarm drops it to the floor, where it is held,
and then it climbs back. A first cut is over in a blink, because most harm is a bad placement that one
idle moment repairs. Each time the harm comes straight back, the next cut lasts twice as long, until
alarms are so far apart that they no longer touch the 99th percentile.
"""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from colod.config.cpu import Cpu
from colod.core.laws import hold_off
from colod.core.readings.probes import Alarm

WHOLE_MACHINE = 100.0
FIRST_CUT_SECONDS = 0.04
# Half of a cut is spent at the floor, so no cut grows to more than four times this.
RELAPSE_SECONDS = 0.3
_STRAIGHT_BACK_SECONDS = 0.03  # after a cut has ended; harm that comes later is taken for chance
# BE may make a service wait for this share of the service's own CPU time, saved up over half a second.
# It is next to nothing for a small service, and keeps a few stray waits in a large one from costing a cut.
TOLERATED_SHARE = 0.01
_SAVED_SECONDS = 0.5
# A cut on mere suspicion must shorten the waits to this share, or the service's alarms are set aside.
_HELPED_SHARE = 0.7
FIRST_HOLD_OFF_SECONDS = 60.0
LONGEST_HOLD_OFF_SECONDS = 1800.0


class Cut(msgspec.Struct, frozen=True):
    alarm: Alarm
    at: float
    hold: float  # seconds at the floor
    span: float  # seconds until the threshold is the whole machine again


class HoldOff(msgspec.Struct, frozen=True):
    """A service whose waits a cut did not shorten."""

    alarm: Alarm
    until: float
    seconds: float


class Feedback(msgspec.Struct, frozen=True):
    cut: Cut | None = None  # the latest
    owed: dict[str, tuple[float, float]] = {}  # by service: when, and the seconds of waiting not yet forgiven
    hold_offs: dict[str, HoldOff] = {}


def threshold(state: Feedback, config: Cpu, now: float) -> float:
    """In percent of all CPUs."""
    cut = state.cut
    if cut is None or now >= cut.at + cut.span:
        return WHOLE_MACHINE
    climbed = max(0.0, now - cut.at - cut.hold) / (cut.span - cut.hold)
    return config.min_percent + (WHOLE_MACHINE - config.min_percent) * climbed


def next_change(state: Feedback, now: float) -> float | None:
    """In how many seconds the threshold should be looked at again; None while it rests."""
    cut = state.cut
    if cut is None or now >= cut.at + cut.span:
        return None
    if now < cut.at + cut.hold:
        return min(cut.span, cut.hold + _step(cut)) + cut.at - now
    return min(_step(cut), cut.at + cut.span - now)


def _step(cut: Cut) -> float:
    """Each write of a quota refills it, so a climb has few steps, and a short one has a single step."""
    return max(0.1, (cut.span - cut.hold) / 20)


def step(
    state: Feedback, config: Cpu, now: float, alarms: Sequence[Alarm], used: Mapping[str, float]
) -> Feedback:
    """`used` has the cores in use by each service that an alarm names. The worst-off service decides."""
    for alarm in sorted(alarms, key=lambda alarm: -alarm.waited_us / alarm.target_us):
        if alarm.attributed:
            state = _on_evidence(state, now, alarm, used.get(alarm.group, 0.0))
        else:
            state = _on_suspicion(state, config, now, alarm)
    return state


def forget(state: Feedback, services: set[str]) -> Feedback:
    """Drops what is known of all but these services."""
    return Feedback(
        state.cut if state.cut and state.cut.alarm.group in services else None,
        {name: owed for name, owed in state.owed.items() if name in services},
        {name: held for name, held in state.hold_offs.items() if name in services},
    )


def _on_evidence(state: Feedback, now: float, alarm: Alarm, cores: float) -> Feedback:
    last = state.cut
    if last and alarm.since < last.at + last.hold:
        return state  # BE was at its floor, or on its way there
    forgiven = cores * TOLERATED_SHARE
    then, owed = state.owed.get(alarm.group, (now, 0.0))
    owed = max(0.0, owed - forgiven * (now - then)) + alarm.waited_us / 1e6
    if owed <= forgiven * _SAVED_SECONDS:
        return replace(state, owed=state.owed | {alarm.group: (now, owed)})
    span = FIRST_CUT_SECONDS
    if last:
        gap = now - last.at
        relapsed = gap < min(RELAPSE_SECONDS, last.span + _STRAIGHT_BACK_SECONDS)
        span = max(span, last.span * (2 if relapsed else 0.5 ** (gap / RELAPSE_SECONDS)))
    cut = Cut(alarm, now, span / 2, span)
    return replace(state, cut=cut, owed=state.owed | {alarm.group: (now, forgiven * _SAVED_SECONDS)})


def _on_suspicion(state: Feedback, config: Cpu, now: float, alarm: Alarm) -> Feedback:
    """The back end cannot tell who is to blame, so the cut is an experiment that lasts one reading."""
    last, held, reading = state.cut, state.hold_offs.get(alarm.group), alarm.until - alarm.since
    if held and now < held.until:
        return state
    if last is None or now >= last.at + last.hold:
        hold, climb = 1.5 * reading, WHOLE_MACHINE / config.recover_percent
        return replace(state, cut=Cut(alarm, now, hold, hold + climb))
    tested = alarm.group == last.alarm.group and alarm.until > last.alarm.until
    if not tested or alarm.waited_us < last.alarm.waited_us * _HELPED_SHARE:
        return state
    again = held and now < held.until + held.seconds
    seconds = hold_off(
        held.seconds if held and again else 0, FIRST_HOLD_OFF_SECONDS, LONGEST_HOLD_OFF_SECONDS
    )
    return replace(
        state, cut=None, hold_offs=state.hold_offs | {alarm.group: HoldOff(alarm, now + seconds, seconds)}
    )
