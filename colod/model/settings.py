"""The table of settings. Each is declared once; saving, writing, checking and restoring follow from its row."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from colod.config import Priority
from colod.config.vendor import Vendor, VendorFile
from colod.model import codecs
from colod.model.codecs import Codec, Quota
from colod.model.layout import Cgroup
from colod.model.patches import Level, Patch, Position

V = TypeVar("V")

UINT64_MAX = 2**64 - 1
_IDLE_WEIGHT_SINCE = 252


class Property(NamedTuple):
    """A systemd unit property, with the value that it should have."""

    name: str
    signature: str
    value: Any
    # Picks between an admin's value and ours, on a unit that colod did not make.
    stands: Callable[[Any, Any], Any] = min
    # The directive's name, which names systemd's drop-in file, where it differs from the property's.
    directive: str | None = None


class Manager(NamedTuple):
    """What a setting needs to know about systemd to choose its property."""

    version: int
    v1: bool  # the setting's controller is on v1


@dataclass(frozen=True, eq=False)
class Setting(Generic[V]):
    name: str  # its file on v2
    controller: str
    v1: tuple[str, ...]  # its files on v1; none if v1 lacks it
    codec: Codec[V]
    default: V
    # The property for a standing value, if systemd has one.
    property: Callable[[V, Manager], Property | None] = lambda value, manager: None
    blocking: bool = False  # a write can take seconds, so it gets a thread of its own
    sliced: bool = False  # the kernel hands it out in slices of time, so lowering it has to be timed
    v2: bool = True  # False if only v1 has it
    # In a file of `KEY FIELD=VALUE ...` lines, its field; "" if they are `KEY VALUE`, as all are on v1.
    field: str | None = None
    key: str | None = None  # its line there. A row with a field and no key stands for all: see `at`
    patch: Patch | None = None  # set if only vendors' kernels have it

    def __repr__(self) -> str:
        """Its name in the journal and in messages."""
        return " ".join(filter(None, (self.name, self.field, self.key)))

    def at(self, key: str) -> "Setting[V]":
        """This row for one device, as a setting of its own: it is saved, repaired and restored alone."""
        return _at(self, key)

    def pick(self, content: str, v1: bool) -> str:
        """Its text within its file's. The kernel leaves out the line of a device that has only defaults."""
        if self.key is None:
            return content
        prefix = f"{self.field}=" if self.field and not v1 else ""
        for key, *words in map(str.split, filter(None, content.split("\n"))):
            for word in words if key == self.key else ():
                if word.startswith(prefix):
                    return word.removeprefix(prefix)
        return self.codec.format(self.default, v1)

    def spell(self, text: str, v1: bool) -> str:
        """What to write to its file, so that nothing else in there changes."""
        if self.key is None:
            return text
        return f"{self.key} {self.field}={text}" if self.field and not v1 else f"{self.key} {text}"

    def values(self, content: str, v1: bool) -> list[V]:
        """All that its file holds of it: one value, or one for each line."""
        keys = [line.split()[0] for line in content.split("\n") if line] if self.field is not None else None
        settings = [self] if keys is None else map(self.at, keys)
        return [self.codec.parse(setting.pick(content, v1), v1) for setting in settings]

    def files(self, v1: bool) -> tuple[str, ...]:
        return self.v1 if v1 else (self.name,) if self.v2 else ()


@cache
def _at(row: Setting[V], key: str) -> Setting[V]:
    return replace(row, key=key)


class Want(NamedTuple):
    """A value that a controller asks for, and why."""

    cgroup: Cgroup
    setting: Setting[Any]
    value: Any
    reason: str
    # If given, the value takes the place of the admin's own, even where it is looser, but only while that is
    # one of these. Once the admin has set anything else, the want is void.
    replaces: tuple[Any, ...] = ()
    overrides: bool = (
        False  # it takes the place of the standing value and the admin's, even where it is looser
    )


def _limit(name: str) -> Callable[[float, Manager], Property]:
    return lambda value, _: Property(name, "t", UINT64_MAX if value == math.inf else int(value))


def _protection(name: str) -> Callable[[float, Manager], Property]:
    return lambda value, _: Property(name, "t", int(value), max)


def _idle(value: int, manager: Manager) -> Property | None:
    """systemd spells idle as weight 0. Where it cannot, the lowest weight keeps the controller enabled."""
    knows_idle = manager.version >= _IDLE_WEIGHT_SINCE and not manager.v1
    return Property("CPUWeight", "t", 0 if knows_idle else 1) if value else None


def _quota(value: Quota, _: Manager) -> Property | None:
    if value.runtime is None:
        return None
    return Property("CPUQuotaPerSecUSec", "t", round(value.cores * 1e6), directive="CPUQuota")


def _mask(bits: int) -> list[int]:
    """In whole words, as systemd gives it back."""
    return list(bits.to_bytes((bits.bit_length() + 63) // 64 * 8, "little"))


def _common(theirs: list[int], ours: list[int]) -> list[int]:
    a, b = int.from_bytes(theirs, "little"), int.from_bytes(ours, "little")
    return _mask(a & b or a or b)


def _allowed(name: str) -> Callable[[frozenset[int], Manager], Property | None]:
    return lambda value, manager: (
        None if manager.v1 else Property(name, "ay", _mask(sum(1 << each for each in value)), _common)
    )


CPU_IDLE = Setting("cpu.idle", "cpu", ("cpu.idle",), codecs.Integer(highest_stands=True), 0, _idle)
CPU_WEIGHT = Setting("cpu.weight", "cpu", ("cpu.shares",), codecs.Weight(), 100.0, _limit("CPUWeight"))
CPU_MAX = Setting(
    "cpu.max", "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), codecs.Bandwidth(), Quota(), _quota
)
CPU_BURST = Setting("cpu.max.burst", "cpu", ("cpu.cfs_burst_us",), codecs.Integer(highest_stands=False), 0)
CPUSET: Setting[frozenset[int]] = Setting(
    "cpuset.cpus", "cpuset", ("cpuset.cpus",), codecs.CpuSet(), frozenset(), _allowed("AllowedCPUs")
)
CPUSET_MEMS = replace(
    CPUSET, name="cpuset.mems", v1=("cpuset.mems",), property=_allowed("AllowedMemoryNodes")
)
# v2 always moves pages when their cgroup's nodes change.
CPUSET_MIGRATE = Setting(
    "cpuset.memory_migrate", "cpuset", ("cpuset.memory_migrate",), codecs.Integer(True), 0, v2=False
)
PIDS_MAX = Setting("pids.max", "pids", ("pids.max",), codecs.Limit(), math.inf, _limit("TasksMax"))
MEMORY_MAX = Setting(
    "memory.max",
    "memory",
    ("memory.limit_in_bytes",),
    codecs.MemoryLimit(),
    math.inf,
    _limit("MemoryMax"),
    blocking=True,
)
MEMORY_HIGH = Setting("memory.high", "memory", (), codecs.MemoryLimit(), math.inf, blocking=True)
MEMORY_SWAP_MAX = Setting(
    "memory.swap.max", "memory", (), codecs.MemoryLimit(), math.inf, _limit("MemorySwapMax")
)
MEMORY_ZSWAP_MAX = replace(MEMORY_SWAP_MAX, name="memory.zswap.max", property=_limit("MemoryZSwapMax"))
# v1 limits swap only together with memory. It refuses a value below the limit on memory alone.
MEMORY_AND_SWAP_MAX = replace(
    MEMORY_MAX,
    name="memory.memsw.limit_in_bytes",
    v1=("memory.memsw.limit_in_bytes",),
    property=lambda *_: None,
    v2=False,
)
MEMORY_LOW = Setting("memory.low", "memory", (), codecs.MemoryProtection(), 0.0, _protection("MemoryLow"))
MEMORY_MIN = Setting("memory.min", "memory", (), codecs.MemoryProtection(), 0.0, _protection("MemoryMin"))
MEMORY_OOM_GROUP = Setting("memory.oom.group", "memory", (), codecs.Integer(highest_stands=True), 0)
NET_CLASS = Setting("net_cls.classid", "net_cls", ("net_cls.classid",), codecs.Integer(True), 0, v2=False)


def _disk_limit(field: str, v1: str) -> Setting[float]:
    # A write waits while the device's queue is frozen, and the first one may freeze it.
    files = (f"blkio.throttle.{v1}_device",)
    return Setting(
        "io.max", "io", files, codecs.DiskRate(), math.inf, blocking=True, sliced=True, field=field
    )


def _io_weight(value: float, manager: Manager) -> Property | None:
    """Up to 100, systemd gives BFQ the same number. On v1 it would rescale it."""
    return None if manager.v1 else Property("IOWeight", "t", int(value))


# In the order of a `Rates`.
IO_MAX = (
    _disk_limit("rbps", "read_bps"),
    _disk_limit("wbps", "write_bps"),
    _disk_limit("riops", "read_iops"),
    _disk_limit("wiops", "write_iops"),
)
IO_WEIGHT = Setting("io.weight", "io", (), codecs.Limit(), 100.0, _io_weight, field="", key="default")
IO_BFQ_WEIGHT = replace(IO_WEIGHT, name="io.bfq.weight", v1=("blkio.bfq.weight_device",))
IO_LATENCY = Setting("io.latency", "io", (), codecs.Limit(), math.inf, blocking=True, field="target")
IO_COST = Setting(
    "io.cost.qos", "io", (), codecs.Integer(highest_stands=True), 0, blocking=True, field="enable"
)
_IO = (*IO_MAX, IO_WEIGHT, IO_BFQ_WEIGHT, IO_LATENCY, IO_COST)


def _vendor(
    file: VendorFile, patch: Patch, property: Callable[[int, Manager], Property | None] = lambda *_: None
) -> Setting[int]:
    name, codec = file.value, codecs.Integer(highest_stands=False)
    return Setting(name, name.partition(".")[0], (name,), codec, patch.unset[0], property, patch=patch)


def own_cgroup(controller: str, manager: Manager) -> Property | None:
    """What gives a unit a cgroup of its own under the cpu or io controller. v1's io limits would not reach into one."""
    if controller == "io":
        return None if manager.v1 else Property("IOAccounting", "b", True, max)
    if manager.v1:
        return Property("CPUAccounting", "b", True, max)
    return Property("CPUWeight", "t", 100, lambda theirs, ours: ours if theirs == UINT64_MAX else theirs)


def _own_cpu_cgroup(identity: int, manager: Manager) -> Property | None:
    """A service has the file only once a property has put it under the cpu controller. BE's class does that."""
    return None if identity < 0 else own_cgroup("cpu", manager)


def _identity(position: Position, config: Vendor) -> int:
    """2 adds the SMT expeller to the high class."""
    return -1 if position.be else 2 if config.smt_expeller and position.priority is not Priority.MID else 1


def _oom_priority(position: Position, _: Vendor) -> int | None:
    """It ranks siblings, and system work has the lowest. So BE is ranked only among BE."""
    if position.be and position.level is not Level.GROUP:
        return None
    return {Priority.FREE: 0, Priority.BATCH: 4, Priority.MID: 8}.get(position.priority or Priority.PROD, 12)


_VENDORS = (
    # Alibaba Cloud Linux and Anolis.
    _vendor(
        VendorFile.IDENTITY,
        Patch(
            range(-1, 3),
            _identity,
            switch="kernel.sched_group_identity_enabled",
            crashes=r"4\.19\.91-25\.[1-5]\.",
        ),
        _own_cpu_cgroup,
    ),
    _vendor(VendorFile.WMARK_RATIO, Patch(range(101), lambda _, config: config.reclaim_percent)),
    _vendor(VendorFile.WMARK_MIN_ADJ, Patch(range(-25, 51), lambda position, _: 50 if position.be else -25)),
    _vendor(VendorFile.PRIORITY, Patch(range(13), _oom_priority, inherited=False)),
    _vendor(
        VendorFile.USE_PRIORITY,
        Patch(
            range(2),
            lambda position, _: 1 if position.be and position.level is Level.TOP else None,
            inherited=False,
        ),
    ),
    # openEuler. A unit in place would keep its CPU level until it restarts, so it gets none.
    _vendor(
        VendorFile.CPU_QOS,
        Patch(
            range(-1, 1),
            lambda position, _: -1 if position.be and position.level is not Level.IN_PLACE else None,
            one_way=True,
        ),
    ),
    _vendor(
        VendorFile.MEMORY_QOS,
        Patch(range(-1, 1), lambda position, _: -1 if position.be else None, switch="vm.memcg_qos_enable"),
    ),
    _vendor(
        VendorFile.ASYNC_RATIO,
        Patch(range(11, 101), lambda _, config: config.reclaim_percent, unset=(100, 0)),
    ),
)

# In the order of writing: the kernel refuses a weight while its cgroup is idle.
SETTINGS: tuple[Setting[Any], ...] = (
    CPU_IDLE,
    CPU_WEIGHT,
    CPU_MAX,
    CPU_BURST,
    CPUSET,
    CPUSET_MIGRATE,
    CPUSET_MEMS,
    PIDS_MAX,
    MEMORY_MAX,
    MEMORY_HIGH,
    MEMORY_SWAP_MAX,
    MEMORY_AND_SWAP_MAX,
    MEMORY_LOW,
    MEMORY_MIN,
    MEMORY_OOM_GROUP,
    NET_CLASS,
    *_IO,
    *_VENDORS,
)


def named(label: str) -> Setting[Any] | None:
    """The setting that a journal record names, if this version has it."""
    stem, _, key = label.rpartition(" ")
    for row in SETTINGS:
        if repr(row) == label:
            return row
        if row.field is not None and repr(row) == stem:
            return row.at(key)
    return None
