"""The whole configuration, and its host-wide tables."""

from fnmatch import fnmatchcase
from typing import Annotated

from colod.config import keys
from colod.config.burst import Burst
from colod.config.capacity import Capacity, Load
from colod.config.containers import USUAL_SOCKETS, Containers
from colod.config.cores import Cores
from colod.config.cpu import Cpu
from colod.config.evict import Evict
from colod.config.groups import Group, Qos
from colod.config.health import Health
from colod.config.history import History, Metrics
from colod.config.io import Io
from colod.config.keys import FeatureTable, InvalidError, Key, Kind, Table, choice
from colod.config.latency import Latency
from colod.config.memory import Memory
from colod.config.net import Net
from colod.config.probes import Probes
from colod.config.quantities import Amount
from colod.config.resctrl import Resctrl, Share
from colod.config.space import Space
from colod.config.tuning import Tuning
from colod.config.vendor import Vendor
from colod.config.windows import MAX_WINDOWS, Window
from colod.enums import StrEnum
from colod.paths import DEFAULT_SOCKET

MAX_GROUPS = 1000
FORMAT_VERSION = 1


class DriverName(StrEnum):
    AUTO = "auto"
    SYSTEMD = "systemd"
    CGROUPFS = "cgroupfs"


def _socket(raw: object) -> str:
    path: str = keys.PATH.parse(raw)
    if len(path.encode()) > 107:
        raise ValueError("a socket's path can have at most 107 bytes")
    return path


class Daemon(Table, frozen=True):
    socket: Annotated[
        str,
        Key(
            Kind(_socket, keys.PATH.hint),
            "The API socket. The undo journal and the lock file are in the same folder.",
        ),
    ] = DEFAULT_SOCKET
    state_dir: Annotated[str, Key(keys.PATH, "The folder for events, history and other stored state.")] = (
        "/var/lib/colod"
    )
    prefix: Annotated[
        str, Key(keys.NAME, "The start of the name of every cgroup and unit that colod makes.")
    ] = "colod"
    driver: Annotated[
        DriverName,
        Key(
            choice(DriverName),
            'Whether systemd or colod itself makes the cgroups. "auto" uses systemd if that is PID 1.',
        ),
    ] = DriverName.AUTO
    tick: Annotated[
        float,
        Key(
            keys.DURATION.within("50ms", "5s"),
            "The time between measurements while a ceiling follows the load.",
        ),
    ] = 0.2
    rescan: Annotated[
        float,
        Key(
            keys.DURATION.within("1s", "1h"), "How often every process is checked against the `match` rules."
        ),
    ] = 30.0
    tick_cpu_percent: Annotated[
        float,
        Key(
            keys.PERCENT.within("0.1%", 100),
            "While all CPUs are busy, colod measures less often (at least once a "
            "second) to stay within this share of one CPU.",
        ),
    ] = 4.0


class Node(Table, frozen=True):
    reserved_cpu: Annotated[
        Amount, Key(keys.CPU_AMOUNT, "CPU that is left out of the capacity offered to schedulers.")
    ] = Amount(0)
    reserved_memory: Annotated[
        Amount, Key(keys.MEMORY_AMOUNT, "Memory that is left out of the capacity offered to schedulers.")
    ] = Amount(0)
    cpus: Annotated[frozenset[int] | None, Key(keys.CPUS, "Manage and count only these CPUs.")] = None
    cpu_factor: Annotated[
        float,
        Key(
            keys.NUMBER.within(0.1, 10),
            "Multiplies the CPU capacity offered to schedulers, for faster or slower cores.",
        ),
    ] = 1.0


class Config(Table, frozen=True):
    version: Annotated[
        int, Key(keys.COUNT.within(1, FORMAT_VERSION), "The version of the config format.")
    ] = FORMAT_VERSION
    daemon: Daemon = Daemon()
    node: Node = Node()
    cpu: Cpu = Cpu()
    cores: Cores = Cores()
    probes: Probes = Probes()
    latency: Latency = Latency()
    memory: Memory = Memory()
    evict: Evict = Evict()
    io: Io = Io()
    space: Space = Space()
    net: Net = Net()
    burst: Burst = Burst()
    resctrl: Resctrl = Resctrl()
    vendor: Vendor = Vendor()
    tuning: Tuning = Tuning()
    health: Health = Health()
    capacity: Capacity = Capacity()
    load: Load = Load()
    history: History = History()
    metrics: Metrics = Metrics()
    groups: dict[str, Group] = {}
    containers: Containers = Containers()
    windows: tuple[Window, ...] = ()

    def __post_init__(self) -> None:
        if len(self.groups) > MAX_GROUPS:
            raise InvalidError("groups", f"there are {len(self.groups)} groups", f"the limit is {MAX_GROUPS}")
        if len(self.windows) > MAX_WINDOWS:
            raise InvalidError(
                "windows", f"there are {len(self.windows)} windows", f"the limit is {MAX_WINDOWS}"
            )
        for unit in filter(None, (group.manager.unit for group in self.groups.values())):
            for name, group in self.be_groups().items():
                if any(fnmatchcase(unit, pattern) for pattern in group.units):
                    cause = f"{unit} is a manager, which must never be suppressed or evicted"
                    raise InvalidError(("groups", name, "units"), cause, "leave it out of BE groups")
        self._check_quotas()

    def _check_quotas(self) -> None:
        folders: list[str] = []
        for name, group in self.groups.items():
            for folder in (f"{quota.folder.rstrip('/')}/" for quota in group.disk_quotas):
                if other := next((f for f in folders if f.startswith(folder) or folder.startswith(f)), None):
                    cause = (
                        f"the quotas of {other} and {folder} overlap, and a file can count towards only one"
                    )
                    raise InvalidError(("groups", name, "disk_quotas"), cause, "keep one of them")
                folders.append(folder)

    def ranked_groups(self) -> list[tuple[str, Group]]:
        """The groups, most protected first: the order in which they claim units and processes."""
        return sorted(self.groups.items(), key=lambda item: (item[1].rank, item[0]))

    @property
    def only_observes(self) -> bool:
        """Whether `observe` keeps every feature from acting that could hold work back or reserve something."""
        groups, shares = self.groups.values(), self.resctrl
        tables: list[FeatureTable] = [self.cpu, self.memory, self.evict, self.io, self.net]
        tables += [self.cores] if any(group.cpus for group in groups) else []
        tables += [self.burst] if any(group.cpu_burst for group in groups) else []
        tables += [shares] if {shares.lse, shares.lsr, shares.ls, shares.be} != {Share()} else []
        return any(table.enabled for table in tables) and not any(table.acts for table in tables)

    @property
    def selects_containers(self) -> bool:
        return any(group.containers for group in self.groups.values())

    def engine_sockets(self) -> tuple[str, ...]:
        """The paths and globs of the engines that are to be asked. Asking can start one, so it takes a reason."""
        if self.containers.sockets is not None:
            return self.containers.sockets
        return USUAL_SOCKETS if self.selects_containers else ()

    def be_groups(self) -> dict[str, Group]:
        return {name: group for name, group in self.groups.items() if group.qos is Qos.BE}
