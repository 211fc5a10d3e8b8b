"""What the network controller asks of its backend."""

from collections.abc import Sequence
from typing import NamedTuple

from colod.control.net.kinds import Kind
from colod.control.net.plan import LinkPlan
from colod.core.readings.links import Side


class Counting(NamedTuple):
    """Filters that count the traffic on these links."""

    plans: Sequence[LinkPlan]


class Queueing(NamedTuple):
    """A queue for BE on each of them, and the DSCP marks."""

    marks: dict[Kind, int]


class Yielding(NamedTuple):
    """BE's packets wait while the link is behind, and then catch up on their ceiling."""

    delay: float  # how far behind it may be
    peak: int  # the bits a second at which they catch up
    floor: int  # and those that they get however far behind it is


class LinkLimits(NamedTuple):
    """Without this, BE's packets pass the queues by, and no link gets a clsact qdisc."""

    rates: dict[Side, int]  # bits a second
    yielding: dict[Side, Yielding]
    held: frozenset[int] = frozenset()  # the inodes of the cgroups whose packets take the lane for held jobs
    held_rate: int | None = None  # which they share
