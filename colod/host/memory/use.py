"""Takes memory samples. While memory is at rest, most ticks cost one read of /proc/meminfo."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import memory
from colod.host.kernel.memory import Meminfo
from colod.host.kernel.memory import Vmstat
from colod.host.memory.accounts import Account
from colod.host.memory.accounts import at_own_limit
from colod.host.memory.accounts import read_account
from colod.control.memory.ceiling import BAND_PERCENT
from colod.control.memory.protection import protect
from colod.core.readings.memory import Shortfall
from colod.core.readings.memory import MemoryUse
from colod.core.readings.memory import CgroupMemory
from colod.control.memory.standing import on_v1
from colod.model.layout import Layout
from colod.model.layout import HostState
from colod.core.readings.probes import GroupReading

_REST_SECONDS = 1.0
_SHORTEST_RATE_SECONDS = 0.15
# Stalls and refaults follow reclaim by up to this long.
_RECLAIM_ECHO_SECONDS = 3.0
# Reads in one sample: of BE's cgroups, of services at rest, and of services while the node suffers.
_BE_READS, _RESTING_READS, _URGENT_READS = 16, 3, 16


class _Reading(NamedTuple):
    time: float  # of `account`, against which the next rates are taken
    account: Account
    use: CgroupMemory


class _Node(NamedTuple):
    time: float
    vmstat: Vmstat
    stalled: float | None


class MemorySensor:
    def __init__(self, cgroups: Cgroups, probed: Callable[[str], GroupReading | None]) -> None:
        """`probed` gives the probes' newest reading of a group."""
        self.last: MemoryUse | None = None
        self.oom_kills: int | None = None
        self._cgroups = cgroups
        self._probed = probed
        self._layout: Layout | None = None
        self._be: list[str] = []
        self._services: dict[str, str] = {}  # the group, by path
        self._turns: tuple[deque[str], deque[str]] = (deque(), deque())
        self._readings: dict[str, _Reading] = {}
        self._node: _Node | None = None
        self._node_stall: float | None = None
        self._node_refaults = 0.0
        self._reclaimed_at = -math.inf

    def sample(self, host: HostState, now: float, urgent: bool) -> MemoryUse | None:
        """None if the last sample still stands."""
        info, last = memory.meminfo(), self.last
        if host.layout is not self._layout:
            self._follow(host.layout)
        elif last and not urgent and now - last.time < _REST_SECONDS and not _moved(last, info):
            return None
        self._read_node(now)
        config = host.config.memory
        short = now - self._reclaimed_at <= _RECLAIM_ECHO_SECONDS
        suffering = short and (
            self._node_refaults >= config.refault_rate
            or (self._node_stall or 0.0) >= config.stall_percent / 400
        )
        unread = [path for path in self._be if path not in self._readings]
        for path in {
            *unread,
            *_take(self._turns[0], self._be, _BE_READS),
            *_take(self._turns[1], list(self._services), _URGENT_READS if suffering else _RESTING_READS),
        }:
            self._read(path, now)
        services = self._uses(list(self._services))
        protected = protect(host, services, info.available, on_v1(host))
        self.last = MemoryUse(
            now,
            info.usable,
            info.available,
            info.free,
            info.swap_free,
            self._uses(self._be),
            protected.cache,
            protected.lows,
            self._harm(host, services) if short else None,
        )
        return self.last

    def _follow(self, layout: Layout) -> None:
        self._layout = layout
        inside = any(len(group.jobs) > len(group.in_place) for group in layout.be_groups())
        self._be = [top.path for top in layout.be_tops() if inside or top is not layout.be]
        self._services = {
            cgroup.path: group.name
            for group in layout.service_groups()
            for cgroup in (group.cgroups if len(group.jobs) > len(group.in_place) else group.in_place)
        }
        kept = {*self._be, *self._services}
        self._readings = {path: reading for path, reading in self._readings.items() if path in kept}
        for turns in self._turns:
            waiting = [path for path in turns if path in kept]
            turns.clear()
            turns.extend(waiting)

    def _uses(self, paths: list[str]) -> dict[str, CgroupMemory]:
        return {path: self._readings[path].use for path in paths if path in self._readings}

    def _read_node(self, now: float) -> None:
        before = self._node
        if before and now - before.time < _SHORTEST_RATE_SECONDS:
            return
        node = self._node = _Node(now, memory.vmstat(), memory.stalled_seconds())
        self.oom_kills = node.vmstat.oom_kills
        if before:
            self._node_stall = _stall(node.stalled, before.stalled, now - before.time)
            self._node_refaults = (node.vmstat.refaulted - before.vmstat.refaulted) / (now - before.time)
            if node.vmstat.scanned > before.vmstat.scanned:
                self._reclaimed_at = now

    def _read(self, path: str, now: float) -> None:
        account, last = read_account(self._cgroups, path), self._readings.pop(path, None)
        if account is None:
            return
        sizes = account.used, account.cache, account.cold, account.hot
        if last is None:
            self._readings[path] = _Reading(now, account, CgroupMemory(*sizes))
        elif (seconds := now - last.time) < _SHORTEST_RATE_SECONDS:
            self._readings[path] = last._replace(
                use=CgroupMemory(*sizes, last.use.refaults, last.use.thrash, last.use.stall)
            )
        else:
            refaults = max(0, account.refaulted - last.account.refaulted) / seconds
            thrash = max(0, account.thrashed - last.account.thrashed) / seconds
            stall = _stall(account.stalled, last.account.stalled, seconds)
            self._readings[path] = _Reading(now, account, CgroupMemory(*sizes, refaults, thrash, stall))

    def _harm(self, host: HostState, services: dict[str, CgroupMemory]) -> Shortfall | None:
        config, harms = host.config.memory, []
        for path, use in services.items():
            group, refaulting = self._services[path], use.refaults >= config.refault_rate
            # Without PSI for each cgroup, the node's stalls are taken for those of a service that refaults.
            guessed = self._node_stall if use.stall is None and refaulting else None
            stalls = [
                stall for stall in (use.stall, guessed, self._reclaim_stall(group)) if stall is not None
            ]
            harmed = refaulting or max(stalls, default=0.0) >= config.stall_percent / 100
            if harmed and not at_own_limit(self._cgroups, path):
                harms.append(Shortfall(group, max(stalls, default=None), use.refaults))
        return max(harms, key=lambda harm: (harm.stall or 0.0, harm.refaults), default=None)

    def _reclaim_stall(self, group: str) -> float | None:
        """The share of the time that the group's allocations spent in direct reclaim."""
        reading = self._probed(group)
        if not (reading and reading.stalls and reading.seconds):
            return None
        return min(1.0, reading.stalls.direct_reclaim_seconds / reading.seconds)


def _moved(last: MemoryUse, info: Meminfo) -> bool:
    return max(abs(info.available - last.available), abs(info.free - last.free)) > last.share(BAND_PERCENT)


def _stall(total: float | None, before: float | None, seconds: float) -> float | None:
    return None if total is None or before is None else min(1.0, max(0.0, total - before) / seconds)


def _take(turns: deque[str], everyone: list[str], most: int) -> list[str]:
    if len(everyone) <= most:
        return everyone
    if not turns:
        turns.extend(everyone)
    return [turns.popleft() for _ in range(min(most, len(turns)))]
