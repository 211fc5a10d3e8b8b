"""Reads how block devices are stacked, and finds the devices that a name or a path stands for."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from colod.core.readings.disks import Disk, Target
from colod.errors import ColodError
from colod.host.kernel import files, mounts

_IN_MEMORY = re.compile(r"z?ram\d+")
_NVME_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")
_CGROUP_WRITEBACK = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs")


class _Node(NamedTuple):
    """A whole device or a partition."""

    key: str
    whole: str
    holders: list[str]


class Devices:
    """The host's block devices at one moment. Any of this can block, on a dead network mount for one."""

    def __init__(self, sys: Path = Path("/sys"), proc: Path = Path("/proc")) -> None:
        self._sys, self._proc = sys, proc
        self._nodes: dict[str, _Node] = {}
        self._parts: dict[str, list[str]] = {}  # by whole device: itself, then its partitions
        self._paths: dict[str, str] = {}  # the drive that each hidden path leads to
        for name in files.names(sys / "block"):
            if path := _NVME_PATH.fullmatch(name):
                self._paths[name] = path[1] + path[2]
            else:
                with suppress(OSError):  # it went away meanwhile
                    self._add(name)
        self._mounts = mounts.parse(files.read(f"{proc}/self/mountinfo"))
        self.disks = {disk.name: disk for disk in map(self._disk, self._stacks())}
        self.on_zfs = tuple(m.point for m in self._mounts if m.kind == "zfs" and "rw" in m.options)

    def _add(self, name: str) -> None:
        folder = self._sys / "block" / name
        if _IN_MEMORY.fullmatch(name) or files.read(f"{folder}/size").strip() == "0":
            return
        parts = [
            folder / part
            for part in files.names(folder)
            if part.startswith(name) and (folder / part / "start").exists()
        ]
        nodes = {
            part.name: _Node(files.read(f"{part}/dev").strip(), name, files.names(part / "holders"))
            for part in (folder, *parts)
        }
        self._nodes |= nodes
        self._parts[name] = list(nodes)

    def _holders(self, name: str) -> list[str]:
        """The devices stacked directly on a partition, or anywhere on a whole device."""
        return [
            h for part in self._parts.get(name, [name]) for h in self._nodes[part].holders if h in self._parts
        ]

    def _volumes(self, name: str) -> set[str]:
        """The whole devices through which work can reach this one."""
        node, parts = self._nodes[name], self._parts.get(name, [])[1:]
        free = not node.holders and (not parts or any(not self._nodes[part].holders for part in parts))
        return ({node.whole} if free else set()).union(*map(self._volumes, self._holders(name)))

    def _stacks(self) -> list[set[str]]:
        stacks = {name: {name} for name in self._parts}
        for name in self._parts:
            for holder in self._holders(name):
                joined = stacks[name] | stacks[holder]
                stacks |= dict.fromkeys(joined, joined)
        return [stack for name, stack in stacks.items() if name == min(stack)]

    def _keys(self, names: set[str]) -> tuple[str, ...]:
        return tuple(self._nodes[name].key for name in sorted(names))

    def _disk(self, stack: set[str]) -> Disk:
        drives = stack.difference(*map(self._holders, stack))
        volumes = set[str]().union(*map(self._volumes, drives))
        parts = {self._nodes[part].key: part for name in sorted(stack) for part in self._parts[name]}
        paths = {name: drive for name, drive in self._paths.items() if drive in drives}
        counting = drives.difference(paths.values()).union(paths)
        return Disk(
            "+".join(sorted(drives)),
            self._keys(drives),
            {self._nodes[name].key: self._keys(self._volumes(name) - {name}) for name in sorted(volumes)},
            tuple(journal for part in parts.values() for journal in self._journal(part)),
            tuple(
                {m.key: m.point for m in reversed(self._mounts) if m.key in parts and _uncovered(m)}.values()
            ),
            all(_text(self._sys / "block" / name / "queue/iostats") != "0" for name in counting),
            any(_text(self._sys / "block" / name / "queue/rotational") == "1" for name in drives),
            {name: self._nodes[drive].key for name, drive in paths.items()},
        )

    def _journal(self, part: str) -> Iterator[tuple[str, int]]:
        if (thread := _text(self._sys / "fs/ext4" / part / "journal_task")).isdigit():
            for name in files.names(self._proc / "fs/jbd2"):
                if name.rpartition("-")[0] == part:
                    yield name, int(thread)

    def resolve(self, device: str) -> Target:
        """Raises ColodError with the reason if nothing there can be limited."""
        by_key = {node.key: name for name, node in self._nodes.items()}
        keys = self._behind(device) if device.startswith("/") else [device]
        if missing := [key for key in keys if key not in by_key]:
            raise ColodError(f"{device} is no disk: there is no device {missing[0]}, or it lies in memory")
        volumes = self._keys(set[str]().union(*(self._volumes(by_key[key]) for key in keys)))
        disks = [disk.name for disk in self.disks.values() if not disk.volumes.keys().isdisjoint(volumes)]
        if not disks:
            raise ColodError(f"{device} is held by a device that cannot be limited")
        if len(disks) > 1:
            raise ColodError(f"{device} is spread over {' and '.join(disks)}; name each of them")
        return Target(disks[0], volumes)

    def _behind(self, path: str) -> list[str]:
        try:
            found = os.stat(path)
        except OSError as error:
            raise ColodError(f"cannot find {path}: {error.strerror}") from None
        if stat.S_ISBLK(found.st_mode):
            return [_key(found.st_rdev)]
        if os.major(found.st_dev):
            return [_key(found.st_dev)]
        mount = mounts.holding(self._mounts, os.path.realpath(path))
        if mount and mount.kind == "btrfs":
            member = os.path.basename(os.path.realpath(mount.source))
            for folder in self._sys.glob("fs/btrfs/*/devices"):
                if member in (names := files.names(folder)):
                    return [self._nodes[name].key for name in names if name in self._nodes]
        if mount and (upper := mounts.upper_folder(mount)) and not Path(upper).is_relative_to(mount.point):
            return self._behind(upper)
        raise ColodError(
            f"{path} is on {mount.kind if mount else 'a filesystem'}, which has no disk to limit"
        )


def _key(number: int) -> str:
    return f"{os.major(number)}:{os.minor(number)}"


def _text(file: Path) -> str:
    try:
        return files.read(str(file)).strip()
    except OSError:
        return ""


def _uncovered(mount: mounts.Mount) -> bool:
    return "rw" in mount.options and (mount.kind not in _CGROUP_WRITEBACK or "data=journal" in mount.options)
