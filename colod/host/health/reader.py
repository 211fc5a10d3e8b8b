"""Reads the host's health figures, and those of a few groups each time."""

import math
import os

from colod.config.health import Health as HealthTable
from colod.control.health.controller import watched
from colod.core.readings.health import FIGURES, Health, Series
from colod.host.cgroups.mounts import Cgroups
from colod.host.health import parsers
from colod.host.health.counted import Counted
from colod.host.kernel import files
from colod.host.kernel.held import Held
from colod.host.reader import Reader, Request
from colod.host.turns import Turns
from colod.model.layout import GroupLayout, HostState

_GROUPS_EACH_TIME = 4
_MOST_CGROUPS = 16  # of a group
_MOST_DEVICES = 32
_SURVEY_SECONDS = 60.0


class HealthReader(Reader[Health]):
    blocks = True
    rest_seconds = 0.5

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._counted: Counted | None = None
        self.close()

    def close(self) -> None:
        if self._counted:
            self._counted.close()
        self._counted = None
        self._config: HealthTable | None = None
        self._host: HostState | None = None
        self._uncounted: str | None = None
        self._held, self._turns = Held(), Turns[str]()
        self._totals: dict[str, dict[tuple[str, str], float]] = {}  # by group, then by cgroup and figure
        self._commits: dict[str, int] = {}
        self._waiting: dict[
            str, tuple[int, float]
        ] = {}  # by drive: the requests it had ended, and since when
        self._drives: list[str] = []
        self._surveyed_at = -math.inf

    def read(self, request: Request) -> Health:
        host, now = request.host, request.now
        if host is not self._host:
            self._follow(host)
        values = self._survey(now) if now >= self._surveyed_at + _SURVEY_SECONDS else {}
        values |= self._counted.gains(host) if self._counted else {}
        counted = [series.figure for series in values if not series.group and FIGURES[series.figure].adds_up]
        values |= self._grown("", {"": self._of_host()}) | self._journals() | self._hung(now)
        for name in self._turns.next(_GROUPS_EACH_TIME):
            group = host.layout.groups[name]
            values |= self._grown(name, self._of_group(group))
            values = {Series(figure, name): 0.0 for figure in self._by_group(counted, group)} | values
        return Health(now, values, self._uncounted)

    def _follow(self, host: HostState) -> None:
        if (config := host.config.health) != self._config:
            self.close()
            try:
                self._counted = Counted(self._cgroups, config.slow_request) if config.ebpf else None
            except OSError as error:
                self._uncounted = error.strerror
        self._host, self._config, names = host, config, watched(host)
        self._turns.follow(names)
        self._totals = {name: each for name, each in self._totals.items() if not name or name in names}

    def _by_group(self, counted: list[str], group: GroupLayout) -> list[str]:
        """A request belongs to the nearest cgroup that is under the io controller."""
        tree = self._cgroups.unified
        has_io = tree and any(tree.has(each.path, "io.stat") for each in group.cgroups[:_MOST_CGROUPS])
        return [figure for figure in counted if tree and (has_io or figure != "slow_requests")]

    def _survey(self, now: float) -> dict[Series, float]:
        """v1 does not count its dying cgroups, so the living ones are."""
        self._surveyed_at, tree = now, self._cgroups.tree("memory")
        drives = (name for name in files.names("/sys/block") if os.path.exists(f"/sys/block/{name}/device"))
        self._drives = list(drives)[:_MOST_DEVICES]
        if (
            tree
            and tree.v1
            and tree.root == "/"
            and (known := parsers.memory_cgroups(self._held.text("/proc/cgroups")))
        ):
            return {Series("dying_cgroups"): max(0, known - sum(1 for _ in tree.walk("/")))}
        return {}

    def _of_host(self) -> dict[str, float]:
        text, memory = self._held.text, self._cgroups.tree("memory")
        found = parsers.keyed(files.read("/proc/vmstat"), parsers.VMSTAT)
        found |= parsers.cpu(text("/proc/stat")) | parsers.tcp(text("/proc/self/net/snmp"))
        if (tree := self._cgroups.unified) and not (memory and memory.v1):
            found |= parsers.keyed(text(f"{tree.directory('/')}/cgroup.stat"), parsers.CGROUP_STAT)
        return found

    def _of_group(self, group: GroupLayout) -> dict[str, dict[str, float]]:
        unified, memory = self._cgroups.unified, self._cgroups.tree("memory")
        sources = (
            (memory, "memory.stat", parsers.MEMORY_STAT_V1 if memory and memory.v1 else parsers.MEMORY_STAT),
            (unified, "cpu.stat", parsers.CPU_STAT),
            (None if unified else self._cgroups.tree("cpuacct"), "cpuacct.stat", parsers.CPUACCT_STAT),
            (unified, "cgroup.stat", parsers.CGROUP_STAT),
        )
        found: dict[str, dict[str, float]] = {}
        for cgroup in group.cgroups[:_MOST_CGROUPS]:
            figures = found[cgroup.path] = {}
            for tree, name, rows in sources:
                try:
                    figures |= parsers.keyed(tree.read(cgroup.path, name), rows) if tree else {}
                except OSError:
                    continue
        return found

    def _grown(self, group: str, parts: dict[str, dict[str, float]]) -> dict[Series, float]:
        """Adds up the parts' levels, and the growth of their totals. A unit that restarts begins at 0 again."""
        before, found = self._totals.get(group, {}), dict[Series, float]()
        totals = self._totals[group] = {}
        for part, figures in parts.items():
            for figure, value in figures.items():
                if FIGURES[figure].adds_up:
                    totals[part, figure], old = value, before.get((part, figure), value)
                    value -= old if old <= value else 0
                found[Series(figure, group)] = found.get(Series(figure, group), 0.0) + value
        return found

    def _journals(self) -> dict[Series, float]:
        """The average stays as it is while nothing is committed, so it then counts as 0."""
        before, self._commits, found = self._commits, {}, {}
        for name in files.names("/proc/fs/jbd2")[:_MOST_DEVICES]:
            if state := parsers.journal(Held().text(f"/proc/fs/jbd2/{name}/info")):
                self._commits[name], series = (
                    state[0],
                    Series("journal_commit", device=name.rpartition("-")[0]),
                )
                found[series] = state[1] if before.get(name) != state[0] else 0.0
        return found

    def _hung(self, now: float) -> dict[Series, float]:
        ended, before = parsers.in_flight(files.read("/proc/diskstats")), self._waiting
        self._waiting = {
            name: before[name] if name in before and before[name][0] == ended[name] else (ended[name], now)
            for name in self._drives
            if name in ended
        }
        return {
            Series("disk_hung", device=name): now - self._waiting.get(name, (0, now))[1]
            for name in self._drives
        }
