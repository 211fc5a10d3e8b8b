"""Draws the conclusions from each pair of turns: whom to search for, to hold, and to let go."""

from collections.abc import Iterable

from msgspec.structs import replace

from colod.control.latency import holds, notes, schedule, search, services, signals
from colod.control.latency.estimate import KNOWN_PAIRS, Effect, Pair, budget_of, estimate
from colod.control.latency.holds import FLOOR, Hold
from colod.control.latency.state import Check, LatencyState, Verdict
from colod.core.controller import Inputs, Note
from colod.core.harm import Resource
from colod.core.laws import hold_off

_MOST_CHECK_PAIRS, _MOST_MISSES = 40, 30
_ESTIMATES_A_PAIR = 4
_MOST_VERDICTS = 256
# A hold is loosened only while this much of every budget is in use, at most.
_ROOMY = 0.6


def after_pair(state: LatencyState, inputs: Inputs, pairs: dict[str, Pair], told: list[Note]) -> LatencyState:
    assert state.turns
    name, now, seconds = state.turns.service, inputs.snapshot.time, state.turns.seconds
    misses = 0 if name in pairs else state.misses + 1
    state = replace(state, turns=None, misses=misses, paused=(now, seconds), pairs=state.pairs + bool(pairs))
    state = _changed(state, name, missed_at=now) if misses else state
    if misses >= _MOST_MISSES or (state.check and misses and schedule.credit(state, now) < 0):
        return _changed(replace(state, search=None, check=None, misses=0), name, unchecked=(now + 60.0, 60.0))
    if state.search:
        return _after_trial(state, inputs, pairs[name], told) if name in pairs else state
    state = _learn(state, inputs, name, pairs)
    if name not in pairs:
        return state
    if state.check:
        return _after_check(
            state, inputs, state.check._replace(pairs=(*state.check.pairs, pairs[name])), told
        )
    service = state.services[name]
    if service.estimate and len(service.pairs) >= KNOWN_PAIRS and (over := service.estimate.worst):
        return _answer(state, inputs, name, over, told) if now >= service.unsearched[0] else state
    return _loosen(state, inputs, told)


def _changed(state: LatencyState, name: str, **fields: object) -> LatencyState:
    return replace(state, services=state.services | {name: replace(state.services[name], **fields)})


def _learn(state: LatencyState, inputs: Inputs, lead: str, pairs: dict[str, Pair]) -> LatencyState:
    """A turn says nothing of a service whose requests take nearly as long."""
    longest = state.services[lead].turn_seconds * 2
    fed = {
        name: services.with_pair(each, pairs[name])
        for name, each in state.services.items()
        if name in pairs and each.turn_seconds <= longest
    }
    known = [name for name, each in fed.items() if len(each.pairs) >= KNOWN_PAIRS]
    known.sort(key=lambda name: (name != lead, found.at if (found := fed[name].estimate) else 0.0))
    for name in known[:_ESTIMATES_A_PAIR]:
        fed[name] = replace(
            fed[name], estimate=estimate(fed[name].pairs, budget_of(inputs.host.config, name))
        )
    return replace(state, services=state.services | fed)


def _after_check(state: LatencyState, inputs: Inputs, check: Check, told: list[Note]) -> LatencyState:
    name, now, service = check.service, inputs.snapshot.time, state.services[check.service]
    found = estimate(check.pairs, budget_of(inputs.host.config, name))
    if over := found.worst:
        state = _changed(
            replace(state, check=None), name, pairs=check.pairs, estimate=found, unchecked=(now, 0.0)
        )
        return _answer(state, inputs, name, over, told)
    settled = found.is_under() or (found.load < 0.5 and len(check.pairs) >= KNOWN_PAIRS / 2)
    spent = len(check.pairs) >= _MOST_CHECK_PAIRS or (schedule.credit(state, now) < 0 and found.load < 2)
    if not (spent or (settled and len(service.pairs) >= KNOWN_PAIRS)):
        return replace(state, check=check)
    seconds = hold_off(service.unchecked[1], 10.0, 120.0)
    return _changed(replace(state, check=None), name, unchecked=(now + seconds, seconds), usual=service.mean)


def _answer(state: LatencyState, inputs: Inputs, name: str, over: Effect, told: list[Note]) -> LatencyState:
    """Jobs that are held already are held tighter before any other is accused, unless that other is new."""
    host, snapshot, now = inputs.host, inputs.snapshot, inputs.snapshot.time
    held = state.in_force(now)
    taken = {hold.key for hold in held}
    cgroups = {cgroup for cgroup, _ in taken}
    free = [each for each in snapshot.suspects or () if each.cgroup not in cgroups]
    news = any(each.since > max(hold.since for hold in held) for each in free) if held else True
    loose = [holds.cut(hold, over.load, now) for hold in held if hold.level > FLOOR]
    if loose and (not news or state.services[name].unsearched[1]):
        told += [notes.moved(hold, "tighten", "tightened") for hold in loose]
        return _with_holds(state, loose, check=True)
    free.sort(key=lambda each: (each.cgroup in state.cleared, -round(each.since), -each.cores))
    shared = [each for each in signals.shared_resources(host, snapshot) if (None, each) not in taken]
    begun = search.begin(name, over, free, shared)
    return replace(state, search=begun) if begun.queue else _in_vain(state, name, now, told)


def _after_trial(state: LatencyState, inputs: Inputs, pair: Pair, told: list[Note]) -> LatencyState:
    assert state.search
    config, now, name, tried = (
        inputs.host.config,
        inputs.snapshot.time,
        state.search.service,
        state.search.queue[0],
    )
    after = search.step(state.search, pair, budget_of(config, name), signals.holdable(config))
    if after.queue:
        return replace(state, search=after)
    state = replace(state, search=None, cleared=state.cleared | {each.cgroup for each in after.cleared})
    if not after.proven:
        return _release(state, tried.holds, told) if after.recalled else _in_vain(state, name, now, told)
    wait = dict.fromkeys((Resource.CACHE, Resource.BANDWIDTH), config.resctrl.calm)
    proven = [
        hold._replace(since=now, changed_at=now, wait=wait.get(hold.resource, hold.wait))
        for hold in after.proven
    ]
    told += [] if after.recalled else map(notes.held, proven)
    programs = {each.cgroup: each.program for each in inputs.snapshot.suspects or ()}
    verdicts = state.verdicts | {
        program: Verdict(hold, after.measure)
        for hold in proven
        if hold.suspect and (program := programs.get(hold.suspect.cgroup))
    }
    state = replace(state, verdicts=dict(list(verdicts.items())[-_MOST_VERDICTS:]), credit=None)
    return _with_holds(_changed(state, name, unsearched=(now, 0.0)), proven, check=True)


def _in_vain(state: LatencyState, name: str, now: float, told: list[Note]) -> LatencyState:
    service = state.services[name]
    seconds = hold_off(service.unsearched[1], 30.0, 1800.0)
    told.append(notes.nobody(name, service.estimate, seconds))
    return _changed(state, name, unsearched=(now + seconds, seconds), pairs=())


def _loosen(state: LatencyState, inputs: Inputs, told: list[Note]) -> LatencyState:
    now = inputs.snapshot.time
    due = [hold for hold in state.in_force(now) if now >= hold.changed_at + hold.wait]
    tried = [each for each in state.services.values() if each.triable]
    if not due or not all(
        len(s.pairs) >= KNOWN_PAIRS and s.estimate and s.estimate.is_under(_ROOMY) for s in tried
    ):
        return state
    state = _release(state, [hold for hold in due if hold.level >= 0.5], told)
    raised = [hold._replace(level=hold.level * 2, changed_at=now) for hold in due if hold.level < 0.5]
    told += [notes.moved(hold, "loosen", "loosened") for hold in raised]
    return _with_holds(state, raised, check=False)


def _release(state: LatencyState, cleared: Iterable[Hold], told: list[Note]) -> LatencyState:
    gone = {hold.key: hold for hold in cleared}
    told += [notes.released(hold, "trials no longer show that it does harm") for hold in gone.values()]
    return replace(
        state,
        holds=tuple(hold for hold in state.holds if hold.key not in gone),
        verdicts={program: each for program, each in state.verdicts.items() if each.hold.key not in gone},
    )


def _with_holds(state: LatencyState, new: list[Hold], check: bool) -> LatencyState:
    """Earlier pairs say nothing about what batch work costs from now on."""
    return replace(
        state,
        holds=tuple({hold.key: hold for hold in (*state.holds, *new)}.values()),
        services={name: replace(each, pairs=()) for name, each in state.services.items()},
        to_check=frozenset(state.services) if check else state.to_check,
    )
