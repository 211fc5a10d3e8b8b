"""The stored format. It is public, and owes nothing to the classes that the daemon works with.

A row is a JSON array: its tag, then the fields in the order given here. Every release must read what any
earlier one wrote, so a field is never moved, removed or given a new meaning. A new one goes last, with a default.

`at` is seconds since the daemon started, by a clock that is never set. Other times are seconds, CPU is cores,
sizes are bytes, shares are 0 to 1, and None is unknown, or for a ceiling, none.
"""

from typing import Any

from msgspec import Struct

FORMAT_VERSION = 1


class Header(Struct):
    """The first line of each block."""

    version: int
    run: float = 0.0  # names one start of the daemon
    origin: float = 0.0  # seconds since the epoch when `at` was 0
    host: str = ""


class Row(Struct, array_like=True, gc=False):
    at: float


# The `figures` stream. Each row covers `seconds` from `at`.


class Figure(Row):
    seconds: float


class Node(Figure, tag="node"):
    cpus: float
    lse: float
    lsr: float
    ls: float
    system: float
    be: float
    cpu_ceiling: float  # the mean, in which no ceiling counts as all CPUs
    cpu_ceiling_low: float | None
    cpu_cuts: int
    memory_total: int
    memory_used: int
    be_memory: int | None
    memory_ceiling_low: int | None
    evictions: int
    observed: tuple[str, ...]  # the features whose decisions were not applied
    others_memory: int | None = None  # what all but BE use


class GroupUse(Figure, tag="group"):
    name: str
    qos: str
    jobs: int
    cpu: float
    runq_p99_us: float | None = None
    runq_mean_us: float | None = None
    runq_target_us: float | None = None
    batch_blame: float | None = None
    cpu_stall: float | None = None
    memory_stall: float | None = None
    io_stall: float | None = None
    cpi: float | None = None
    requests_per_second: float | None = None
    latency_source: str | None = None
    latency_mean_us: float | None = None
    latency_p50_us: float | None = None
    latency_p99_us: float | None = None
    slowdown_percent: float | None = None
    slowdown_margin_percent: float | None = None  # the range reaches so far to either side
    slowdown_us: float | None = None
    slowdown_margin_us: float | None = None
    memory: int | None = None  # a service's, without the cache that it has not used again


class JobHeld(Figure, tag="held"):
    """Its `seconds` are those in which the hold was in force."""

    name: str | None  # None for all of BE
    group: str | None
    service: str
    resource: str
    slowdown_percent: float  # that holding it took away
    cores_withheld: float | None  # of what it used before


class DiskUse(Figure, tag="disk_use"):
    name: str
    be_bps: float  # bytes a second
    others_bps: float
    wait_ms: float
    ceiling_low_percent: float | None


class LinkUse(Figure, tag="link_use"):
    name: str
    direction: str
    rate: float  # bits a second, as are the rest
    be: float
    others: float
    ceiling_low: float | None


# The `events` stream.


class Happening(Row, tag="event"):
    kind: str
    message: str
    data: dict[str, Any]


# The `incidents` stream.


class Suspect(Struct):
    name: str  # a group, or "(system)" for all that no group claims
    qos: str
    share: float  # of the suspicion
    amount: float  # cores, bytes or bytes a second, by the incident's kind
    before: float | None = None
    job: str | None = None  # its busiest or largest job or unit


class Moment(Struct):
    """One tick."""

    offset: float  # from the breach
    service: float
    be: float
    others: float
    cpu_ceiling: float | None = None
    memory_available: int | None = None


class Symptom(Struct):
    """One reading of the service, over the `seconds` that ended at `offset`."""

    offset: float
    seconds: float
    runq_p99_us: float | None = None
    runq_mean_us: float | None = None
    memory_stall: float | None = None
    io_stall: float | None = None


class Action(Struct):
    offset: float
    kind: str
    message: str


class HealthFigure(Struct):
    """The highest reading around the breach: a level, or an amount for each second."""

    figure: str
    group: str | None  # with no device either, it is the host's
    device: str | None
    value: float
    usual: float | None
    unusual: bool


class Incident(Row, tag="incident"):
    id: str
    service: str
    kind: str  # "runq", in microseconds; "memory" or "io", a share of the time
    value: float
    mark: float
    blame: dict[str, float] | None
    suspects: list[Suspect]
    moments: list[Moment]
    symptoms: list[Symptom]
    actions: list[Action]
    health: list[HealthFigure] = []


# The `stacks` stream, which only root can read.


class Stack(Struct):
    thread: str  # its name
    count: int
    frames: tuple[str, ...]  # the kernel's functions, innermost first


class Blocked(Row, tag="blocked"):
    incident: str
    stacks: list[Stack]


# The `inputs` stream: what each controller was given, and what it made of that.


class Setup(Row, tag="setup"):
    groups: dict[str, str]  # the class of each
    observed: tuple[str, ...]


class Tick(Row, tag="tick"):
    seconds: float
    cpus: int
    busy: float
    be: float
    ceiling: float | None
    probed: bool  # whether the probes could raise alarms
    batch: bool  # whether BE had any job
    paused: bool


class CpuCeiling(Row, tag="cpu_ceiling"):
    """A decision between ticks."""

    ceiling: float | None


class Wait(Row, tag="alarm"):
    service: str
    since: float  # on the clock of `at`
    until: float
    waits: int
    waited_us: float
    target_us: int
    attributed: bool
    on_lock: bool
    service_cpu: float


class Held(Struct, array_like=True, gc=False):
    used_kib: int
    cache_kib: int
    refaults: float  # bytes a second
    thrash: float
    stall: float | None


class Memory(Row, tag="memory"):
    usable_kib: int
    available_kib: int
    swap_free_kib: int
    protected_kib: int
    be: dict[str, Held]  # by cgroup
    harmed: str | None  # a service
    harm_stall: float | None
    harm_refaults: float
    v1: bool
    applied: bool
    ceiling_kib: int | None
    services: bool = True  # some were running
    holding: bool = False  # a job was held until there was room


class Demand(Row, tag="demand"):
    cpus: int
    limit: float
    used: float
    wanted: float


class JobSize(Struct, array_like=True, gc=False):
    name: str
    group: str
    frees: float
    cpu_seconds: float
    stalled: bool
    blame: float = 0.0  # above 0 if its growth caused the shortage; the highest grew last


class Jobs(Row, tag="jobs"):
    resource: str  # "memory" or "cpu"
    jobs: list[JobSize]


class Need(Row, tag="need"):
    trigger: str
    job: str | None  # the one that was chosen, once it is


class Evicted(Row, tag="evicted"):
    sufficed: bool


Traffic = tuple[float, float, float, float]  # a second: bytes read, bytes written, reads, writes


class Disk(Row, tag="disk"):
    name: str
    spellings: tuple[str, ...]  # how the config named it
    rotational: bool
    seconds: float
    be: Traffic
    others: Traffic
    done: Traffic
    read_wait: float | None
    write_wait: float | None
    busy: float
    stuck: bool
    # A second, counting one for each request and one for each 64 KiB.
    capacity: float
    peak: float
    ceiling: float | None


class Link(Row, tag="link"):
    name: str
    direction: str
    speed: int | None  # bits a second, as are the rest
    rate: int
    be: float
    others: float
    ceiling: int | None


class Limit(Row, tag="ceiling"):
    """A ceiling on a resource that has no row of its own."""

    resource: str
    name: str | None
    unit: str
    whole: float
    ceiling: float | None


STREAMS: dict[str, Any] = {
    "figures": Node | GroupUse | DiskUse | LinkUse | JobHeld,
    "events": Happening,
    "incidents": Incident,
    "stacks": Blocked,
    "inputs": Setup
    | Tick
    | CpuCeiling
    | Wait
    | Memory
    | Demand
    | Jobs
    | Need
    | Evicted
    | Disk
    | Link
    | Limit,
}
