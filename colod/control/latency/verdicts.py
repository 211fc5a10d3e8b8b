"""Draws the conclusions from each pair of turns: when to search, and whom to hold."""

from msgspec.structs import replace

from colod.control.latency import holds, loosening, notes, schedule, search, services, signals
from colod.control.latency.estimate import BULK, KNOWN_PAIRS, Effect, Pair, budget_of, effect, estimate
from colod.control.latency.holds import FLOOR
from colod.control.latency.state import Check, LatencyState, Verdict
from colod.core.controller import Inputs, Note
from colod.core.harm import Resource
from colod.core.laws import hold_off

_MOST_CHECK_PAIRS, _MOST_MISSES = 40, 30
_ESTIMATES_A_PAIR = 4
_NEWS_ONE_IN = 12  # an estimate is made anew once this share of the pairs is newer than it
_HINT = 3.0  # a single pair that shows so many times the budget calls for a check
_MOST_VERDICTS = 256


def after_pair(state: LatencyState, inputs: Inputs, pairs: dict[str, Pair], told: list[Note]) -> LatencyState:
    assert state.turns
    name, now = state.turns.service, inputs.snapshot.time
    misses = 0 if name in pairs else state.misses + 1
    unpaused = state.turns.listens_until or not (state.turns.held_first or state.turns.first)
    paused = state.paused if unpaused else (now, state.turns.paused_seconds)
    measured, late = sum(each.measures for each in state.turns.timings), state.turns.is_late(now)
    state = replace(state, turns=None, misses=misses, paused=paused, pairs=state.pairs + bool(pairs))
    if misses and not late:
        state = state.with_service(name, missed_at=now)
    elif not misses:
        service = services.after_own_pair(state.services[name], pairs[name], measured)
        state = replace(state, services=state.services | {name: service})
    if misses >= _MOST_MISSES or (state.check and misses and schedule.credit(state, now) < 0):
        return replace(state, search=None, check=None, misses=0).with_service(
            name, unchecked=(now + 60.0, 60.0)
        )
    if state.trial_search:
        return _after_trial(state, inputs, pairs[name], told) if name in pairs else state
    state = _learn(state, inputs, name, pairs)
    if name not in pairs:
        return state
    if state.check:
        return _after_check(
            state, inputs, state.check._replace(pairs=(*state.check.pairs, pairs[name])), told
        )
    if (
        effect([pairs[name]], BULK, budget := budget_of(inputs.host.config, name)).load > _HINT
        and not budget.target
    ):
        state = state.with_service(name, risen=True)
    return _by_all_pairs(state, inputs, name, told)


def _by_all_pairs(state: LatencyState, inputs: Inputs, name: str, told: list[Note]) -> LatencyState:
    service = state.services[name]
    if service.estimate and len(service.pairs) >= KNOWN_PAIRS and (over := service.estimate.worst):
        return _answer(state, inputs, name, over, told)
    return loosening.by_evidence(state, inputs.snapshot.time, told)


def _learn(state: LatencyState, inputs: Inputs, lead: str, pairs: dict[str, Pair]) -> LatencyState:
    """A turn says nothing of a service whose requests take nearly as long."""
    longest = state.services[lead].turn_seconds * 2
    fed = {
        name: services.with_pair(each, pairs[name])
        for name, each in state.services.items()
        if name in pairs and each.turn_seconds <= longest
    }
    known = [
        name
        for name, each in fed.items()
        if len(each.pairs) >= KNOWN_PAIRS
        if not each.estimate or each.estimate.at <= each.pairs[-1 - len(each.pairs) // _NEWS_ONE_IN].at
    ]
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
        state = replace(state, check=None).with_service(
            name, pairs=check.pairs, estimate=found, unchecked=(now, 0.0)
        )
        return _answer(state, inputs, name, over, told)
    settled = found.is_under() or (found.load < 0.5 and len(check.pairs) >= KNOWN_PAIRS)
    spent = len(check.pairs) >= _MOST_CHECK_PAIRS or (schedule.credit(state, now) < 0 and found.load < 2)
    if not (spent or (settled and len(service.pairs) >= KNOWN_PAIRS)):
        return replace(state, check=check)
    seconds = hold_off(service.unchecked[1], 2.0, 120.0)
    state = replace(state, check=None).with_service(
        name, unchecked=(now + seconds, seconds), usual=service.mean
    )
    return _by_all_pairs(state, inputs, name, told)


def _answer(state: LatencyState, inputs: Inputs, name: str, over: Effect, told: list[Note]) -> LatencyState:
    """Jobs that are held already are held tighter before any other is accused, unless that other is yet to be tried."""
    host, snapshot, now = inputs.host, inputs.snapshot, inputs.snapshot.time
    held, (until, failed) = state.in_force(now), state.services[name].unsearched
    taken, loose = (
        {hold.key for hold in held},
        [holds.cut(hold, over.load, now) for hold in held if hold.level > FLOOR],
    )
    spared = {cgroup for cgroup, resource in taken if resource is Resource.CPU} | {
        hold.key[0] for hold in loose
    }
    free = [each for each in snapshot.suspects or () if each.cgroup not in spared]
    news = not held or any(each.cgroup not in state.cleared for each in free)
    if loose and (failed or not news):
        told += [notes.moved(hold, "tighten", "tightened") for hold in loose]
        return replace(state.with_holds(loose), to_check=frozenset(state.services))
    shared = [each for each in signals.shared_resources(host, snapshot) if (None, each) not in taken]
    if now < until:  # after a search that found nobody, only newcomers are tried
        free, shared = [each for each in free if each.cgroup not in state.cleared], []
    free.sort(key=lambda each: (each.cgroup in state.cleared, -round(each.since), -each.cores))
    if (begun := search.begin(name, over, free, shared, frozenset(taken), now)).queue:
        return replace(state, search=begun)
    return state if now < until else _in_vain(state, name, now, told)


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
    judged = after.cleared if after.proven else after.suspects
    state = replace(state, search=None, cleared=state.cleared | {each.cgroup for each in judged})
    if not after.proven:
        return (
            loosening.release(state, tried.holds, told)
            if after.recalled
            else _in_vain(state, name, now, told)
        )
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
    state = replace(
        state, verdicts=dict(list(verdicts.items())[-_MOST_VERDICTS:]), credit=(now, schedule.RESERVE)
    )
    state = state.with_service(name, unsearched=(now, 0.0)).with_holds(proven)
    return replace(state, to_check=frozenset(state.services))


def _in_vain(state: LatencyState, name: str, now: float, told: list[Note]) -> LatencyState:
    service = state.services[name]
    seconds = hold_off(service.unsearched[1], 30.0, 1800.0)
    told.append(notes.nobody(name, service.estimate, seconds))
    can_tighten = any(hold.level > FLOOR for hold in state.in_force(now))
    state = (
        replace(state, to_check=state.to_check | {name}, credit=(now, schedule.RESERVE))
        if can_tighten
        else state
    )
    return state.with_service(name, unsearched=(now + seconds, seconds), pairs=())
