"""Lets an admin lower the quota of a unit that colod has given a burst.

The kernel refuses a quota below the burst. systemd then keeps the admin's new value, and only logs that it
could not write it. So colod notes a unit's quota before it sets a burst. When the quota has changed since and the
burst was in its way, colod gives the burst up and completes the write.
"""

from collections.abc import Iterable
from contextlib import suppress

from colod.apply.journal import Journal, JournalError, QuotaRecord, ValueRecord
from colod.apply.settings.values import Values
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import BusError, NoSuchUnitError, Systemd
from colod.host.turns import Turns
from colod.model.codecs import DEFAULT_PERIOD_US, Quota
from colod.model.layout import Cgroup
from colod.model.settings import CPU_BURST, CPU_MAX, UINT64_MAX

_UNITS_IN_TURN = 4


class Bursts:
    """`sync` and `undo` block. Any thread may call the others."""

    def __init__(self, cgroups: Cgroups, journal: Journal, systemd: Systemd, values: Values) -> None:
        self.problems: list[str] = []
        self._cgroups = cgroups
        self._journal = journal
        self._systemd = systemd
        self._values = values
        self._watched: dict[str, Cgroup] = {}
        self._turns = Turns[Cgroup]()

    def watch(self, cgroups: Iterable[Cgroup]) -> None:
        """Names all that are to have a burst."""
        self._watched = {cgroup.path: cgroup for cgroup in cgroups if cgroup.unit}

    def ready(self, cgroup: Cgroup) -> bool:
        """Whether it may have its burst yet."""
        return not cgroup.unit or self._journal.get(QuotaRecord, cgroup.path) is not None

    def sync(self) -> None:
        watched, problems = self._watched, []
        dropped = [r.cgroup for r in self._journal.all(QuotaRecord) if r.cgroup.path not in watched]
        self._turns.follow(watched.values())
        in_turn = self._turns.next(_UNITS_IN_TURN)
        for cgroup in {*dropped, *in_turn, *(c for c in watched.values() if not self.ready(c))}:
            try:
                self._check(cgroup, cgroup.path in watched)
            except (BusError, JournalError) as error:
                problems.append(f"{cgroup.unit}: {error}")
        self.problems = problems

    def undo(self) -> list[str]:
        """Call it before the bursts themselves are undone. Returns what could not be done."""
        self.watch(())
        self.sync()
        return self.problems

    def _check(self, cgroup: Cgroup, keep: bool) -> None:
        record, unit = self._journal.get(QuotaRecord, cgroup.path), cgroup.unit or ""
        with suppress(NoSuchUnitError):
            asked = (self._systemd.get(unit, name) for name in ("CPUQuotaPerSecUSec", "CPUQuotaPeriodUSec"))
            now = QuotaRecord(cgroup, "", *asked)
            if record and (record.per_second, record.period) != (now.per_second, now.period):
                with suppress(OSError):  # the unit has ended, or the kernel has another objection
                    self._complete(now)
            if keep:
                self._journal.put(now)
        if record and not keep:
            self._journal.drop(record)

    def _complete(self, asked: QuotaRecord) -> None:
        tree, path = self._cgroups.tree("cpu"), asked.cgroup.path
        if tree is None or asked.per_second == UINT64_MAX:
            return
        period = DEFAULT_PERIOD_US if asked.period == UINT64_MAX else asked.period
        quota = Quota.of(asked.per_second / 1e6, period / 1e6)
        (burst_file,), quota_files = CPU_BURST.files(tree.v1), CPU_MAX.files(tree.v1)
        with self._values.lock(CPU_BURST), self._values.lock(CPU_MAX):
            burst, ours = tree.read(path, burst_file), self._journal.get(ValueRecord, path, CPU_BURST.name)
            if ours and burst in ours.ours and int(burst) > (quota.runtime or 0):
                tree.write(path, burst_file, ours.original)
            current = " ".join(tree.read(path, name) for name in quota_files)
            target = CPU_MAX.codec.format(quota, tree.v1)
            own = self._values.original(CPU_MAX, path)
            if own and own.cores > quota.cores + 1 / quota.period:  # systemd rounds down
                for step in CPU_MAX.codec.steps(current, target, tree.v1):
                    tree.write(path, quota_files[step.file], step.text)
