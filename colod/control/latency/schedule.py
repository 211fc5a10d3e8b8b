"""Decides which pair of turns comes next, and spends little on them while nothing is wrong."""

import math

from msgspec.structs import replace

from colod.control.latency import holds, loosening, marks, search, signals, turns
from colod.control.latency.estimate import KNOWN_PAIRS, budget_of
from colod.control.latency.services import MOST_PAIRS, Service
from colod.control.latency.state import Check, LatencyState
from colod.core.harm import Resource
from colod.core.holds import Holds
from colod.core.readings.jobs import Evictions
from colod.core.readings.latency import LatencySource
from colod.core.snapshot import Snapshot
from colod.model.layout import HostState

# The shares of the time for which batch work is paused: by single pairs, and by those and checks together.
# A search that has used up the credit goes on at the second, for each time that the service is over its budget.
_PROBING, _SPENDING = 0.01, 0.025
# The seconds of pause that can be saved up. Narrowing a range leaves the reserve, and a mere hint half of it.
_MOST_CREDIT, RESERVE = 14.0, 4.0
_FITFUL_SECONDS = 120.0  # for so long after a pair without requests, each waits for some before it begins
# A lower limit on a disk can take a tenth of a second to be written, and its queue as long to drain.
_DISK_TURN_SECONDS = 0.5
_LINK_TURN_SECONDS = 0.25  # for a switch's queue to drain, and for TCP to fill it again
_WIDE = 0.1  # the margin that a slowdown should be known to, as a share of the response time


def credit(state: LatencyState, now: float) -> float:
    then, seconds = state.credit or (now, _MOST_CREDIT)
    return min(_MOST_CREDIT, seconds + (now - then) * _SPENDING)


def standing(state: LatencyState, host: HostState, snapshot: Snapshot) -> Holds:
    """The holds in force, but for those on trial, and those of jobs that need the CPU to end in their grace."""
    now, evictions = snapshot.time, snapshot.evictions or Evictions()
    ending = {job.cgroup for job in (evictions.current, *evictions.dying) if job}
    by_cpi = [name for name, each in state.services.items() if each.source is LatencySource.CPI]
    under_way = state.trial_search
    tried = {hold.key for hold in under_way.queue[0].holds} if under_way and state.turns else set()
    limits = holds.limits(
        (hold for hold in state.in_force(now) if hold.key not in tried and hold.key[0] not in ending), by_cpi
    )
    return replace(limits, marks=marks.for_cpus(state, host.config), disk_room=marks.for_disks(state, host))


def next_pair(state: LatencyState, host: HostState, snapshot: Snapshot) -> tuple[LatencyState, float]:
    """Also returns when to ask again, if none begins now."""
    now, ready = snapshot.time, {name: each for name, each in state.services.items() if each.triable}
    if any(each and each.service not in ready for each in (state.search, state.check)):
        state = replace(state, search=None, check=None)
    if not (state.search or state.check):
        state = _choose(state, ready, now)
    if state.trial_search and now < (due := _next_trial(state, host)):
        others = [name for name in ready if name in state.to_check and name != state.trial_search.service]
        if not (risen := [name for name in others if ready[name].risen]):
            return state, due
        state = replace(state, check=Check(risen[0]), to_check=state.to_check - {risen[0]})
    left = credit(state, now)
    waiting = [name for name in ready if left > RESERVE and _is_worth_narrowing(ready[name], now)]
    if under_way := state.check or state.search:
        name = under_way.service
    elif waiting := list(ready) if now >= state.next_probe and left > 0 else waiting:
        name = min(waiting, key=lambda name: ready[name].probed_at)
        state = replace(state, services=state.services | {name: replace(ready[name], probed_at=now)})
    else:
        return state, state.next_probe if ready and now < state.next_probe else math.inf
    service, suspects, resources = ready[name], snapshot.suspects or (), signals.holdable(host.config)
    if state.trial_search:
        free, held = search.arms(state.trial_search, suspects, resources)
    else:
        free, held = (
            Holds(),
            holds.pause_all(host, suspects, resources, signals.shared_resources(host, snapshot)),
        )
    on_links = held.links or Resource.NETWORK in held.levels
    seconds = max(
        service.turn_seconds, _DISK_TURN_SECONDS * bool(held.disk), _LINK_TURN_SECONDS * bool(on_links)
    )
    # A trial itself delays some requests. So one that meets a burst counts as if it were longer, though it leaves a
    # new job its check.
    pair = turns.begin(name, service.source, seconds, free, held, now, _is_fitful(service, now))
    if state.trial_search:
        return _pay_for_trial(replace(state, turns=pair), len(suspects), now), math.inf
    felt = pair.paused_seconds * service.crowding
    return replace(
        state,
        turns=pair,
        credit=(now, max(-RESERVE, min(left - pair.paused_seconds, max(left - felt, RESERVE / 2)))),
        next_probe=now + felt / (_PROBING * (1 + _is_unsure(service))) * (0.5 + turns.chance(-now)),
    ), math.inf


def _pay_for_trial(state: LatencyState, jobs: int, now: float) -> LatencyState:
    """Each pair counts as one of the shortest, or a service with few requests would wait far longer for help."""
    assert state.search
    shares = search.paused_shares(state.search, max(1, jobs))
    cost = sum(share * sum(each) for share, each in zip(shares, turns.LEAST_TIMINGS, strict=True))
    left = (-RESERVE if state.search.owed[1] else credit(state, now)) - cost
    owed = max(0.0, -RESERVE - left)
    return replace(state, credit=(now, left + owed), search=replace(state.search, owed=(now, owed)))


def _next_trial(state: LatencyState, host: HostState) -> float:
    """Beyond the credit, a search costs batch work in proportion to the harm. A sudden rise counts as harm."""
    assert state.search
    service, (then, owed) = state.services[state.search.service], state.search.owed
    rise = service.mean / service.usual - 1 if service.usual else 0.0
    load = max(
        1.0,
        state.search.load,
        state.search.seen,
        rise / budget_of(host.config, state.search.service).slowdown,
    )
    return then + owed / (_SPENDING * load)


def _is_fitful(service: Service, now: float) -> bool:
    return now < service.missed_at + _FITFUL_SECONDS


def _is_unsure(service: Service) -> bool:
    return not service.estimate or service.estimate.mean.margin() > _WIDE * service.estimate.mean.base


def _is_worth_narrowing(service: Service, now: float) -> bool:
    """A slowdown that its operator would notice is worth knowing well."""
    found = service.estimate
    if not found or len(service.pairs) >= MOST_PAIRS or _is_fitful(service, now):
        return False
    return _is_unsure(service) and found.mean.added > _WIDE * found.mean.base


def _choose(state: LatencyState, ready: dict[str, Service], now: float) -> LatencyState:
    """The worst-off service comes first. A mere hint gets only the credit that a change in batch work can spare."""
    for verdict in state.to_recall:
        if verdict.hold.service in ready:
            rest = tuple(each for each in state.to_recall if each is not verdict)
            return replace(state, to_recall=rest, search=search.recall(*verdict))
    left, awaited = credit(state, now), {hold.service for hold in loosening.due(state, now)}
    for name in sorted(ready, key=lambda name: -(found.load if (found := ready[name].estimate) else 1.0)):
        service, found = ready[name], ready[name].estimate
        hinted = service.risen or found is None or (len(service.pairs) >= KNOWN_PAIRS and found.load > 1)
        hinted = hinted or (name in awaited and len(service.pairs) < KNOWN_PAIRS)
        hinted = hinted and now >= max(service.unchecked[0], service.unsearched[0])
        if (name in state.to_check and (left > 0 or service.risen)) or (hinted and left > RESERVE / 2):
            if (
                name in state.to_check
            ):  # a new job may take some seconds to get going, so hints count again soon
                state = state.with_service(name, unchecked=(now, 0.0))
            return replace(state, check=Check(name), to_check=state.to_check - {name})
    return state
