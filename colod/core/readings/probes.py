"""What the probes are asked to watch, and what they report. None means "cannot be measured"."""

from collections.abc import Sequence

from msgspec import Struct

BUCKETS = 44


class Watch(Struct, frozen=True):
    """One group. Every cgroup below those named counts as well."""

    name: str
    target_us: int | None  # the longest wait for a CPU that does no harm; None for a BE group
    cgroups: tuple[str, ...]  # in the v2 tree, or in the cpu hierarchy of a host that has none
    cpu_cgroups: tuple[str, ...] = ()  # the same under the cpu controller
    perf_cgroups: tuple[str, ...] = ()  # and under perf_event
    runs: tuple[int, ...] = ()  # changes when one of the cgroups is made anew


def bucket_floor_us(bucket: int) -> float:
    """Each doubling has two buckets. The last one, from 1.6 s, has no end."""
    units = bucket if bucket < 2 else (2 + bucket % 2) << (bucket // 2 - 1)
    return units * 0.512


class Histogram(Struct, frozen=True):
    counts: tuple[int, ...]
    seconds: float  # the sum of all that was counted

    def __add__(self, other: "Histogram") -> "Histogram":
        counts = tuple(a + b for a, b in zip(self.counts, other.counts, strict=True))
        return Histogram(counts, self.seconds + other.seconds)

    def percentile_us(self, percent: float) -> float | None:
        rank = sum(self.counts) * percent / 100
        for bucket, count in enumerate(self.counts):
            if count and rank <= count:
                low, high = bucket_floor_us(bucket), bucket_floor_us(bucket + 1)
                return low + (high - low) * rank / count
            rank -= count
        return None


class Waits(Struct, frozen=True):
    """Waits for a CPU, by who caused them."""

    by_batch: Histogram
    by_itself: Histogram  # the group's own threads, or its own quota
    by_other: Histogram  # another service, the system, or an idle CPU waking up

    def total(self) -> Histogram:
        return self.by_batch + self.by_itself + self.by_other

    def all_by_itself(self) -> "Waits":
        nothing = Histogram((0,) * BUCKETS, 0.0)
        return Waits(nothing, self.total(), nothing)


class Stalls(Struct, frozen=True):
    """Time that allocations spent making room."""

    latency: Histogram
    direct_reclaim_seconds: float
    cgroup_reclaim_seconds: float
    compaction_seconds: float


class Pressure(Struct, frozen=True):
    """The part of the time, 0 to 1, in which some task of the group stalled."""

    cpu: float | None = None
    memory: float | None = None
    io: float | None = None


class Counters(Struct, frozen=True):
    """Perf counts over one window, scaled for multiplexing."""

    seconds: float
    cycles: float
    instructions: float
    cache_misses: float | None = None
    llc_misses: float | None = None

    @property
    def cpi(self) -> float | None:
        return self.cycles / self.instructions if self.instructions else None


class GroupReading(Struct, frozen=True):
    """One group, over the `seconds` that ended at monotonic time `at`."""

    at: float
    seconds: float
    waits: Waits | None = None
    mean_wait_us: float | None = None
    stalls: Stalls | None = None
    pressure: Pressure = Pressure()
    throttled: float | None = None  # the part of its quota periods in which the group ran out
    counters: Counters | None = None

    @property
    def memory_stall(self) -> float | None:
        """The share of the time, by PSI or by the probes, whichever saw more."""
        probed = min(1.0, self.stalls.latency.seconds / self.seconds) if self.stalls else None
        return max((share for share in (self.pressure.memory, probed) if share is not None), default=None)


class Alarm(Struct, frozen=True):
    """Between two monotonic times, a service waited for a CPU longer than its target allows."""

    group: str
    since: float
    until: float
    waits: int
    waited_us: float
    target_us: int
    attributed: bool = True  # False: BE is only suspected, because the back end sees no culprits
    on_lock: bool = False  # it was one long wait for a kernel lock instead, whose holder is unknown


class Probed(Struct, frozen=True):
    """What the probes know. The last three hold only what is new in this reading."""

    blind: str | None  # why no alarm can be expected
    running: bool = True  # False while there is no service to watch
    loading: bool = False
    backend: str | None = None
    failures: dict[str, str] = {}  # why each back end that was tried does not work
    counters_absent: str | None = None  # why there is no CPI
    recent: dict[str, tuple[GroupReading, ...]] = {}  # by group, newest last
    readings: Sequence[tuple[str, GroupReading]] = ()
    counted: dict[str, Counters] = {}
    alarms: Sequence[Alarm] = ()
