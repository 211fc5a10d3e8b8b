"""Idle classes that are set on each thread: SCHED_IDLE for kernels without `cpu.idle`, and the idle I/O class."""

import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from colod.apply.journal import Journal, JournalError, TasksRecord
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import ioprio, process
from colod.model.layout import Cgroup, is_within


class _Class(NamedTuple):
    """A kind of policy. For each, 0 is the default, and a thread that is gone reads as -1."""

    get: Callable[[int], int]
    put: Callable[[int, int], None]
    idle: int
    yields: Callable[[int], bool]  # whether colod replaces this policy
    rest: float  # seconds between sweeps of one cgroup


def _policy(tid: int) -> int:
    try:
        return os.sched_getscheduler(tid) & ~os.SCHED_RESET_ON_FORK
    except OSError:
        return -1


def _set_policy(tid: int, policy: int) -> None:
    with suppress(OSError):
        flags = os.sched_getscheduler(tid) & os.SCHED_RESET_ON_FORK
        os.sched_setscheduler(tid, policy | flags, os.sched_param(0))


def _io_level(tid: int) -> int:
    """A thread that chose SCHED_IDLE itself keeps the I/O class that goes with it, and so reads as gone."""
    priority = ioprio.get(tid)
    return -1 if not priority and _policy(tid) == os.SCHED_IDLE else priority


# By the name of their records.
_CLASSES = {
    "": _Class(_policy, _set_policy, os.SCHED_IDLE, lambda p: p in (os.SCHED_OTHER, os.SCHED_BATCH), 0.0),
    "io": _Class(ioprio.get, ioprio.put, ioprio.IDLE, lambda p: 0 <= p < ioprio.IDLE, 60.0),
    # SCHED_IDLE brings the idle I/O class with it, unless the thread has another of its own.
    "io level": _Class(
        _io_level, ioprio.put, ioprio.LOWEST, lambda p: p == 0 or ioprio.NORMAL <= p < ioprio.LOWEST, 0.0
    ),
}


class IdleTasks:
    """New threads inherit the policy, so a sweep has only to catch those that joined or changed their own."""

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._due: dict[tuple[Cgroup, str], float] = {}
        self.problems: list[str] = []

    def is_due(self) -> bool:
        return time.monotonic() >= min(self._due.values(), default=math.inf)

    def sync(self, cpu: Iterable[Cgroup], io: Iterable[Cgroup]) -> None:
        """Sweeps the wanted cgroups, and gives the threads of all others their policy back."""
        wanted = dict.fromkeys((cgroup, "io") for cgroup in io)
        for cgroup in cpu:
            names = ("",) if (cgroup, "io") in wanted else ("io level", "")
            wanted |= dict.fromkeys((cgroup, name) for name in names)
        self._due, now = {key: self._due.get(key, 0.0) for key in wanted}, time.monotonic()
        for record in self._journal.all(TasksRecord):
            if (record.cgroup, record.name) not in self._due:
                self.restore(record)
        problems: list[str] = []
        for (cgroup, name), due in self._due.items():
            try:
                if now >= due and self._sweep(cgroup, name, problems):
                    self._due[cgroup, name] = now + _CLASSES[name].rest
            except JournalError as error:
                problems.append(str(error))
        self.problems = problems

    def _sweep(self, cgroup: Cgroup, name: str, problems: list[str]) -> bool:
        """Tells whether the cgroup had any threads, and all of them took the policy."""
        kind = _CLASSES[name]
        policies = {tid: kind.get(tid) for tid in self._cgroups.primary.tids(cgroup.path)}
        record = self._journal.get(TasksRecord, cgroup.path, name)
        if record:
            known = {tid: policy for tid, policy in record.policies.items() if tid in policies}
        else:
            known = {tid: policy for tid, policy in policies.items() if policy == kind.idle}
        known |= {tid: policy for tid, policy in policies.items() if policy and kind.yields(policy)}
        self._journal.put(TasksRecord(cgroup, name, known))
        due = [tid for tid, policy in policies.items() if kind.yields(policy)]
        for tid in due:
            kind.put(tid, kind.idle)
        if refused := [tid for tid in due if kind.yields(kind.get(tid))]:
            what = "I/O class" if name else "scheduling policy"
            problems.append(f"{cgroup.path}: the kernel refused to lower the {what} of thread {refused[0]}")
        return bool(policies) and not refused

    def restore(self, record: TasksRecord) -> None:
        if self._cgroups.primary.inode(record.cgroup.path) == record.cgroup.inode:
            _wake(self._cgroups.primary.tids(record.cgroup.path), record)
        self._journal.drop(record)

    def release(self, pid: int, path: str) -> None:
        """Gives back the policy of one process that is leaving the cgroup at `path`."""
        for record in self._journal.all(TasksRecord):
            if is_within(path, record.cgroup.path):
                with suppress(OSError):
                    _wake(process.threads(pid), record)


def _wake(tids: list[int], record: TasksRecord) -> None:
    kind = _CLASSES[record.name]
    for tid in tids:
        if kind.get(tid) == kind.idle:
            kind.put(tid, record.policies.get(tid, 0))
