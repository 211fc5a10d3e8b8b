"""Keeps idle LSE cores, which BE can never run on, out of batch capacity. No I/O, no clock."""

from colod.config import Qos
from colod.cores import standing
from colod.model.layout import World
from colod.model.snapshot import Snapshot
from colod.offer.smoothing import CpuMean


class IdleExclusive:
    """LSE groups count as using at least the share of their CPUs that the capacity formula would offer."""

    def __init__(self) -> None:
        self._world: World | None = None
        self._share = 0.0  # in cores
        self._paths: list[str] = []
        self._mean = CpuMean()

    def add(self, world: World, snapshot: Snapshot) -> float:
        """Returns the cores by which their use over the last second falls short of that."""
        if world is not self._world:
            self._follow(world)
        if not self._share:
            return 0.0
        used = sum(snapshot.used.get(path, 0.0) for path in self._paths)
        _, mean = self._mean.add(Snapshot(snapshot.time, snapshot.interval, used))
        return max(0.0, self._share - mean)

    def _follow(self, world: World) -> None:
        config, self._world = world.config, world
        closed = standing.held(world, Qos.LSE).intersection(world.host.cpus) if config.cores.acts else ()
        self._share = len(closed) * config.capacity.cpu_percent / 100
        seated = (world.layout.groups.get(name) for name, seat in world.cores.seats.items() if seat.cpus)
        self._paths = [group.own.path for group in seated if group and group.own and group.qos is Qos.LSE]
