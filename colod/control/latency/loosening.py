"""Gives held work its share back, in steps."""

from collections.abc import Sequence

from msgspec.structs import replace

from colod.control.latency import notes
from colod.control.latency.estimate import KNOWN_PAIRS
from colod.control.latency.holds import Hold
from colod.control.latency.state import LatencyState
from colod.core.controller import Note

# A hold is loosened only while its service uses this much of its budget, at most.
_ROOMY = 0.6
# Or, once no trial has been able to tell for this long.
_BLIND_SECONDS = 300.0


def due(state: LatencyState, now: float) -> list[Hold]:
    return [hold for hold in state.in_force(now) if now >= hold.changed_at + hold.wait]


def by_evidence(state: LatencyState, now: float, told: list[Note]) -> LatencyState:
    def has_room(name: str) -> bool:
        service = state.services[name]
        return len(service.pairs) >= KNOWN_PAIRS and bool(
            service.estimate and service.estimate.is_under(_ROOMY)
        )

    if any(each.triable and each.estimate and each.estimate.load > 1 for each in state.services.values()):
        return state
    return _loosen(state, [hold for hold in due(state, now) if has_room(hold.service)], now, told)


def by_time(state: LatencyState, now: float, told: list[Note]) -> LatencyState:
    """As when a service gets only health checks: a hold must not outlast the evidence for it."""
    blind = [
        hold
        for hold in state.in_force(now)
        if now >= max(hold.changed_at, state.services[hold.service].paired_at) + _BLIND_SECONDS
    ]
    return _loosen(state, blind, now, told)


def _loosen(state: LatencyState, chosen: Sequence[Hold], now: float, told: list[Note]) -> LatencyState:
    if not chosen:
        return state
    state = release(state, [hold for hold in chosen if hold.level >= 0.5], told)
    raised = [hold._replace(level=hold.level * 2, changed_at=now) for hold in chosen if hold.level < 0.5]
    told += [notes.moved(hold, "loosen", "loosened") for hold in raised]
    return state.with_holds(raised)


def release(state: LatencyState, cleared: Sequence[Hold], told: list[Note]) -> LatencyState:
    keys, suspects = {hold.key for hold in cleared}, [hold.suspect for hold in cleared if hold.suspect]
    told += [
        notes.released(hold, "trials no longer show that it does harm")
        for hold in state.holds
        if hold.key in keys
    ]
    programs = {each.program for each in suspects}
    return replace(
        state,
        holds=tuple(hold for hold in state.holds if hold.key not in keys),
        verdicts={
            program: each
            for program, each in state.verdicts.items()
            if program not in programs and each.hold.key not in keys
        },
        cleared=state.cleared | {each.cgroup for each in suspects},
    )
