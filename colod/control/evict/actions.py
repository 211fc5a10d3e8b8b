"""What the eviction controller asks of its backend."""

from typing import NamedTuple

from colod.control.evict.choice import Candidate
from colod.control.evict.needs import Need
from colod.model.layout import Job


class Evicting(NamedTuple):
    """While this is not desired, no job stays frozen, and an eviction under way is called off."""

    memory_short: bool
    held: frozenset[Job] = frozenset()  # the managed jobs that the slowdown budget holds


class End(NamedTuple):
    victim: Candidate
    need: Need
    measured_at: float  # it is void if another eviction has ended since
    suffices: bool = False  # the job holds all the memory that is needed
    advisory: bool = False  # memory only observes, so nothing may end for its sake


class Freeze(NamedTuple):
    victim: Candidate
    need: Need


class Thaw(NamedTuple):
    job: Job
    why: str
