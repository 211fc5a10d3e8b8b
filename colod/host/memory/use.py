"""Measures the memory of the node, of BE and of the services. While nothing moves, a tick reads only /proc/meminfo."""

import math
import os
from typing import NamedTuple

from msgspec.structs import replace

from colod.control.memory.ceiling import BAND_PERCENT
from colod.control.memory.protection import protect
from colod.control.memory.standing import guards, on_v1
from colod.core.readings.memory import CgroupMemory, MemoryUse, Shortfall
from colod.core.readings.probes import Probed
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import memory
from colod.host.kernel.held import Held
from colod.host.kernel.memory import Meminfo, Vmstat
from colod.host.memory.accounts import Account, at_own_limit, read_account
from colod.host.memory.rereads import generations_on, reread
from colod.host.reader import AlarmFile, Reader, Request
from colod.host.turns import Turns
from colod.model.layout import HostState

_REST_SECONDS = 0.9
_SHORTEST_RATE_SECONDS = 0.15
# Stalls and refaults follow reclaim by up to this long.
_RECLAIM_ECHO_SECONDS = 3.0
_QUIET_SECONDS = 10.0
_REREAD_SECONDS = 2.0
_NEGLIGIBLE_CACHE = 256 << 20  # or less, on a small host
# Reads a second: of BE's cgroups, and of services at rest. While the node suffers, those are read faster.
_BE_READS, _SERVICE_READS, _URGENT_FACTOR = 16, 3, 25


class _Reading(NamedTuple):
    time: float  # of `account`, against which the next rates are taken
    account: Account
    use: CgroupMemory


class _Node(NamedTuple):
    time: float
    vmstat: Vmstat
    stalled: float | None


class MemoryReader(Reader[MemoryUse]):
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._host: HostState | None = None
        self._held = Held()
        self._guards = False  # whether a memory ceiling follows the readings
        self._kernel: dict[str, bool] = {}
        self._be: list[str] = []
        self._services: dict[str, str] = {}  # the group, by path
        self._be_turns, self._service_turns = Turns[str](_BE_READS), Turns[str](_SERVICE_READS)
        self._readings: dict[str, _Reading] = {}
        self._node: _Node | None = None
        self._node_stall: float | None = None
        self._node_refaults = self._vmstat_due = 0.0
        self._reclaimed_at = -math.inf
        self._generations = self._charges_huge = False
        self._rereads: dict[str, tuple[float, int]] = {}  # by path: when, and the bytes

    def read(self, request: Request) -> MemoryUse | None:
        host, now, last, info = request.host, request.now, request.snapshot.memory, memory.meminfo()
        if host is not self._host:
            self._follow(host)
        elif last and not request.urgent and now - last.time < _REST_SECONDS and not _moved(last, info):
            return None
        if self._guards:
            self._read_node(now)

        config = host.config.memory
        short = self._guards and now - self._reclaimed_at <= _RECLAIM_ECHO_SECONDS
        suffering = short and (
            self._node_refaults >= config.refault_mark(info.usable)
            or (self._node_stall or 0.0) >= config.stall_percent / 400
        )
        for path in {
            *(path for path in self._be if path not in self._readings and self._guards),
            *self._be_turns.take(now, _URGENT_FACTOR if self._guards else 1),
            *self._service_turns.take(now, _URGENT_FACTOR if suffering else 1),
        }:
            self._read(path, now, info)

        be, services = self._uses(self._be), self._uses(list(self._services))
        use = MemoryUse(now, info.usable, info.available, info.free, info.swap_free, be)
        use = replace(use, services=services, shmem=info.shmem, **self._kernel)
        if not (self._guards and self._node):
            return use
        protected = protect(host, services, info.available, on_v1(host), info.zfs_hot)
        return replace(
            use,
            protected_cache=protected.cache,
            lows=protected.lows,
            harm=self._harm(host, services, request.snapshot.probes) if short else None,
            oom_kills=self._node.vmstat.oom_kills,
        )

    def _follow(self, host: HostState) -> None:
        layout, tree = host.layout, self._cgroups.tree("memory")
        inside = any(group.has_jobs_inside for group in layout.be_groups())
        self._be = [top.path for top in layout.be_tops() if inside or top is not layout.be]
        self._services = {c.path: group.name for group in layout.service_groups() for c in group.occupied}
        kept = {*self._be, *self._services}
        self._readings = {path: reading for path, reading in self._readings.items() if path in kept}
        self._rereads = {path: each for path, each in self._rereads.items() if path in kept}
        self._generations = guards(host) and generations_on()
        self._charges_huge = host.machine.memory > host.machine.usable_memory and memory.charges_huge_pages()
        self._held = Held()
        self._be_turns.follow(self._be)
        self._service_turns.follow(self._services)
        counted = tree and layout.be and tree.has(layout.be.path, "memory.stat")
        self._kernel = {
            "has_psi": memory.stalled_seconds(self._held) is not None,
            "can_reclaim": not (tree and layout.be and counted) or tree.has(layout.be.path, "memory.reclaim"),
        }
        if guards(host) != self._guards:
            self.close()
            if guards(host):
                memory.stay_resident()
                trigger, self._guards = memory.open_stall_trigger(), True
                self.alarm = None if trigger is None else AlarmFile(trigger, priority=True)
        self._host = host

    def close(self) -> None:
        if self.alarm:
            os.close(self.alarm.fd)
        self.alarm, self._host, self._node, self._guards = None, None, None, False

    def _uses(self, paths: list[str]) -> dict[str, CgroupMemory]:
        return {path: self._readings[path].use for path in paths if path in self._readings}

    def _read_node(self, now: float) -> None:
        before = self._node
        if before and now - before.time < _SHORTEST_RATE_SECONDS:
            return
        stalled = memory.stalled_seconds(self._held)
        # All reclaim counts as a stall, so without one the large vmstat is seldom read.
        quiet = before and stalled is not None and stalled == before.stalled
        if not quiet or now - self._reclaimed_at <= _RECLAIM_ECHO_SECONDS or now >= self._vmstat_due:
            quiet, self._vmstat_due = False, now + _QUIET_SECONDS
        node = self._node = _Node(now, before.vmstat if before and quiet else memory.vmstat(), stalled)
        if before:
            self._node_stall = _stall(node.stalled, before.stalled, now - before.time)
            self._node_refaults = (node.vmstat.refaulted - before.vmstat.refaulted) / (now - before.time)
            if node.vmstat.scanned > before.vmstat.scanned:
                self._reclaimed_at = now

    def _read(self, path: str, now: float, info: Meminfo) -> None:
        account, last = read_account(self._cgroups, path, self._held), self._readings.pop(path, None)
        if account is None:
            return
        use = CgroupMemory(account.used, account.cache, account.cold, account.hot, private=account.private)
        if path in self._services:
            huge = min(account.unnamed, info.total - info.usable) if self._charges_huge else 0
            use = replace(use, used=use.used - huge, huge=huge, hot=self._hot(path, use, now, info.usable))
        if last is None:
            self._readings[path] = _Reading(now, account, use)
        elif (seconds := now - last.time) < _SHORTEST_RATE_SECONDS:
            rates = replace(use, refaults=last.use.refaults, thrash=last.use.thrash, stall=last.use.stall)
            self._readings[path] = last._replace(use=rates)
        else:
            refaults = max(0, account.refaulted - last.account.refaulted) / seconds
            thrash = max(0, account.thrashed - last.account.thrashed) / seconds
            stall = _stall(account.stalled, last.account.stalled, seconds)
            self._readings[path] = _Reading(
                now, account, replace(use, refaults=refaults, thrash=thrash, stall=stall)
            )

    def _hot(self, path: str, use: CgroupMemory, now: float, usable: int) -> int:
        if not self._generations or use.cold < min(usable * BAND_PERCENT / 100, _NEGLIGIBLE_CACHE):
            return use.hot
        if now >= self._rereads.get(path, (-math.inf, 0))[0] + _REREAD_SECONDS:
            self._rereads[path] = now, reread(self._cgroups.primary.pids(path))
        return min(use.cache, use.hot + min(use.cold, self._rereads[path][1]))

    def _harm(
        self, host: HostState, services: dict[str, CgroupMemory], probed: Probed | None
    ) -> Shortfall | None:
        config, harms = host.config.memory, []
        mark = config.refault_mark(host.machine.usable_memory)
        for path, use in services.items():
            group, refaulting = self._services[path], use.refaults >= mark
            # Without PSI for each cgroup, the node's stalls are taken for those of a service that refaults.
            guessed = self._node_stall if use.stall is None and refaulting else None
            stalls = [
                stall for stall in (use.stall, guessed, _reclaim_stall(probed, group)) if stall is not None
            ]
            harmed = refaulting or max(stalls, default=0.0) >= config.stall_percent / 100
            if harmed and not at_own_limit(self._cgroups, path):
                harms.append(Shortfall(group, max(stalls, default=None), use.refaults))
        return max(harms, key=lambda harm: (harm.stall or 0.0, harm.refaults), default=None)


def _reclaim_stall(probed: Probed | None, group: str) -> float | None:
    """The share of the time that the group's allocations spent in direct reclaim."""
    reading = probed.recent[group][-1] if probed and group in probed.recent else None
    if not (reading and reading.stalls and reading.seconds):
        return None
    return min(1.0, reading.stalls.direct_reclaim_seconds / reading.seconds)


def _moved(last: MemoryUse, info: Meminfo) -> bool:
    return max(abs(info.available - last.available), abs(info.free - last.free)) > last.share(BAND_PERCENT)


def _stall(total: float | None, before: float | None, seconds: float) -> float | None:
    return None if total is None or before is None else min(1.0, max(0.0, total - before) / seconds)
