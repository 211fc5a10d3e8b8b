"""What memory was doing at one moment. Sizes are in bytes and rates in bytes a second; None is unknown."""

import msgspec


class CgroupMemory(msgspec.Struct, frozen=True):
    """One cgroup."""

    used: int
    cache: int = 0  # what reclaim can take without swap
    cold: int = 0  # the part of that which has not been used again
    hot: int = 0  # page cache that is in use
    refaults: float = 0.0  # reading back what reclaim took
    thrash: float = 0.0  # the part of that which the kernel counts as working set
    stall: float | None = None  # the share of the time that some task waited for memory
    private: int = 0  # what ends with its processes; files in tmpfs do not
    huge: int = 0  # a service's huge pages, if they are charged to it. They are not in `used`

    @property
    def fixed(self) -> int:
        return max(0, self.used - self.cache)


class Shortfall(msgspec.Struct, frozen=True):
    """A service suffers because the node, rather than its own limit, is short of memory."""

    group: str
    stall: float | None
    refaults: float


class MemoryUse(msgspec.Struct, frozen=True):
    time: float  # monotonic seconds
    usable: int
    available: int
    free: int = 0
    swap_free: int = 0
    be: dict[str, CgroupMemory] = {}  # by path; these cgroups do not overlap, and hold every BE job
    protected_cache: int = 0  # the services': available to the kernel, but not to BE
    lows: dict[str, float] = {}  # what each service's working set calls for, by path
    harm: Shortfall | None = None  # the worst
    services: dict[str, CgroupMemory] = {}  # by path; read in turns
    shmem: int = 0
    oom_kills: int | None = None  # on the node, so far
    has_psi: bool = True
    can_reclaim: bool = True  # whether the kernel has `memory.reclaim`

    def share(self, percent: float) -> float:
        return self.usable * percent / 100

    @property
    def be_used(self) -> int:
        return sum(use.used for use in self.be.values())

    @property
    def be_fixed(self) -> int:
        return sum(use.fixed for use in self.be.values())

    @property
    def be_refaults(self) -> float:
        return sum(use.refaults for use in self.be.values())

    @property
    def headroom(self) -> int:
        """What could be handed out without taking from a service or from BE."""
        return self.available - self.protected_cache - (self.be_used - self.be_fixed)
