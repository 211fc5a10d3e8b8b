"""What the host was doing over one tick. CPU figures are in cores; a figure that is unknown is None or absent."""

import msgspec


class CpuUse(msgspec.Struct, frozen=True):
    time: float  # monotonic seconds
    interval: float  # since the snapshot before
    busy: float  # all work on the managed CPUs
    be_used: float = 0.0
    cpu_busy: dict[int, float] = {}  # by CPU; only under the cpuset policy
    used: dict[str, float] = {}  # by cgroup path; read in turns, so an entry may be a few ticks old

    @property
    def others_used(self) -> float:
        """LS used + system used."""
        return max(0.0, self.busy - self.be_used)
