"""Tells which local filesystem a mount writes to."""

from collections.abc import Sequence

from colod.host.kernel import mounts
from colod.host.kernel.mounts import Mount

# Asking any other kind for its size may wait for a server.
_LOCAL = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs")


def name_of(mount: Mount | None, ours: Sequence[Mount]) -> str | None:
    """The same for all mounts that share their free space. `ours` are those of colod's own namespace."""
    if mount and (upper := mounts.upper_folder(mount)):
        mount = mounts.holding([each for each in ours if each.kind != "overlay"], upper)
    if mount is None or mount.kind not in _LOCAL or "rw" not in mount.options:
        return None
    return mount.source.partition("/")[0] if mount.kind == "zfs" else mount.key


def points(ours: Sequence[Mount]) -> dict[str, str]:
    """Each filesystem's shortest mount point that nothing hides, by its name."""
    found: dict[str, str] = {}
    for mount in sorted({each.point: each for each in ours}.values(), key=lambda each: len(each.point)):
        if mount.kind in _LOCAL and (name := name_of(mount, ours)):
            found.setdefault(name, mount.point)
    return found
