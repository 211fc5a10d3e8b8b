"""Finds the quotas of the groups that may burst, and sees when they run out."""

import math
from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from colod.apply.settings.values import Values
from colod.control.burst.rise import QuotaUse
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files
from colod.model.codecs import Quota
from colod.model.layout import Cgroup, lineage
from colod.model.settings import CPU_BURST, CPU_MAX

# Reads in one tick: of cgroups that had a quota when last read, and of the rest.
_LIMITED_READS, _OTHER_READS = 8, 2


class Candidate(NamedTuple):
    group: str
    cgroup: Cgroup
    factor: float


class _Reading(NamedTuple):
    at: float
    throttles: int
    seconds: float | None
    sample: QuotaUse


class Sensor:
    """Its cost for each tick is bounded, however many cgroups there are."""

    def __init__(self, cgroups: Cgroups, values: Values) -> None:
        self.candidates: dict[str, Candidate] = {}
        self.unread: frozenset[str] = frozenset()
        self.can_bank: bool | None = None  # whether the kernel has the burst file; unknown without a quota
        self._cgroups = cgroups
        self._values = values
        self._readings: dict[str, _Reading] = {}
        self._limited: deque[str] = deque()
        self._others: deque[str] = deque()

    def follow(self, candidates: dict[str, Candidate]) -> None:
        same = {
            path
            for path, old in self.candidates.items()
            if path in candidates and candidates[path].cgroup == old.cgroup
        }
        self.unread = frozenset(candidates.keys() - same | self.unread & same)
        self.candidates = candidates
        self._readings = {path: reading for path, reading in self._readings.items() if path in same}
        self._limited = deque(path for path in self._limited if path in same)
        self._others = deque([*self.unread, *(p for p in self._others if p in same and p not in self.unread)])

    def sample(self, now: float) -> dict[str, QuotaUse]:
        """Every cgroup that has a quota, in the order of the candidates."""
        if not self._limited:
            self._limited.extend(self._readings)
        if not self._others:
            self._others.extend(path for path in self.candidates if path not in self._readings)
        due = {
            turns.popleft()
            for turns, most in ((self._limited, _LIMITED_READS), (self._others, _OTHER_READS))
            for _ in range(min(most, len(turns)))
        }
        for path in due:
            last = self._readings.pop(path, None)
            if reading := self._read(path, last, now):
                self._readings[path] = reading
        self.unread -= due
        found = ((path, self._readings[path].sample) for path in self.candidates if path in self._readings)
        return {path: sample if path in due else replace(sample, throttled=False) for path, sample in found}

    def _read(self, path: str, last: _Reading | None, now: float) -> _Reading | None:
        tree, quota = self._cgroups.tree("cpu"), self._quota(path)
        if tree is None or quota.runtime is None:
            return None
        try:
            throttles = files.keyed(tree.read(path, "cpu.stat"))["nr_throttled"]
        except (OSError, KeyError):
            return None
        seconds, used = self._cgroups.cpu_seconds(path), 0.0
        if last is None:
            self.can_bank = tree.has(path, CPU_BURST.files(tree.v1)[0])
        elif seconds is not None and last.seconds is not None:
            used = max(0.0, seconds - last.seconds) / (now - last.at)
        # More than an ancestor allows is of no use, and v1 refuses it.
        above = min((self._quota(level).cores for level in lineage(path)[:-1]), default=math.inf)
        most = min(above, quota.cores * self.candidates[path].factor)
        throttled = last is not None and throttles > last.throttles
        return _Reading(now, throttles, seconds, QuotaUse(quota, most, throttled, used))

    def _quota(self, path: str) -> Quota:
        return self._values.original(CPU_MAX, path) or Quota()
