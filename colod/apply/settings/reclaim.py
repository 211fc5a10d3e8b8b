"""Asks the kernel to take pages from a cgroup. Nothing is left changed, so there is nothing to undo."""

import errno
from contextlib import suppress

from colod.host.cgroups.mounts import Cgroups

FILE = "memory.reclaim"


def reclaim_cache(cgroups: Cgroups, path: str, amount: int) -> None:
    """Blocks while the kernel works. Getting less than `amount` is no error."""
    tree = cgroups.tree("memory")
    if tree is None:
        return
    # A kernel that does not know the option takes cold cache first anyway.
    for request in (f"{amount} swappiness=0", str(amount)):
        try:
            tree.write(path, FILE, request)
        except OSError as error:
            if error.errno == errno.EINVAL:
                continue
        return


def page_out(cgroups: Cgroups, path: str, amount: int) -> None:
    """Takes any pages. v1 can take only all of them."""
    if tree := cgroups.tree("memory"):
        with suppress(OSError):
            tree.write(path, *(("memory.force_empty", "0") if tree.v1 else (FILE, str(amount))))
