"""Which cgroups belong to which group, and what the host offers."""

import re
import zlib

import msgspec

from colod.config import Config, Priority, Qos
from colod.enums import StrEnum
from colod.model.containers import Container
from colod.model.status import Problem
from colod.model.timers import Timer
from colod.model.topology import CoreReservation, Topology

SYSTEM = "(system)"  # stands for all that no group claims; no group can have this name
_COPY = re.compile(r"[/-]from_\w*_[0-9a-f]{8}(\.slice)?$")


class Cgroup(msgspec.Struct, frozen=True):
    path: str
    unit: str | None = None
    owned: bool = False  # colod made it
    be: bool = False
    inode: int = 0  # tells a restarted unit from its last run; 0 while the cgroup does not exist


class JobKind(StrEnum):
    RUN = "run"
    MATCH = "match"
    UNIT = "unit"
    CONTAINER = "container"
    CGROUP = "cgroup"  # a child of another scheduler's cgroup


class Job(msgspec.Struct, frozen=True):
    """One `colodctl run`, matched process tree, unit, container, or cgroup of another scheduler's."""

    name: str
    group: str
    kind: JobKind
    cgroup: Cgroup
    container: Container | None = None
    label: str = ""  # what its owner calls it
    part_of: str = ""  # the cgroup of the job whose work it is, which went through a login session


class GroupLayout(msgspec.Struct, frozen=True):
    name: str
    qos: Qos
    priority: Priority | None
    own: Cgroup | None = None  # made by colod; a SYSTEM group has none
    in_place: tuple[Cgroup, ...] = ()  # what is outside `own`, and managed where it is
    jobs: tuple[Job, ...] = ()  # those under `own`, and those in place
    notes: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()  # units that are not running, and are named without a glob or `dormant`
    dormant: tuple[Cgroup, ...] = ()  # units that will be in place once their timer fires
    timers: tuple[Timer, ...] = ()  # those that start its units
    misplaced: tuple[Cgroup, ...] = ()  # units that it names, whose `Slice=` is another group's
    parents: tuple[Cgroup, ...] = ()  # those in place that are no job themselves, but whose children are
    manager: tuple[Cgroup, ...] = ()  # its manager's units, whose disk and network use counts as its own

    @property
    def cgroups(self) -> tuple[Cgroup, ...]:
        """Cgroups that do not overlap, and together hold the whole group."""
        return (self.own, *self.in_place) if self.own else self.in_place

    @property
    def has_jobs_inside(self) -> bool:
        """Whether any job is under `own`."""
        if self.parents:
            return not all(map(self.is_in_place, self.jobs))
        return len(self.jobs) > len(self.in_place)

    @property
    def with_children(self) -> tuple[Cgroup, ...]:
        """`cgroups`, with each of the `parents` replaced by its jobs."""
        children = (job.cgroup for job in self.jobs if job.kind is JobKind.CGROUP)
        return (*(cgroup for cgroup in self.cgroups if cgroup not in self.parents), *children)

    def is_in_place(self, job: Job) -> bool:
        return job.kind is JobKind.CGROUP or job.cgroup in self.in_place

    @property
    def occupied(self) -> tuple[Cgroup, ...]:
        """Those of `cgroups` that hold a job."""
        return self.cgroups if self.has_jobs_inside else self.in_place


class Layout(msgspec.Struct, frozen=True):
    be: Cgroup | None = None  # the parent of every BE group's own cgroup
    ls: Cgroup | None = None  # the same for services
    groups: dict[str, GroupLayout] = {}

    def be_groups(self) -> list[GroupLayout]:
        return [group for group in self.groups.values() if group.qos is Qos.BE]

    def service_groups(self) -> list[GroupLayout]:
        return [group for group in self.groups.values() if group.qos.is_service]

    @property
    def has_be_jobs(self) -> bool:
        return any(group.jobs and group.qos is Qos.BE for group in self.groups.values())

    @property
    def has_services(self) -> bool:
        """Whether any is running."""
        return any(group.jobs and group.qos.is_service for group in self.groups.values())

    def be_tops(self) -> list[Cgroup]:
        """Cgroups that do not overlap, and together hold all of BE."""
        return _tops(self.be, self.be_groups())

    def service_tops(self) -> list[Cgroup]:
        """Cgroups that do not overlap, and together hold all services."""
        return _tops(self.ls, self.service_groups())


def _tops(parent: Cgroup | None, groups: list[GroupLayout]) -> list[Cgroup]:
    return ([parent] if parent else []) + [cgroup for group in groups for cgroup in group.in_place]


class Machine(msgspec.Struct, frozen=True):
    cpus: tuple[int, ...] = ()  # online and managed
    cores: tuple[tuple[int, ...], ...] = ()  # the same CPUs, by physical core
    memory: int = 0
    cgroups: str = "v2"  # or "v1", or "hybrid"
    controllers: dict[str, int] = {}  # the cgroup version that serves each
    lacks: frozenset[str] = frozenset()  # settings that this kernel is known not to have
    usable_memory: int = 0  # `memory` without huge pages
    release: str = ""  # the kernel's
    switched_off: frozenset[str] = frozenset()  # the sysctls that read 0, of those that vendors' files need


class Reservations(msgspec.Struct, frozen=True):
    """Who holds which cores."""

    topology: Topology = Topology()
    reserved: dict[str, CoreReservation] = {}  # by group
    bound: frozenset[str] = frozenset()  # the groups whose memory is held to their reservation's nodes
    neighbours: tuple[Cgroup, ...] = ()  # the other cgroups that have to be kept off the reserved CPUs
    problems: tuple[Problem, ...] = ()  # as of the pass before


class HostState(msgspec.Struct, frozen=True):
    """Everything that changes slowly. It is replaced whole, so a reader never sees half a reload."""

    config: Config
    layout: Layout = Layout()
    machine: Machine = Machine()
    cores: Reservations = Reservations()


def is_within(path: str, ancestor: str) -> bool:
    """Whether a cgroup path is `ancestor` or lies below it."""
    return path == ancestor or path.startswith(ancestor.rstrip("/") + "/")


def lineage(path: str) -> list[str]:
    """The path and its ancestors, outermost first, without the root."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts) + 1) if parts[end - 1]]


def unit_path(path: str) -> str | None:
    """The cgroup of the system's service or scope that holds this one."""
    below_slices = next((level for level in lineage(path) if not level.endswith(".slice")), "")
    return below_slices if below_slices.endswith((".service", ".scope")) else None


def copy_name(source: str) -> str:
    """Names the cgroup that stands between a group and its jobs, with the limits of the one at `source`."""
    stem = re.sub(r"[^A-Za-z0-9]", "_", source.rpartition("/")[2].rsplit(".", 1)[0])[:24]
    return f"from_{stem}_{zlib.crc32(source.encode(errors='replace')):08x}"


def is_copy(path: str) -> bool:
    return path.count("/") > 2 and bool(_COPY.search(path))


def job_path(path: str) -> str | None:
    """For a cgroup in colod's own tree, that of the job which holds it."""
    return next((level for level in lineage(path)[2:] if not is_copy(level)), None)


def wholes(host: HostState) -> dict[Job, tuple[Job, ...]]:
    """Each BE job with its parts. A part whose job has ended is a job of its own."""
    by_path = {job.cgroup.path: job for group in host.layout.be_groups() for job in group.jobs}
    found: dict[Job, tuple[Job, ...]] = {job: () for job in by_path.values() if job.part_of not in by_path}
    for part in (job for job in by_path.values() if job.part_of in by_path):
        found[by_path[part.part_of]] = (*found.get(by_path[part.part_of], ()), part)
    return found
