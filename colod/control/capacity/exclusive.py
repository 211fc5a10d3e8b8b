"""Keeps idle LSE cores, which BE can never run on, out of batch capacity. No I/O, no clock."""

from colod.config import Qos
from colod.control.cores import standing
from colod.model.layout import HostState
from colod.core.readings.cpu import CpuUse
from colod.control.capacity.smoothing import CpuMean


class IdleExclusive:
    """LSE groups count as using at least the share of their CPUs that the capacity formula would offer."""

    def __init__(self) -> None:
        self._host: HostState | None = None
        self._share = 0.0  # in cores
        self._paths: list[str] = []
        self._mean = CpuMean()

    def add(self, host: HostState, snapshot: CpuUse) -> float:
        """Returns the cores by which their use over the last second falls short of that."""
        if host is not self._host:
            self._follow(host)
        if not self._share:
            return 0.0
        used = sum(snapshot.used.get(path, 0.0) for path in self._paths)
        _, mean = self._mean.add(CpuUse(snapshot.time, snapshot.interval, used))
        return max(0.0, self._share - mean)

    def _follow(self, host: HostState) -> None:
        config, self._host = host.config, host
        closed = standing.held(host, Qos.LSE).intersection(host.machine.cpus) if config.cores.acts else ()
        self._share = len(closed) * config.capacity.cpu_percent / 100
        reserving = (host.layout.groups.get(name) for name, reservation in host.cores.reserved.items() if reservation.cpus)
        self._paths = [group.own.path for group in reserving if group and group.own and group.qos is Qos.LSE]
