"""Measures each class's use of CPU and memory, at a cost that does not grow with the number of groups."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from colod.host.cgroups.mounts import Cgroups
from colod.config import Qos
from colod.host.kernel import files
from colod.host.memory.accounts import read_account
from colod.model.layout import Layout
from colod.core.readings.cpu import CpuUse
from colod.control.capacity.load import SERVICES

# Memory accounts read each second: of BE's cgroups, and of the services'.
_BE_READS, _SERVICE_READS = 8, 1
_PRESSURES = ("cpu", "memory", "io")
_AVERAGES = ("10s", "1m", "5m")


class ClassSensor:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._layout: Layout | None = None
        self._paths: dict[Qos, list[str]] = {}
        self._be_turns: deque[str] = deque()
        self._service_turns: deque[str] = deque()
        self._memory: dict[str, float] = {}
        self._fixed: dict[str, int] = {}  # what reclaim cannot take

    def follow(self, layout: Layout) -> None:
        if layout is self._layout:
            return
        self._layout, self._paths = layout, {qos: [] for qos in SERVICES}
        for group in layout.service_groups():
            occupied = group.cgroups if len(group.jobs) > len(group.in_place) else group.in_place
            self._paths[group.qos] += [cgroup.path for cgroup in occupied]
        self._paths[Qos.BE] = [top.path for top in layout.be_tops()]
        wanted = {path for paths in self._paths.values() for path in paths}
        self._be_turns = deque(path for path in self._be_turns if path in wanted)
        self._service_turns = deque(path for path in self._service_turns if path in wanted)
        self._memory = {path: used for path, used in self._memory.items() if path in wanted}
        self._fixed = {path: used for path, used in self._fixed.items() if path in wanted}

    def service_cpu(self, snapshot: CpuUse) -> list[float]:
        """The cores that each class of service uses."""
        return [sum(map(snapshot.used.get, self._paths[qos], repeat(math.nan))) for qos in SERVICES]

    def memory(self) -> list[float]:
        """The working set of each class of service, then BE's. NaN where a cgroup has no account of its own."""
        if not self._be_turns:
            self._be_turns.extend(self._paths[Qos.BE])
        if not self._service_turns:
            self._service_turns.extend(path for qos in SERVICES for path in self._paths[qos])
        for turns, most in ((self._be_turns, _BE_READS), (self._service_turns, _SERVICE_READS)):
            for _ in range(min(most, len(turns))):
                path = turns.popleft()
                account = read_account(self._cgroups, path)
                self._memory[path] = max(0, account.used - account.cold) if account else math.nan
                self._fixed[path] = max(0, account.used - account.cache) if account else 0
        return [sum(map(self._memory.get, paths, repeat(math.nan))) for paths in self._paths.values()]

    def known_be_memory(self) -> int:
        """BE's part of what `MemAvailable` leaves out. The rest counts as the system's, which is the safe side."""
        return sum(self._fixed.get(path, 0) for path in self._paths[Qos.BE])


def pressure(cgroups: Cgroups, layout: Layout) -> dict[str, Any]:
    """The percentage of time that some task waited. Of several cgroups, the worst speaks for them."""
    tree, reply = cgroups.unified, {}
    reply["host"] = {name: _worst([f"/proc/pressure/{name}"]) for name in _PRESSURES}
    for whose, tops in (("services", layout.service_tops()), ("BE", layout.be_tops())):
        folders = [tree.directory(top.path) for top in tops] if tree else []
        reply[whose] = {name: _worst(f"{at}/{name}.pressure" for at in folders) for name in _PRESSURES}
    return reply


def _worst(paths: Iterable[str]) -> dict[str, float] | None:
    rows = []
    for path in paths:
        try:
            rows.append([float(word.partition("=")[2]) for word in files.read(path).split()[1:4]])
        except OSError:
            continue  # there is no PSI, or the cgroup has gone
    return dict(zip(_AVERAGES, map(max, zip(*rows, strict=True)), strict=True)) if rows else None
