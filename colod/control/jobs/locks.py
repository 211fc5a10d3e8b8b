"""Promotes a job that keeps a service from a file, for a bounded share of the time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from colod.core.promotions import ORDINARY, Cause, Promotion
from colod.core.readings.jobs import HeldLock
from colod.model.layout import Job

# A group has this many seconds of promotion, and earns them back at this rate. With less than the last, none begins.
MOST_SECONDS, _EARNED, _LEAST_SECONDS = 30.0, 0.1, 5.0


class Credit(NamedTuple):
    at: float
    seconds: float = MOST_SECONDS
    promotions: dict[Job, Promotion] = {}


def step(before: Mapping[str, Credit], locks: Sequence[HeldLock], now: float) -> dict[str, Credit]:
    """By group, or each new job would bring new credit."""
    held: dict[str, dict[Job, Promotion]] = {}
    for job, service, file in locks:
        reason = f"it has locked {file}, which service {service} has open"
        held.setdefault(job.group, {})[job] = Promotion(Cause.LOCK, ORDINARY, reason)
    found = {}
    for group in before.keys() | held.keys():
        old = before.get(group) or Credit(now)
        seconds = min(MOST_SECONDS, old.seconds + (now - old.at) * (-1 if old.promotions else _EARNED))
        if group in held and seconds > (0 if old.promotions else _LEAST_SECONDS):
            found[group] = Credit(now, seconds, held[group])
        elif seconds < MOST_SECONDS:
            found[group] = Credit(now, seconds)
    return found
