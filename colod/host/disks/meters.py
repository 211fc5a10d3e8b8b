"""Measures the I/O of many cgroups, at a cost for each tick that does not grow with their number."""

from collections.abc import Iterable

from colod.core.readings.disks import NOTHING, ByDevice
from colod.host.cgroups.tree import Tree
from colod.host.disks.counters import parse_io_stat, parse_throttle_stats
from colod.host.kernel.held import Held
from colod.host.turns import Turns

_ACTIVE_READS = 16
# A cgroup that did something this recently is read as often as one that is doing something now.
_LINGER_SECONDS = 5.0


def read_counters(tree: Tree, path: str, held: Held, recursive: bool = False) -> ByDevice | None:
    """v2's counters always include the cgroups below."""
    suffix = "_recursive" if recursive else ""
    v1_names = f"blkio.throttle.io_service_bytes{suffix}", f"blkio.throttle.io_serviced{suffix}"
    found = [held.read(f"{tree.directory(path)}/{name}") for name in (v1_names if tree.v1 else ("io.stat",))]
    texts = [each.decode() for each in found if each is not None]
    if len(texts) < len(found):
        return None
    return parse_throttle_stats(*texts) if tree.v1 else parse_io_stat(*texts)


class Meters:
    """Busy cgroups are read at every tick, and the others in turns, so many a second."""

    def __init__(self, resting_reads: int) -> None:
        self.rates: dict[str, ByDevice] = {}  # only what is not zero
        self._readings: dict[str, tuple[float, ByDevice]] = {}
        self._active: dict[str, float] = {}  # when each last did something; the next to be read comes first
        self._turns = Turns[str](resting_reads)
        self._unread: list[str] = []
        self.held = Held()

    def follow(self, paths: Iterable[str]) -> None:
        wanted = dict.fromkeys(paths)
        self.held = Held()
        self._turns.follow(wanted)
        self._unread = [path for path in wanted if path not in self._readings]
        self._readings = {path: reading for path, reading in self._readings.items() if path in wanted}
        self._active = {path: time for path, time in self._active.items() if path in wanted}
        self.rates = {path: rates for path, rates in self.rates.items() if path in wanted}

    def read_some(self, tree: Tree, now: float) -> None:
        new, self._unread = self._unread[:_ACTIVE_READS], self._unread[_ACTIVE_READS:]
        self.read(tree, now, [*list(self._active)[:_ACTIVE_READS], *new, *self._turns.take(now)])

    def read(self, tree: Tree, now: float, paths: Iterable[str]) -> None:
        for path in paths:
            then, before = self._readings.get(path, (None, {}))
            if then == now:
                continue
            self.rates.pop(path, None)
            active_at, counters = self._active.pop(path, None), read_counters(tree, path, self.held)
            if counters is None:
                self._readings.pop(path, None)
                continue
            self._readings[path] = now, counters
            if then is not None and counters != before:
                changed = (key for key, count in counters.items() if count != before.get(key, NOTHING))
                self.rates[path] = {k: counters[k].above(before.get(k, NOTHING), now - then) for k in changed}
                active_at = now
            if active_at is not None and now - active_at < _LINGER_SECONDS:
                self._active[path] = active_at

    def known_still(self, time: float, paths: Iterable[str]) -> None:
        """Notes that these did nothing between their last reading and that time."""
        for path in paths:
            if (reading := self._readings.get(path)) and reading[0] < time and path not in self.rates:
                self._readings[path] = time, reading[1]
