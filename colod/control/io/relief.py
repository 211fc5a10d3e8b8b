"""Decides when BE's limits on a disk must go, because services wait on what the limits hold back.

A commit of an ext4 journal can depend on BE's requests, and every fsync on that filesystem depends on the commit.
"""

import math

import msgspec
from msgspec.structs import replace

from colod.core.laws import hold_off
from colod.core.readings.disks import DiskSample

# A commit is a few requests in a row. One that takes far longer than that is not waiting for the disk.
_REQUESTS_IN_A_COMMIT = 8
# A service that is stuck in fsync sends nothing, so it counts as a writer for this long.
_WRITER_SECONDS = 15.0
_FIRST_SECONDS, _LONGEST_SECONDS = 10.0, 600.0


class Relief(msgspec.Struct, frozen=True):
    until: float = -math.inf
    seconds: float = 0.0  # the length of the last one
    stuck_for: float = 0.0
    slowest: float = 0.0  # the longest mean wait while the commit was stuck
    wrote_at: float = -math.inf  # when others last wrote


def step(old: Relief, sample: DiskSample) -> Relief:
    now = sample.time
    new = replace(
        old,
        stuck_for=old.stuck_for + sample.interval if sample.stuck else 0.0,
        slowest=max(old.slowest if sample.stuck else 0.0, sample.queue.wait * sample.queue.busy),
        wrote_at=now if sample.others.writes else old.wrote_at,
    )
    held_back = new.stuck_for > _REQUESTS_IN_A_COMMIT * new.slowest and bool(sample.stuck)
    if not held_back or now < old.until or now - new.stuck_for - new.wrote_at > _WRITER_SECONDS:
        return new
    # Each return of the limits risks one more stall, so they stay away longer if it comes soon.
    soon = now - old.until < _LONGEST_SECONDS / 10
    seconds = hold_off(old.seconds if soon else 0, _FIRST_SECONDS, _LONGEST_SECONDS)
    return replace(new, until=now + seconds, seconds=seconds)
