"""Figures for each batch job, and how evictions stand."""

import math
from typing import NamedTuple

import msgspec

from colod.model.layout import Cgroup, Job

Signals = frozenset[tuple[int, int]]  # each with the PID that it waits for


class JobAccount(NamedTuple):
    """The memory of one of a job's cgroups, in bytes."""

    cgroup: Cgroup
    fixed: int  # what reclaim cannot take without swap
    cache: int = 0
    swapped: int = 0


class JobUse(NamedTuple):
    """A job with all its parts. Memory is measured only while the memory feature is on."""

    cpu_seconds: float = 0.0
    cores: float | None = None  # since the reading before
    memory: int = 0  # what its end would make available
    stalled: bool | None = False  # it waits for memory; None without PSI
    blame: float = 0.0  # above 0 if it took the last of the host's memory; the highest grew last
    running: bool = True
    accounts: tuple[JobAccount, ...] = ()
    spread: bool = False  # no one process holds most of its memory; measured only while memory is short
    runnable: float | None = None  # threads; counted only for a job that may be promoted

    @property
    def fixed(self) -> int:
        return sum(account.fixed for account in self.accounts)

    @property
    def swapped(self) -> int:
        return sum(account.swapped for account in self.accounts)


class JobFigures(msgspec.Struct, frozen=True):
    time: float
    jobs: dict[Job, JobUse] = {}
    # BE's anonymous memory and the host's headroom, in bytes, if the jobs' memory was measured.
    weighed_at: tuple[int, int] | None = None
    per_cpu_free: int = 0  # pages that were freed, and do not yet count as available
    available: int = 0  # on the host, as the jobs were measured


class Holding(msgspec.Struct, frozen=True):
    """The jobs that are held for lack of memory, or of disk space."""

    held: frozenset[Job] = frozenset()
    signalled: frozenset[Job] = frozenset()  # thawed for a while, so that they can answer a signal
    loose: frozenset[Job] = frozenset()  # held ones that could not be frozen


class Usual(NamedTuple):
    """What a program's last complete runs took."""

    cpu_seconds: float  # at most
    memory: int  # at most
    seconds: float  # at least


class Terms(msgspec.Struct, frozen=True):
    """What is known of one job besides its use. Times are monotonic seconds."""

    started: float = -math.inf
    memory: int | None = None  # what its owner said that it needs
    deadline: float | None = None
    may_promote: bool = True  # False if its owner had no right to ask for that
    promoted_until: float | None = None  # by hand
    usual: Usual | None = None


class HeldLock(NamedTuple):
    """A job that is kept from running has locked a file that a service has open."""

    job: Job
    service: str
    file: str


class JobDemand(NamedTuple):
    wanted: float  # runnable threads
    cpu_seconds: float = 0.0
    can_freeze: bool = True
    signals: Signals = frozenset()  # pending for a frozen container


class Demand(msgspec.Struct, frozen=True):
    """BE's demand for CPU, in cores."""

    time: float
    cpus: int
    limit: float  # the least of BE's quota, its CPU set, and what all other work leaves
    used: float
    wanted: float  # runnable threads
    jobs: dict[Job, JobDemand] = {}


class Frozen(NamedTuple):
    order: tuple[int, int]  # the lowest is evicted first
    wanted: float  # cores
    since: float
    signals: Signals  # those that a container had blocked already


class Evictions(msgspec.Struct, frozen=True):
    begun: int = 0
    finished: int = 0
    current: Job | None = None
    awaited: Job | None = None  # that job, once it has been killed for memory that a service needs
    ended_at: float = -math.inf  # of the last
    sufficed: bool = False  # the last job to go for memory held all that was needed
    dying: frozenset[Job] = frozenset()  # evicted, and perhaps still there
    unkillable: frozenset[Job] = frozenset()  # those of them whose unit forbids SIGKILL
    frozen: dict[Job, Frozen] = {}
    freeze_problem: str | None = None
    go_last: dict[str, frozenset[str]] = {}  # by group: the jobs that its manager wants evicted last
    kept_at: dict[str, float] = {}  # by group: when its manager last kept a job
