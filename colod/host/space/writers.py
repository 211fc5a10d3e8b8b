"""Finds who writes to a filesystem, from the files that processes have open. The kernel keeps no such account."""

import math
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files, mounts
from colod.host.kernel.mounts import Mount
from colod.host.space.filesystems import name_of
from colod.model.layout import HostState, Job, wholes

_MOST_PROCESSES, _MOST_FILES = 256, 4096  # of a job or a service
_SEEN_SECONDS = 10.0  # a job that makes small files has one open only now and then
_FDINFO = re.compile(r"flags:\s+(\d+)\nmnt_id:\s+(\d+)")
_WRITTEN = re.compile(r"\nwrite_bytes: (\d+)")


class Added(NamedTuple):
    size: int  # bytes
    creates: bool  # it keeps making new files there


class _Seen(NamedTuple):
    at: float
    written: int  # so far, anywhere
    unspent: float  # lately, without making a file larger; a job may allocate room ahead of its writes
    sizes: dict[tuple[str, int], int]  # of its open files, by filesystem and inode
    created_at: dict[str, tuple[float, ...]]  # the last two times that it had a new file there


class _Tables:
    """The mounts that each process sees, for one search."""

    def __init__(self, ours: Sequence[Mount]) -> None:
        self._ours = ours
        self._known: dict[tuple[str, str], list[Mount]] = {}
        self._names: dict[str, str | None] = {}  # by id, which is unique among all namespaces
        # A process may have a file from before it changed its root or its namespace.
        with suppress(OSError):
            self._learn(mounts.of(1))

    def _learn(self, table: list[Mount]) -> list[Mount]:
        self._names |= {
            mount.id: name_of(mount, self._ours) for mount in table if mount.id not in self._names
        }
        return table

    def _of(self, pid: int) -> list[Mount]:
        if (
            view := (os.readlink(f"/proc/{pid}/ns/mnt"), os.readlink(f"/proc/{pid}/root"))
        ) not in self._known:
            self._known[view] = self._learn(mounts.of(pid))
        return self._known[view]

    def _name(self, pid: int, mount_id: str) -> str | None:
        if mount_id not in self._names:
            self._of(pid)
        return self._names.get(mount_id)

    def writing(self, pids: Iterable[int]) -> Iterator[tuple[str, str]]:
        """The filesystem and the link in /proc of each file that is open for writing."""
        for pid, fd in islice(((p, fd) for p in pids for fd in files.names(f"/proc/{p}/fd")), _MOST_FILES):
            with suppress(OSError):
                info = _FDINFO.search(files.read(f"/proc/{pid}/fdinfo/{fd}"))
                if info and int(info[1], 8) & os.O_ACCMODE and (name := self._name(pid, info[2])):
                    yield name, f"/proc/{pid}/fd/{fd}"

    def working_in(self, pid: int) -> str | None:
        with suppress(OSError):
            return name_of(mounts.holding(self._of(pid), os.readlink(f"/proc/{pid}/cwd")), self._ours)
        return None


def of_services(cgroups: Cgroups, host: HostState, ours: Sequence[Mount]) -> dict[str, str]:
    """A service for each filesystem on which one has a file open for writing, or its working folder."""
    tables, found = _Tables(ours), dict[str, str]()
    for group in host.layout.service_groups():
        pids = [pid for each in group.occupied for pid in cgroups.primary.pids(each.path)][:_MOST_PROCESSES]
        names = {*(name for name, _ in tables.writing(pids)), *map(tables.working_in, pids)}
        found |= {name: group.name for name in names if name}
    return found


class JobWriters:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._seen: dict[Job, _Seen] = {}

    def added(self, host: HostState, ours: Sequence[Mount], now: float) -> dict[str, dict[Job, Added]]:
        """Since the last call, by filesystem."""
        tables, before, self._seen = _Tables(ours), self._seen, {}
        found: dict[str, dict[Job, Added]] = defaultdict(dict)
        for job, parts in wholes(host).items():
            members = (pid for each in (job, *parts) for pid in self._cgroups.primary.pids(each.cgroup.path))
            pids = list(islice(members, _MOST_PROCESSES))
            seen = _Seen(now, sum(map(_written, pids)), 0.0, dict(_sizes(tables.writing(pids))), {})
            self._seen[job], added = _compared(before.get(job, seen), seen)
            for name, each in added.items():
                found[name][job] = each
        return found


def _compared(old: _Seen, new: _Seen) -> tuple[_Seen, dict[str, Added]]:
    """A file that stays open shows its growth, which counts as far as the job has written: others may share the file.

    The rest of what it wrote goes to the filesystems on which it has made files.
    """
    created_at = {name: times for name, times in old.created_at.items() if new.at - times[-1] < _SEEN_SECONDS}
    for name in {name for name, _ in new.sizes.keys() - old.sizes.keys()}:
        created_at[name] = (*created_at.get(name, ())[-1:], new.at)
    grown = dict.fromkeys(created_at, 0)
    for file in new.sizes.keys() & old.sizes.keys():
        grown[file[0]] = grown.get(file[0], 0) + max(0, new.sizes[file] - old.sizes[file])
    written, growth = max(0, new.written - old.written), sum(grown.values())
    credit = written + old.unspent * math.exp((old.at - new.at) / _SEEN_SECONDS)
    own, rest = min(1.0, credit / (growth or 1)), max(0, written - growth) / (len(created_at) or 1)
    added = {
        name: Added(int(size * own + rest * (name in created_at)), len(created_at.get(name, ())) > 1)
        for name, size in grown.items()
    }
    return new._replace(unspent=max(0.0, credit - growth), created_at=created_at), added


def _sizes(open_files: Iterable[tuple[str, str]]) -> Iterator[tuple[tuple[str, int], int]]:
    for name, link in open_files:
        with suppress(OSError):
            if stat.S_ISREG((found := os.stat(link)).st_mode):
                yield (name, found.st_ino), found.st_blocks * 512


def _written(pid: int) -> int:
    """With what its ended children wrote."""
    with suppress(OSError):
        return int(found[1]) if (found := _WRITTEN.search(files.read(f"/proc/{pid}/io"))) else 0
    return 0
