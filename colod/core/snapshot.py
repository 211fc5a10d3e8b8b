"""All that is known of the host at one moment. Only the sampler makes one."""

from collections.abc import Mapping
from enum import auto

import msgspec

from colod.core.readings.cores import CoreUse, Locality, NodeMemory, Pages
from colod.core.readings.cpu import CpuUse, Quotas
from colod.core.readings.disks import DiskSample, DiskSurvey
from colod.core.readings.health import Health
from colod.core.readings.jobs import Demand, Evictions, HeldLock, Holding, JobFigures, Terms
from colod.core.readings.latency import Suspect, Timings
from colod.core.readings.links import Hooked, Link, Side, Traffic
from colod.core.readings.memory import MemoryUse
from colod.core.readings.probes import Probed
from colod.core.readings.programs import Programs
from colod.core.readings.resctrl import Hardware, ResctrlGroups
from colod.core.readings.space import Space
from colod.enums import StrEnum
from colod.model.layout import Job
from colod.model.standing import Deferred
from colod.model.status import Problem


class Source(StrEnum):
    """Names a reading: each is a field of the snapshot."""

    CPU = auto()
    PROBES = auto()
    RESPONSES = auto()
    PAGES = auto()
    CYCLES = auto()
    SUSPECTS = auto()
    MEMORY = auto()
    JOBS = auto()
    DEMAND = auto()
    LOCKS = auto()
    DISK_SURVEY = auto()
    DISKS = auto()
    SLEEPS = auto()
    LINKS = auto()
    TRAFFIC = auto()
    QUOTAS = auto()
    CORES = auto()
    LENDERS = auto()
    NODES = auto()
    BE_PAGES = auto()
    LOCALITY = auto()
    RESCTRL = auto()
    HEALTH = auto()
    PROGRAMS = auto()
    SPACE = auto()
    LXCFS = auto()
    EVICTIONS = auto()
    HOLDING = auto()
    SPACE_HOLDING = auto()
    TERMS = auto()
    HOOKED = auto()
    RESCTRL_GROUPS = auto()
    VENDOR_FILES = auto()
    DEFERRED = auto()


# How often each reading is needed: seconds, or one of the paces below. The shortest that anyone asks for stands.
Needs = Mapping[Source, float]
AT_ONCE = 0.0
URGENT = 0.001  # at each tick, and the reader may skip nothing
EACH_TICK = 0.002
AT_REST = 1.0


class Snapshot(msgspec.Struct, frozen=True):
    """A reading is None while nobody needs it, before its first, and while it cannot be taken."""

    time: float = 0.0  # monotonic seconds
    fresh: frozenset[Source] = frozenset()  # the readings that have changed since the snapshot before
    failed: dict[Source, Problem] = {}

    cpu: CpuUse | None = None
    probes: Probed | None = None
    responses: Timings | None = None  # from the kernel
    pages: Timings | None = None  # from services' own histograms
    cycles: Timings | None = None  # from the CPUs' counters
    suspects: tuple[Suspect, ...] | None = None
    memory: MemoryUse | None = None
    jobs: JobFigures | None = None
    demand: Demand | None = None
    locks: tuple[HeldLock, ...] | None = None
    disk_survey: DiskSurvey | None = None
    disks: dict[str, DiskSample] | None = None  # those that BE uses, by name
    sleeps: tuple[float, ...] | None = None  # seconds, of each service thread that is in state D
    links: dict[str, Link | None] | None = None  # those to manage, by name; None if there is no such link
    traffic: dict[Side, Traffic] | None = None
    quotas: Quotas | None = None
    cores: CoreUse | None = None
    lenders: dict[str, float] | None = None  # the cores in use by each LSR group
    nodes: dict[int, NodeMemory] | None = None
    be_pages: Pages | None = None
    locality: dict[str, Locality] | None = None  # by group
    resctrl: Hardware | Problem | None = None
    health: Health | None = None
    programs: Programs | None = None
    space: Space | None = None
    lxcfs: str | None = None  # where it is mounted; empty if nowhere

    # What the backends and the reconciler report.
    evictions: Evictions | None = None
    holding: Holding | None = None
    space_holding: Holding | None = None
    terms: dict[Job, Terms] | None = None
    hooked: Hooked | None = None
    resctrl_groups: ResctrlGroups | None = None
    # On how many cgroups each is set, and the refusals.
    vendor_files: dict[str, tuple[int, list[str]]] | None = None
    deferred: tuple[Deferred, ...] | None = None

    @property
    def stopped_jobs(self) -> set[Job]:
        """Those that colod keeps from running, for lack of memory, disk space or CPU."""
        return {
            *(self.holding.held if self.holding else ()),
            *(self.space_holding.held if self.space_holding else ()),
            *(self.evictions.frozen if self.evictions else ()),
        }
