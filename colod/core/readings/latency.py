"""How long services take to answer, and which batch jobs could be slowing them. Times are in seconds."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from colod.enums import StrEnum
from colod.model.layout import Cgroup
from colod.model.status import Problem

BUSY_BITS = 1e7  # a second; with less on every link, BE is not tried there


class Bucket(NamedTuple):
    low: float
    high: float
    requests: float
    seconds: float


class Served(NamedTuple):
    """The requests of some stretch of time. For CPI, instructions stand for requests, and cycles for seconds."""

    requests: float = 0.0
    seconds: float = 0.0  # their response times, added up
    buckets: tuple[Bucket, ...] = ()  # those that are not empty, quickest first

    @property
    def mean(self) -> float:
        return self.seconds / self.requests

    def capped_mean(self, cap: float) -> float:
        """The mean, if no request counted for more than about `cap`."""
        above = sum(each.seconds - cap * each.requests for each in self.buckets if each.low >= cap)
        return (
            max(self.seconds - above, self.seconds / 1000) / self.requests
        )  # a page's sum may not fit its buckets

    def share_over(self, limit: float) -> float:
        over = (
            b.requests * min(1.0, (b.high - limit) / (b.high - b.low)) for b in self.buckets if b.high > limit
        )
        return sum(over) / self.requests

    def percentile(self, percent: float) -> float | None:
        rank = sum(each.requests for each in self.buckets) * percent / 100
        for each in self.buckets:
            if rank <= each.requests:
                return each.low + (each.high - each.low) * rank / each.requests
            rank -= each.requests
        return None


def pooled(parts: Iterable[Served]) -> Served:
    requests = seconds = 0.0
    found: dict[tuple[float, float], tuple[float, float]] = {}
    for part in parts:
        requests, seconds = requests + part.requests, seconds + part.seconds
        for low, high, count, total in part.buckets:
            before = found.get((low, high), (0.0, 0.0))
            found[low, high] = before[0] + count, before[1] + total
    return Served(requests, seconds, tuple(Bucket(*span, *found[span]) for span in sorted(found)))


class Totals(Struct, frozen=True):
    """Counters that only grow, as of monotonic time `at`."""

    at: float
    requests: float = 0.0
    seconds: float = 0.0
    bounds: Sequence[float] = (0.0,)  # one more than there are buckets
    counts: Sequence[float] = ()
    sums: Sequence[float] | None = None  # of each bucket, if they are known
    run: float = 0.0  # changes when the counters start again

    def since(self, before: "Totals") -> Served | None:
        """None if the counters have started again in between."""
        if self.run != before.run:
            return None
        buckets = []
        for n, (count, old) in enumerate(zip(self.counts, before.counts, strict=True)):
            if count > old:
                low, high = self.bounds[n : n + 2]
                seconds = self.sums[n] - before.sums[n] if self.sums and before.sums else low * (count - old)
                buckets.append(Bucket(low, high, count - old, seconds))
        return Served(self.requests - before.requests, self.seconds - before.seconds, tuple(buckets))


class LatencySource(StrEnum):
    KERNEL = "kernel"
    HISTOGRAM = "histogram"
    CPI = "cpi"


class Timed(Struct, frozen=True):
    """One service."""

    totals: Totals
    earlier: Totals  # some seconds before
    left_out: dict[str, int] = {}  # exchanges since then that were no request and reply, by kind
    slow: bool = False  # its page takes too long to read for a trial


class Timings(Struct, frozen=True):
    services: dict[str, Timed] = {}
    problems: dict[str, Problem] = {}  # by service; those that concern all have no name
    absent: str | None = None  # why this host cannot time requests


class Suspect(Struct, frozen=True):
    """A batch job that is at work, or several that share a cgroup and so can only be held together."""

    name: str
    group: str
    cgroup: Cgroup  # the job's own; it tells one suspect from another
    cpu: Cgroup | None  # where a quota binds it
    disk: Cgroup | None  # where a limit on its requests does
    cores: float = 0.0  # its recent peak
    iops: dict[str, float] = {}  # the same, on each device that others use too
    program: str = ""  # the same for each run of it, once that is known
    since: float = -math.inf  # when it was first seen at work
    bits: float = (
        0.0  # the most that it can be using of a link; 0 if BE uses none, or it cannot be held there alone
    )
