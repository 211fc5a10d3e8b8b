"""Decides which pair of turns comes next, and spends little on them while nothing is wrong."""

import math

from msgspec.structs import replace

from colod.config import Config
from colod.config.cpu import Cpu
from colod.control.latency import holds, loosening, search, signals, turns
from colod.control.latency.estimate import KNOWN_PAIRS
from colod.control.latency.services import Service
from colod.control.latency.state import Check, LatencyState
from colod.core.holds import Holds
from colod.core.readings.jobs import Evictions
from colod.core.readings.latency import LatencySource
from colod.core.snapshot import Snapshot
from colod.model.layout import HostState

# The shares of the time for which batch work is paused: by single pairs, and by those and checks together.
_PROBING, _SPENDING = 0.01, 0.025
MOST_CREDIT = 4.0
_HIGHEST_MARK = 0.02
_FITFUL_SECONDS = 120.0  # for so long after a pair without requests, each waits for some before it begins
# A lower limit on a disk can take a tenth of a second to be written, and its queue as long to drain.
_DISK_TURN_SECONDS = 0.5
_WIDE = 0.1  # while a slowdown is less sure than this, pairs come twice as often


def credit(state: LatencyState, now: float) -> float:
    then, seconds = state.credit or (now, MOST_CREDIT)
    return min(MOST_CREDIT, seconds + (now - then) * _SPENDING)


def marks(state: LatencyState, config: Config) -> dict[str, float]:
    """A service that is well within its budget need not cut BE for waits that its clients could not notice."""
    usual = Cpu().runq_target
    return {
        name: min(_HIGHEST_MARK, round(found.room / 2, 3))  # a request may wait more than once
        for name, each in state.services.items()
        if (found := each.estimate) and each.triable and each.source is not LatencySource.CPI
        if found.room / 2 > usual and found.load < 0.5 and not found.slow_alone
        if config.groups[name].runq_target is None and config.cpu.runq_target == usual
    }


def standing(state: LatencyState, config: Config, snapshot: Snapshot) -> Holds:
    """The holds in force, but for those on trial, and those of jobs that need the CPU to end in their grace."""
    now, evictions = snapshot.time, snapshot.evictions or Evictions()
    ending = {job.cgroup for job in (evictions.current, *evictions.dying) if job}
    by_cpi = [name for name, each in state.services.items() if each.source is LatencySource.CPI]
    tried = {hold.key for trial in state.search.queue[:1] for hold in trial.holds} if state.search else set()
    limits = holds.limits(
        (hold for hold in state.in_force(now) if hold.key not in tried and hold.key[0] not in ending), by_cpi
    )
    return replace(limits, marks=marks(state, config))


def next_pair(state: LatencyState, host: HostState, snapshot: Snapshot) -> tuple[LatencyState, float]:
    """Also returns when to ask again, if none begins now."""
    now, ready = snapshot.time, {name: each for name, each in state.services.items() if each.triable}
    if (under_way := state.search or state.check) and under_way.service not in ready:
        state = replace(state, search=None, check=None)
    if not (state.search or state.check):
        state = _choose(state, ready, now)
    if under_way := state.search or state.check:
        name = under_way.service
    elif ready and now >= state.next_probe and credit(state, now) > 0:
        name = min(ready, key=lambda name: ready[name].probed_at)
        state = replace(state, services=state.services | {name: replace(ready[name], probed_at=now)})
    else:
        return state, state.next_probe if ready and now < state.next_probe else math.inf
    service, suspects, resources = ready[name], snapshot.suspects or (), signals.holdable(host.config)
    if state.search:
        free, held = search.arms(state.search, suspects, resources)
    else:
        free, held = (
            Holds(),
            holds.pause_all(host, suspects, resources, signals.shared_resources(host, snapshot)),
        )
    seconds = max(service.turn_seconds, _DISK_TURN_SECONDS * bool(held.disk))
    unsure = not service.estimate or service.estimate.mean.margin() > _WIDE * service.estimate.mean.base
    listens = now < service.missed_at + _FITFUL_SECONDS
    return replace(
        state,
        turns=turns.begin(name, service.source, seconds, free, held, now, listens),
        credit=(now, max(-MOST_CREDIT, credit(state, now) - seconds)),
        next_probe=now + seconds / (_PROBING * (1 + unsure)) * (0.5 + turns.chance(-now)),
    ), math.inf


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
        if (name in state.to_check and left > 0) or (hinted and left > MOST_CREDIT / 2):
            return replace(state, check=Check(name), to_check=state.to_check - {name})
    return state
