"""Tells from a job's earlier runs whether it will be late, and how far to promote it."""

import math
from typing import NamedTuple

from colod.config import Config
from colod.core.promotions import FIRST, ORDINARY, Cause, Promotion
from colod.core.readings.jobs import JobUse, Terms
from colod.model.layout import Job

# A run may take this much more CPU time than any before it, and should end this early, as a share of its time.
_MORE_WORK, _MARGIN = 1.1, 0.1
# Its pace is a mean over this share of its time, within these seconds. Each step gets as long to show its effect.
_PACE_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.05, 2.0, 120.0
# Services give way only once the time left is under so many times what the rest would take at its best pace.
_SHARE_FROM, _ORDINARY_FROM = 4.0, 1.5
_SHARE_MARGIN = 1.25
# With nothing to go by: the shares of its time from which a starved job gets the first and the last step.
_BLIND_FIRST, _BLIND_ORDINARY = 0.5, 0.75
_STARVED_CORES = 0.5


class Progress(NamedTuple):
    at: float
    cpu_seconds: float
    since: float  # when it was first measured, or last promoted
    cores: float = 0.0  # since then, or of late
    promotion: Promotion | None = None
    at_risk: bool = False
    late: bool = False


def is_watched(config: Config, job: Job, terms: Terms | None) -> bool:
    """Whether a promotion may depend on how many of its threads want to run."""
    group = config.groups.get(job.group)
    return bool(group and group.guaranteed_cpu) or bool(terms and (terms.deadline or terms.promoted_until))


def step(before: Progress | None, terms: Terms, use: JobUse, now: float) -> Progress:
    assert terms.deadline is not None
    if before is None or now <= before.at:
        return before or Progress(now, use.cpu_seconds, now)
    span, seconds = max(1.0, terms.deadline - terms.started), now - before.at
    window = min(max(span * _PACE_SHARE, _LEAST_SECONDS), _MOST_SECONDS)
    weight = min(1.0, seconds / min(window, now - before.since))
    cores = before.cores + weight * (max(0.0, use.cpu_seconds - before.cpu_seconds) / seconds - before.cores)
    state = before._replace(at=now, cpu_seconds=use.cpu_seconds, cores=cores, late=now >= terms.deadline)
    if now >= terms.deadline + span:  # it may hang, and must not keep its priority for ever
        return state._replace(promotion=None, at_risk=False)
    if now - before.since < window and not state.late:
        return state
    wanted, old = _called_for(state, terms, use, span), before.promotion
    state = state._replace(at_risk=wanted is not None and not state.late)
    if wanted is None or (old and wanted.cores <= old.cores):
        return state
    return state._replace(promotion=wanted, since=now)


def _called_for(state: Progress, terms: Terms, use: JobUse, span: float) -> Promotion | None:
    assert terms.deadline is not None
    left, usual = terms.deadline - state.at, terms.usual
    if state.late:
        return Promotion(Cause.DEADLINE, ORDINARY, "it is past its deadline")
    if not (usual and (work := usual.cpu_seconds * _MORE_WORK - use.cpu_seconds) > 0):
        if not use.runnable or state.cores >= _STARVED_CORES or left > span * (1 - _BLIND_FIRST):
            return None
        reason = (
            f"it gets {state.cores:.2f} cores with {left:.0f} s to go, and no earlier run says what it needs"
        )
        return Promotion(Cause.DEADLINE, FIRST if left > span * (1 - _BLIND_ORDINARY) else ORDINARY, reason)
    time = left - span * _MARGIN
    needed = work / time if time > 0 else math.inf
    if state.cores >= needed:
        return None
    reason = f"it gets {state.cores:.2f} cores, and has about {work:.0f} s of CPU time to go in {left:.0f} s"
    at_best = usual.seconds * work / usual.cpu_seconds
    if time < at_best * _ORDINARY_FROM:
        return Promotion(Cause.DEADLINE, ORDINARY, reason)
    shares = state.promotion is not None and time < at_best * _SHARE_FROM
    return Promotion(Cause.DEADLINE, needed * _SHARE_MARGIN if shares else FIRST, reason)
