"""Lifts the ceiling for a moment when a service may be waiting for a request that it holds back.

A service that needs a page which BE is already reading, or a lock that BE holds across a request, waits until that
request is through. Under a low ceiling and behind BE's other requests, that takes many seconds.
"""

import math

import msgspec

from colod.core.readings.disks import DiskSample

# A sleep of this many of the disk's mean waits is not for the disk itself.
_WAITS = 3.0
_SHORTEST_SECONDS = 0.15
# A thread that is still asleep after this much longer waits for something else, such as a dead mount.
_PATIENCE_SECONDS = 3.0
_FORGET_SECONDS = 1.0


class Bypass(msgspec.Struct, frozen=True):
    wait: float = 0.0  # the disk's mean, which falls slowly
    since: float | None = None  # when the sleep began that the ceiling is lifted for
    until: float = -math.inf  # the latest end of that


def step(old: Bypass, sample: DiskSample, binding: bool) -> Bypass:
    """`binding` tells whether the ceiling is holding requests back."""
    now = sample.time
    wait = max(sample.queue.wait, old.wait * math.exp(-sample.interval / _FORGET_SECONDS))
    if old.since is not None and now < old.until:
        if any(now - slept <= old.since + sample.interval / 2 for slept in sample.sleeps):
            return Bypass(wait, old.since, old.until)
    elif binding:
        shortest = max(_SHORTEST_SECONDS, _WAITS * wait)
        if suspects := [slept for slept in sample.sleeps if shortest <= slept < shortest + _PATIENCE_SECONDS]:
            return Bypass(wait, now - min(suspects), now + shortest + _PATIENCE_SECONDS - min(suspects))
    return Bypass(wait)
