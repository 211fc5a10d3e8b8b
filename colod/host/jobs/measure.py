"""Measures jobs one by one. That is too dear for the loop's thread."""

import math
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files, memory
from colod.host.kernel.held import Held
from colod.host.memory.accounts import read_private
from colod.model.layout import Job, JobKind
from colod.model.settings import CPU_MAX, CPUSET, Setting

# Of a job with more threads, this many are looked at.
_THREADS_SAMPLED = 128
_MOST_OF_IT = 0.75
# Those that a process gets from its own timers, children and pipes.
_ROUTINE_SIGNALS = sum(
    1 << (getattr(signal, f"SIG{name}") - 1)
    for name in ("ALRM", "CHLD", "IO", "PIPE", "PROF", "URG", "VTALRM")
)


def is_running(cgroups: Cgroups, job: Job) -> bool:
    """False also if its path now belongs to a later run of the unit."""
    return (
        bool(cgroups.primary.pids(job.cgroup.path))
        and cgroups.primary.inode(job.cgroup.path) == job.cgroup.inode
    )


def memory_held(cgroups: Cgroups, job: Job) -> int:
    """What the job's end would make available. Its cache already is, and its files in tmpfs would stay."""
    return freed_by_end(cgroups, job, read_private(cgroups, job.cgroup.path, Held()))


def freed_by_end(cgroups: Cgroups, job: Job, private: int | None) -> int:
    """The same, given the figure of its account."""
    if private is not None and job.kind not in (JobKind.MATCH, JobKind.CGROUP):
        return private
    # What a process allocated before it was moved stays charged to the cgroup that it came from.
    resident = sum(map(memory.private_bytes, cgroups.primary.pids(job.cgroup.path)))
    return max(resident, private or 0)


def is_spread(cgroups: Cgroups, whole: Iterable[Job]) -> bool:
    """Whether a job would still be at work without its largest process."""
    pids = [pid for job in whole for pid in cgroups.primary.pids(job.cgroup.path)]
    sizes = [memory.private_bytes(pid) for pid in pids[:_THREADS_SAMPLED]]
    return max(sizes, default=0) < sum(sizes) * _MOST_OF_IT


def oom_kills(cgroups: Cgroups, path: str) -> int:
    """How many processes the kernel has killed so far in a cgroup and below it."""
    count = 0
    if tree := cgroups.tree("memory"):
        for below in tree.walk(path) if tree.v1 else [path]:
            with suppress(OSError):
                text = tree.read(below, "memory.oom_control" if tree.v1 else "memory.events")
                count += files.keyed(text).get("oom_kill", 0)
    return count


def runnable_threads(cgroups: Cgroups, path: str) -> float:
    """A thread that waits for a CPU or for its quota is as runnable as one that runs."""
    tids = cgroups.primary.tids(path)
    sampled, count = tids[:: math.ceil(len(tids) / _THREADS_SAMPLED) or 1], 0
    for tid in sampled:
        with suppress(OSError):
            count += files.read(f"/proc/{tid}/task/{tid}/stat").rpartition(") ")[2].startswith("R")
    return count * len(tids) / len(sampled) if sampled else 0.0


def pending_signals(cgroups: Cgroups, job: Job) -> frozenset[tuple[int, int]]:
    """The signals from outside that wait for a job's oldest processes, each with the PID."""
    found: set[tuple[int, int]] = set()
    for pid in sorted(cgroups.primary.pids(job.cgroup.path))[:_THREADS_SAMPLED]:
        with suppress(OSError):
            pending = files.read(f"/proc/{pid}/status").partition("\nShdPnd:")[2].split(maxsplit=1)[0]
            mask = int(pending, 16) & ~_ROUTINE_SIGNALS
            found |= {(pid, bit + 1) for bit in range(mask.bit_length()) if mask >> bit & 1}
    return frozenset(found)


def cpu_limit(cgroups: Cgroups, path: str) -> float:
    """The cores that the kernel lets a cgroup use, whichever policy set them."""
    quota, cpus = _value(cgroups, CPU_MAX, path), _value(cgroups, CPUSET, path)
    return float(min(quota.cores, len(cpus) or math.inf))


def _value(cgroups: Cgroups, setting: Setting[Any], path: str) -> Any:
    with suppress(OSError):
        if tree := cgroups.tree(setting.controller):
            return setting.codec.parse(" ".join(tree.read(path, n) for n in setting.files(tree.v1)), tree.v1)
    return setting.default
