"""The `[groups.NAME]` tables: classes, priorities and selectors."""

from typing import Annotated

from colod.config import keys, quantities
from colod.config.burst import FACTOR
from colod.config.cores import Placement
from colod.config.cpu import RUNQ_TARGET
from colod.config.deadline import DEADLINE, Deadline
from colod.config.evict import COMMAND, GRACE, OnStarvation
from colod.config.io import IoLimit
from colod.config.keys import InvalidError, Key, Kind, Table, choice, words
from colod.config.latency import LATENCY_TARGET, MAX_SLOWDOWN, LatencyFrom
from colod.config.manager import Manager
from colod.config.quantities import Amount
from colod.config.space import DiskQuota
from colod.enums import StrEnum


class Qos(StrEnum):
    """The classes, most protected first. SYSTEM work is left alone, which outranks any management."""

    SYSTEM = "SYSTEM"
    LSE = "LSE"
    LSR = "LSR"
    LS = "LS"
    BE = "BE"

    @property
    def is_service(self) -> bool:
        return self not in (Qos.SYSTEM, Qos.BE)


class Priority(StrEnum):
    """The priorities, highest first."""

    PROD = "prod"
    MID = "mid"
    BATCH = "batch"
    FREE = "free"

    @property
    def rank(self) -> int:
        """0 for the highest."""
        return list(Priority).index(self)


# The first of each is the class's default.
_PRIORITIES = {
    Qos.SYSTEM: (),
    Qos.LSE: (Priority.PROD,),
    Qos.LSR: (Priority.PROD,),
    Qos.LS: (Priority.PROD, Priority.MID),
    Qos.BE: (Priority.BATCH, Priority.MID, Priority.FREE),
}
MAX_RETRIES = 100
_FOR_JOBS = ("cgroups", "max_jobs", "retry", "deadline", "guaranteed_cpu")
_BE_ONLY = ("cpu_limit", "memory_limit", "tasks_limit", "io_limits", "disk_quotas")
_SERVICE_KEYS = ("runq_target", "cpu_burst", "max_slowdown", "latency_target", "latency_from")
_EVICTION_KEYS = ("evict_order", "evict_exempt", "evict_grace", "evict_hook", "on_starvation")


def _pattern(raw: object) -> str:
    import regex  # Only configs with a cmdline rule pay for this import.

    keys.text(raw)
    try:
        regex.compile(str(raw))
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return str(raw)


def _reservation(raw: object) -> int | frozenset[int]:
    if isinstance(raw, list) or (isinstance(raw, str) and not raw.strip().isdigit()):
        return frozenset(keys.CPUS.parse(raw))
    if (count := quantities.count(raw)) < 1:
        raise ValueError("it reserves nothing")
    return count


def _children(raw: object) -> str:
    parts = (path := keys.PATH.parse(raw)).split("/")[1:]
    if {"", ".", ".."} & set(parts) or len(parts) < 2:
        raise ValueError("it has to name a cgroup, and then which of its children are jobs")
    if parts[:3] == ["sys", "fs", "cgroup"]:
        raise ValueError("it starts where the hierarchy is mounted, unlike the paths in /proc/PID/cgroup")
    if parts[-2].endswith(".slice"):
        raise ValueError("a slice's children are units, which `units` selects")
    return str(path)


_CHILDREN = Kind(_children, 'a cgroup path with globs, such as "/hadoop-yarn/*"')
_PATTERN = Kind(_pattern, "a regular expression, best in 'single quotes'")
_RESERVATION = Kind(_reservation, 'a count such as 4, or a CPU list such as "4-7" or [4]')


class Rule(Table, frozen=True):
    """Selects the processes that have every one of the given fields."""

    user: Annotated[str | None, Key(keys.USER, "The process's real user.")] = None
    exe: Annotated[str | None, Key(keys.PATH, "The program's file. Globs work.")] = None
    name: Annotated[str | None, Key(keys.TEXT, "The whole process name. Globs work.")] = None
    cmdline: Annotated[
        str | None, Key(_PATTERN, "A pattern to find in the arguments, which are joined by spaces.")
    ] = None

    def __post_init__(self) -> None:
        if not (self.user or self.exe or self.name or self.cmdline):
            raise InvalidError(
                (), "the rule is empty", 'give it a user, exe, name or cmdline; name = "*" is all'
            )


class ContainerRule(Table, frozen=True):
    """Selects the containers that have every one of the given fields."""

    name: Annotated[str | None, Key(keys.TEXT, "The container's name. Globs work.")] = None
    image: Annotated[str | None, Key(keys.TEXT, "Its image, with or without the tag. Globs work.")] = None
    label: Annotated[str | None, Key(keys.TEXT, "One of its labels, as KEY or as KEY=GLOB.")] = None

    def __post_init__(self) -> None:
        if not (self.name or self.image or self.label):
            raise InvalidError((), "the rule is empty", "give it a name, image or label")


class Group(Table, frozen=True):
    qos: Annotated[Qos, Key(choice(Qos), "The group's class.")]
    priority: Annotated[
        Priority | None,
        Key(choice(Priority), 'The rank within the class. Default: "prod" for services, "batch" for BE.'),
    ] = None
    units: Annotated[
        tuple[str, ...],
        Key(words(keys.UNIT_OR_TIMER), "The systemd units or timers that belong to the group."),
    ] = ()
    match: tuple[Rule, ...] = ()
    exclude: tuple[Rule, ...] = ()
    take_from: Annotated[
        tuple[str, ...], Key(words(keys.UNIT), "The systemd services from which `match` may move processes.")
    ] = ()
    containers: tuple[ContainerRule, ...] = ()
    cgroups: Annotated[
        tuple[str, ...],
        Key(
            words(_CHILDREN),
            'BE: cgroups that another scheduler makes, such as "/hadoop-yarn/*". Each is one job.',
        ),
    ] = ()
    allow_users: Annotated[
        tuple[str, ...], Key(words(keys.USER), "Who, besides root, may run jobs or containers here.")
    ] = ()
    cpus: Annotated[
        int | frozenset[int] | None,
        Key(_RESERVATION, 'LSE and LSR: the CPUs to reserve, such as 4 or "4-7".'),
    ] = None
    placement: Annotated[
        Placement | None,
        Key(
            choice(Placement),
            "Whether a count of `cpus` is packed close together (the default) or spread over NUMA nodes.",
        ),
    ] = None
    bind_memory: Annotated[
        bool | None,
        Key(
            keys.BOOLEAN, "With `cpus`: keep the group's memory on the NUMA nodes of its CPUs. Default: true."
        ),
    ] = None
    max_slowdown: Annotated[float | None, Key(MAX_SLOWDOWN, "Services: replaces `latency.max_slowdown`.")] = (
        None
    )
    latency_target: Annotated[
        float | None,
        Key(LATENCY_TARGET, "Services: the p99 that batch work may cause, in place of `max_slowdown`."),
    ] = None
    latency_from: LatencyFrom = LatencyFrom()
    runq_target: Annotated[float | None, Key(RUNQ_TARGET, "Services: replaces `cpu.runq_target`.")] = None
    cpu_burst: Annotated[
        bool, Key(keys.BOOLEAN, "Services: let the group exceed its CPU quota in bursts.")
    ] = False
    burst_max_factor: Annotated[
        float | None, Key(FACTOR, "With `cpu_burst`: replaces `burst.max_factor`.")
    ] = None
    cpu_limit: Annotated[Amount | None, Key(keys.CPU_AMOUNT, "BE: a fixed limit on its CPU.")] = None
    memory_limit: Annotated[Amount | None, Key(keys.MEMORY_AMOUNT, "BE: a fixed limit on its memory.")] = None
    tasks_limit: Annotated[
        int | None, Key(keys.COUNT.within(1, 4194304), "BE: a fixed limit on its processes and threads.")
    ] = None
    io_limits: tuple[IoLimit, ...] = ()
    disk_quotas: tuple[DiskQuota, ...] = ()
    own_proc: Annotated[
        bool,
        Key(keys.BOOLEAN, "Show the group's programs its own CPU and memory size in `/proc`. Needs lxcfs."),
    ] = False
    memory_min: Annotated[
        Amount | None, Key(keys.MEMORY_AMOUNT, "Services: memory that is never reclaimed.")
    ] = None
    memory_low: Annotated[
        Amount | None, Key(keys.MEMORY_AMOUNT, "Services: memory that is reclaimed last.")
    ] = None
    evict_order: Annotated[
        int, Key(keys.COUNT, "BE: within a priority, the lowest number is evicted first.")
    ] = 0
    evict_exempt: Annotated[bool, Key(keys.BOOLEAN, "BE: evict its jobs only on `colodctl evict`.")] = False
    evict_grace: Annotated[float | None, Key(GRACE, "BE: replaces `evict.grace`.")] = None
    evict_hook: Annotated[tuple[str, ...] | None, Key(COMMAND, "BE: replaces `evict.hook`.")] = None
    on_starvation: Annotated[
        OnStarvation | None, Key(choice(OnStarvation), "BE: replaces `evict.on_starvation`.")
    ] = None
    max_jobs: Annotated[
        int | None,
        Key(keys.COUNT.within(1, 10000), "BE: `colodctl run` waits while the group has this many jobs."),
    ] = None
    retry: Annotated[
        int,
        Key(keys.COUNT.within(0, MAX_RETRIES), "BE: how many times an evicted or killed job is run again."),
    ] = 0
    deadline: Annotated[
        Deadline | None,
        Key(DEADLINE, 'BE: promote a job that would not finish by then, such as "06:00" or "2h".'),
    ] = None
    guaranteed_cpu: Annotated[
        Amount | None, Key(keys.CPU_AMOUNT, "BE: the CPU that it gets even beside busy services.")
    ] = None
    manager: Manager = Manager()

    @property
    def effective_priority(self) -> Priority | None:
        """The priority, with the class's default filled in."""
        return self.priority or next(iter(_PRIORITIES[self.qos]), None)

    @property
    def users(self) -> tuple[str, ...]:
        """Every user that it names."""
        rules = (rule.user for rule in (*self.match, *self.exclude))
        return tuple(dict.fromkeys(filter(None, (*rules, *self.allow_users, self.manager.user))))

    @property
    def rank(self) -> tuple[int, int]:
        """Sorts the most protected group first."""
        return list(Qos).index(self.qos), (self.effective_priority or Priority.PROD).rank

    def __post_init__(self) -> None:
        allowed = _PRIORITIES[self.qos]
        if self.priority and self.priority not in allowed:
            hint = f"use {' or '.join(allowed)}" if allowed else "remove the key"
            raise InvalidError("priority", f"a {self.qos} group cannot have priority {self.priority}", hint)
        if self.cpus and self.qos not in (Qos.LSE, Qos.LSR):
            raise InvalidError("cpus", f"a {self.qos} group reserves no CPUs", 'use qos = "LSR" or "LSE"')
        if self.placement and not isinstance(self.cpus, int):
            raise InvalidError(
                "placement", "only a count of CPUs is placed", "set cpus to a count, such as 4"
            )
        if self.bind_memory is not None and not self.cpus:
            raise InvalidError("bind_memory", "the group reserves no CPUs", "set cpus, or remove the key")
        for key in _SERVICE_KEYS:
            if getattr(self, key) not in (None, False, LatencyFrom()) and not self.qos.is_service:
                raise InvalidError(key, f"a {self.qos} group is not a service", "remove the key")
        if self.max_slowdown and self.latency_target:
            raise InvalidError("latency_target", "the group has max_slowdown too", "keep one of the two")
        if self.burst_max_factor and not self.cpu_burst:
            raise InvalidError("burst_max_factor", "the group does not burst", "add cpu_burst = true")
        if self.qos is not Qos.BE:
            self._check_protected()
        for key in ("memory_min", "memory_low"):
            if getattr(self, key) and not self.qos.is_service:
                raise InvalidError(
                    key, f"only services are protected, and this group is {self.qos}", "remove the key"
                )
        if self.cpu_limit and self.cpu_limit.value < 0.01:
            raise InvalidError("cpu_limit", "it is too small to run anything", 'use "10m" or more')
        if self.guaranteed_cpu and 0 < self.guaranteed_cpu.value < 0.01:
            raise InvalidError("guaranteed_cpu", "it is too small to run anything", 'use "10m" or more')
        if self.retry and self.manager.user:
            raise InvalidError("retry", "the group's manager runs its jobs again", "remove the key")
        if self.memory_limit and self.memory_limit.of(2**30) < 2**20:
            raise InvalidError(
                "memory_limit", "it is too small to run anything", 'add a unit, as in "512MiB"'
            )

    def _check_protected(self) -> None:
        if self.manager.user:
            raise InvalidError(
                "manager", f"only BE has managers, and this group is {self.qos}", "remove the key"
            )
        for key in _BE_ONLY:
            if getattr(self, key):
                raise InvalidError(
                    key, f"only BE is ever limited, and this group is {self.qos}", "remove the key"
                )
        for key in _FOR_JOBS:
            if getattr(self, key):
                raise InvalidError(
                    key, f"it is for batch jobs, and this group is {self.qos}", "remove the key"
                )
        for key in _EVICTION_KEYS:
            if getattr(self, key):
                raise InvalidError(
                    key, f"only BE is ever evicted, and this group is {self.qos}", "remove the key"
                )
        if any(rule.user is None for rule in self.match):
            raise InvalidError(
                "match",
                f"anyone can forge a name or a command line, so a rule that grants {self.qos} needs a user",
                'add user = "NAME" to each rule',
            )
