"""What status and `groups` show of the slowdown budget."""

from typing import Any

from colod.control.latency import marks, notes, signals
from colod.control.latency.estimate import Estimate, budget_of
from colod.control.latency.holds import Hold
from colod.control.latency.services import QUIET_SECONDS
from colod.control.latency.state import LatencyState
from colod.core.laws import remembered
from colod.core.readings.latency import LatencySource
from colod.core.snapshot import Snapshot, Source
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.text import printable

_STALE_SECONDS = 900.0
_BY = {
    LatencySource.KERNEL: "timed by the kernel",
    LatencySource.HISTOGRAM: "timed by its own histogram",
    LatencySource.CPI: "judged by CPI",
    None: "judged by its waits alone",
}
_MOST_NAMED = 3


@remembered
def readings(host: HostState) -> set[Source]:
    urls = (host.config.groups[group.name].latency_from.url for group in host.layout.service_groups())
    return {Source.PAGES if url else Source.RESPONSES for url in urls}


def current(state: LatencyState, snapshot: Snapshot, name: str) -> Estimate | None:
    """Nothing is known of a service that is quiet, or while there is no batch work to slow it."""
    service, now = state.services.get(name), snapshot.time
    if (
        state.sees_all
        and service
        and service.estimate
        and snapshot.suspects
        and now < service.active_at + QUIET_SECONDS
    ):
        return service.estimate if now < service.estimate.at + _STALE_SECONDS else None
    return None


def _source(state: LatencyState, snapshot: Snapshot, name: str) -> LatencySource | None:
    if name in state.services and state.services[name].source is LatencySource.CPI:
        return LatencySource.CPI
    for source in (LatencySource.KERNEL, LatencySource.HISTOGRAM):
        timed = signals.timings(snapshot, source).services.get(name)
        if timed and (timed.totals.requests > timed.earlier.requests or source is LatencySource.HISTOGRAM):
            return source
    return state.services[name].source if name in state.services else None


def micros(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1e6, 1)


def of_hold(hold: Hold, now: float) -> dict[str, Any]:
    facts = notes.facts(hold)
    return facts | {
        "job": printable(facts["job"]) if hold.suspect else None,
        "cgroup": printable(hold.suspect.cgroup.path) if hold.suspect else None,
        "cores_withheld": round(hold.withheld, 3) if hold.cores else None,
        "seconds": round(now - hold.since, 1),
    }


def of_group(state: LatencyState, host: HostState, snapshot: Snapshot, name: str) -> dict[str, Any]:
    group = host.config.groups.get(name)
    if group is None or not group.qos.is_service:
        return {}
    source, budget, found = (
        _source(state, snapshot, name),
        budget_of(host.config, name),
        current(state, snapshot, name),
    )
    timed = signals.timings(snapshot, source or LatencySource.KERNEL).services.get(name)
    timed = None if source is LatencySource.CPI else timed
    served = timed.totals.since(timed.earlier) if timed and source else None
    seconds = timed.totals.at - timed.earlier.at if timed else 0.0
    shown: dict[str, Any] = {
        "requests_per_second": round(served.requests / seconds, 1) if served and seconds else None,
        "latency_mean_us": micros(served.mean) if served and served.requests else None,
        "latency_p50_us": micros(served.percentile(50)) if served else None,
        "latency_p99_us": micros(served.percentile(99)) if served else None,
        "latency_source": source,
        "latency_left_out": timed.left_out if timed else {},
        "max_slowdown_percent": None if budget.target else round(budget.slowdown * 100, 1),
        "latency_target_us": micros(budget.target),
        **dict.fromkeys(
            ("slowdown_percent", "slowdown_range", "slowdown_us", "slowdown_us_range", "over_budget")
        ),
    }
    if found:
        mean, margin = found.mean, found.mean.margin()
        values = mean.added, mean.added - margin, mean.added + margin
        percent, *percents = (round(100 * value / mean.base, 1) for value in values)
        shown |= {"slowdown_percent": percent, "slowdown_range": percents, "over_budget": bool(found.worst)}
        if source is not LatencySource.CPI:
            shown |= {"slowdown_us": micros(mean.added), "slowdown_us_range": list(map(micros, values[1:]))}
    return shown


def status(state: LatencyState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
    now, names = snapshot.time, [group.name for group in host.layout.service_groups() if group.jobs]
    sources, held = {name: _source(state, snapshot, name) for name in names}, state.in_force(now)
    absent = snapshot.responses.absent if snapshot.responses else None
    shown = {
        "signals": {name: source or "waits" for name, source in sources.items()},
        "holds": [of_hold(hold, now) for hold in held],
        "runq_marks_us": {name: micros(mark) for name, mark in marks.for_cpus(state, host.config).items()},
        "trial_pairs": state.pairs,
        "searching_for": state.search.service if state.search else None,
        "timing_absent": absent,
    }
    named = {
        name: Problem(f"{name}: its page takes too long to read for trials", "name a quicker one")
        for name, timed in signals.timings(snapshot, LatencySource.HISTOGRAM).services.items()
        if timed.slow
    }
    for name, timed in signals.timings(snapshot, LatencySource.HISTOGRAM).services.items():
        target = host.config.groups[name].latency_target if name in host.config.groups else None
        if target and not timed.totals.bounds[1] <= target <= timed.totals.bounds[-2]:
            named[name] = Problem(
                f"{name}: its latency_target lies outside its histogram's buckets", "add a bucket there"
            )
    for source in LatencySource:
        named |= signals.timings(snapshot, source).problems
    shown["problems"] = {name: printable(problem.cause) for name, problem in named.items() if name}
    problems = list(named.values())
    if now < state.stopped[0]:
        cause = "there are no trials for now, because a service stalls whenever batch work is paused"
        problems.append(Problem(cause, "take the work that it waits for out of BE; see `colodctl events`"))
    if problems:
        return degraded(problems, shown)
    parts = [f"{notes.subject(hold)} is held for {hold.service}" for hold in held[:_MOST_NAMED]]
    parts += [f"there are {len(held)} holds in all"] * (len(held) > _MOST_NAMED)
    if len(names) <= _MOST_NAMED:
        parts += [_words(state, snapshot, name, source) for name, source in sources.items()]
    else:
        parts += [
            f"services {words.replace('its', 'their')}: {count}"
            for source, words in _BY.items()
            if (count := list(sources.values()).count(source))
        ]
    reason = "; ".join([*parts, *filter(None, [absent])]) if names else "there is no service to measure"
    if host.config.latency.acts and not signals.holdable(host.config):
        return FeatureStatus(
            State.OBSERVING, f"{reason}; no trials run until [cpu] or [io] acts", None, shown
        )
    return FeatureStatus(State.ACTIVE, reason, figures=shown)


def _words(state: LatencyState, snapshot: Snapshot, name: str, source: LatencySource | None) -> str:
    words = f"{name} is {_BY[source]}"
    if source and not state.sees_all:
        return f"{words}, and its slowdown cannot be known while [cpu] does not act"
    if (found := current(state, snapshot, name)) is None:
        return f"{words}, and its slowdown is not known yet" if source else words
    if found.slow_alone:
        return f"{words}, and misses its target even without batch work"
    verdict = "over" if found.worst else "within"
    return f"{words}, and slowed by {max(0.0, found.mean.added / found.mean.base):.0%}, {verdict} its budget"
