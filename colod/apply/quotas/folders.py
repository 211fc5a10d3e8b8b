"""Puts a folder in a project and limits that, and takes both back."""

import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

from msgspec.structs import replace

from colod.apply.journal import FolderQuotaRecord, Journal
from colod.errors import ColodError
from colod.host.kernel import mounts, projects
from colod.model.layout import Cgroup

MOST_FILES = 100_000
_RECOUNT_SECONDS = 3600.0
# colod's own projects lie far from those that people number by hand. Each follows from its folder's path.
_FIRST_PROJECT, _PROJECTS = 0x6C000000, 1 << 24
_ENABLE = {
    "xfs": "mount it with prjquota",
    "ext4": "unmount it, run `tune2fs -O project,quota` on its device, and mount it with prjquota",
}


def _own_project(folder: str) -> int:
    return _FIRST_PROJECT + zlib.crc32(os.fsencode(folder)) % _PROJECTS


@contextmanager
def _opened(folder: str) -> Iterator[tuple[int, str]]:
    """Its descriptor and its device. Under its unit, colod's own view of every mount is read-only."""
    root = "/proc/1/root" if "INVOCATION_ID" in os.environ else ""
    fd = os.open(root + folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if (real := os.readlink(f"/proc/self/fd/{fd}")) != folder:
            raise ColodError(
                f"it is a link to {real}, and whoever owns a link can change it", "name that folder"
            )
        mount = mounts.holding(mounts.of(1 if root else "self"), folder)
        if mount is None or mount.kind not in _ENABLE:
            raise ColodError(
                f"it is on {mount and mount.kind}, which has no project quotas", "use XFS or ext4"
            )
        if not projects.is_enforced(mount.source):
            raise ColodError(f"{mount.point} does not enforce project quotas", _ENABLE[mount.kind])
        yield fd, mount.source
    finally:
        os.close(fd)


def limit(journal: Journal, folder: str, size: int, too_large: dict[str, float]) -> None:
    """A folder that is in a project already stays there, and that project's limit is only lowered.

    `too_large` remembers when each folder was found to be so.
    """
    with _opened(folder) as (fd, device):
        own, known = _own_project(folder), journal.get(FolderQuotaRecord, folder)
        project = (found := projects.project_of(fd)) or own
        if known and known.project != project:
            lift(journal, folder, forget=True)
            known = None
        if not found and _is_too_large(fd, folder, too_large):
            hint = "put it in a project yourself, with `chattr -R +P -p NUMBER`"
            raise ColodError(
                f"it holds more than {MOST_FILES} files, and marking them would load the disk", hint
            )
        now = projects.limits(device, project)[0]
        original = 0 if project == own else known.original if known and now in known.ours else now
        wanted = min(size >> 12 << 2, original or size)  # in KiB; filesystems round to whole blocks
        labelled = bool(found) and (known is None or known.labelled)
        record = FolderQuotaRecord(Cgroup(folder), "", device, project, original, (now, wanted), labelled)
        if record != known:
            journal.put(record)
            if not labelled:
                _move_all(fd, 0, own)
            projects.set_limit(device, project, wanted)
            journal.put(replace(record, ours=(projects.limits(device, project)[0], wanted), labelled=True))


def _is_too_large(fd: int, folder: str, found_at: dict[str, float]) -> bool:
    if folder not in found_at or time.monotonic() > found_at[folder] + _RECOUNT_SECONDS:
        if sum(1 for _ in islice(_entries(fd), MOST_FILES + 1)) <= MOST_FILES:
            return False
        found_at[folder] = time.monotonic()
    return True


def lift(journal: Journal, folder: str, forget: bool) -> None:
    """Unless it is to `forget` the folder, the files stay in their project, which spares the next start a walk."""
    if (record := journal.get(FolderQuotaRecord, folder)) is None:
        return
    with ExitStack() as stack:
        try:
            fd, device = stack.enter_context(_opened(folder))
        except (
            FileNotFoundError,
            NotADirectoryError,
            ColodError,
        ):  # it was moved, or its filesystem has gone
            fd, device = None, record.device
        enforced = os.path.exists(device) and projects.is_enforced(device)
        if enforced and projects.limits(device, record.project)[0] in record.ours:
            projects.set_limit(device, record.project, record.original)
        if record.project == _own_project(folder) or not enforced:
            if not forget and (record.labelled or fd is None):
                return
            if fd is not None:
                journal.put(replace(record, labelled=False))
                _move_all(fd, record.project, 0)
    journal.drop(record)


def _entries(top: int) -> Iterator[tuple[int, str, bool]]:
    """Each folder, and each file that has no other name, as its parent's descriptor and its name there."""
    device = os.fstat(top).st_dev
    for _, folders, names, fd in os.fwalk(dir_fd=top):
        if os.fstat(fd).st_dev != device:
            folders.clear()
            continue
        yield fd, ".", True
        for name in names:
            with suppress(FileNotFoundError):
                found = os.stat(name, dir_fd=fd, follow_symlinks=False)
                if stat.S_ISREG(found.st_mode) and found.st_nlink == 1:
                    yield fd, name, False


def _move_all(top: int, old: int, new: int) -> None:
    for parent, name, is_folder in _entries(top):
        try:
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except OSError:  # it has gone, or is something else by now
            continue
        try:
            projects.move(fd, old, new, is_folder)
        except OSError:
            if is_folder:
                raise
        finally:
            os.close(fd)
