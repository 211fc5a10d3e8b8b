"""Finds the quotas of the groups that may burst, and sees when they run out."""

import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from colod.control.burst.rise import Candidate, candidates
from colod.core.readings.cpu import Quotas, QuotaUse
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files
from colod.host.reader import Reader, Request
from colod.host.turns import Turns
from colod.model.codecs import Quota
from colod.model.layout import lineage
from colod.model.settings import CPU_BURST

# Reads a second: of cgroups that had a quota when last read, and of the rest.
_LIMITED_READS, _OTHER_READS = 40, 10


class _Reading(NamedTuple):
    at: float
    throttles: int
    seconds: float | None
    sample: QuotaUse


class QuotasReader(Reader[Quotas]):
    """Its cost is bounded, however many cgroups there are."""

    def __init__(self, cgroups: Cgroups, own_quota: Callable[[str], Quota | None]) -> None:
        """`own_quota` gives the quota that a cgroup would have without colod."""
        self._cgroups = cgroups
        self._own_quota = own_quota
        self._candidates: dict[str, Candidate] = {}
        self._unread: list[str] = []
        self._can_bank: bool | None = None
        self._readings: dict[str, _Reading] = {}
        self._limited, self._others = Turns[str](_LIMITED_READS), Turns[str](_OTHER_READS)

    def read(self, request: Request) -> Quotas:
        if (wanted := candidates(request.host)) is not self._candidates:
            self._follow(wanted)
        self._limited.follow(self._readings)
        self._others.follow(path for path in wanted if path not in self._readings)
        new, self._unread = self._unread[:_OTHER_READS], self._unread[_OTHER_READS:]
        due = {*new, *self._limited.take(request.now), *self._others.take(request.now)}
        for path in due:
            if reading := self._read(path, self._readings.pop(path, None), request.now):
                self._readings[path] = reading
        found = ((path, self._readings[path].sample) for path in wanted if path in self._readings)
        by_path = {
            path: sample if path in due else replace(sample, throttled=False) for path, sample in found
        }
        return Quotas(by_path, frozenset(self._unread), self._can_bank)

    def _follow(self, wanted: dict[str, Candidate]) -> None:
        same = {p for p, old in self._candidates.items() if p in wanted and wanted[p].cgroup == old.cgroup}
        read = same.difference(self._unread)
        self._candidates, self._unread = wanted, [path for path in wanted if path not in read]
        self._readings = {path: reading for path, reading in self._readings.items() if path in same}

    def close(self) -> None:
        self._follow({})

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
            self._can_bank = tree.has(path, CPU_BURST.files(tree.v1)[0])
        elif seconds is not None and last.seconds is not None:
            used = max(0.0, seconds - last.seconds) / (now - last.at)
        # More than an ancestor allows is of no use, and v1 refuses it.
        above = min((self._quota(level).cores for level in lineage(path)[:-1]), default=math.inf)
        most = min(above, quota.cores * self._candidates[path].factor)
        throttled = last is not None and throttles > last.throttles
        return _Reading(now, throttles, seconds, QuotaUse(quota, most, throttled, used))

    def _quota(self, path: str) -> Quota:
        return self._own_quota(path) or Quota()
