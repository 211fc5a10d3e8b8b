"""How the CPUs were used. Figures are in cores; one that is unknown is None or absent."""

from collections.abc import Iterable

import msgspec

from colod.model.codecs import Quota
from colod.model.layout import Cgroup


class CpuUse(msgspec.Struct, frozen=True):
    time: float  # monotonic seconds
    interval: float  # since the reading before
    busy: float  # all work on the managed CPUs
    be_used: float = 0.0
    cpu_busy: dict[int, float] = {}  # by CPU; only under the cpuset policy
    used: dict[str, float] = {}  # by cgroup path; read in turns, so an entry may be some seconds old

    @property
    def others_used(self) -> float:
        """LS used + system used."""
        return max(0.0, self.busy - self.be_used)

    def used_by(self, cgroups: Iterable[Cgroup]) -> float:
        return sum(self.used.get(cgroup.path, 0.0) for cgroup in cgroups)


class QuotaUse(msgspec.Struct, frozen=True):
    """One cgroup that has a quota."""

    quota: Quota  # the admin's
    most: float  # cores that it may rise to
    throttled: bool = False  # since the last look
    used: float = 0.0


class Quotas(msgspec.Struct, frozen=True):
    """The cgroups that may burst."""

    by_path: dict[str, QuotaUse] = {}  # those that have a quota, the most protected group's first
    unread: frozenset[str] = frozenset()
    can_bank: bool | None = None  # whether the kernel has the burst file; unknown without a quota
