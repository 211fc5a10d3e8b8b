"""Gives this process, and the command that it becomes, lxcfs's view of /proc."""

import ctypes
import os

from colod.errors import ColodError
from colod.host import lxcfs
from colod.model.status import NO_LXCFS

_NEW_MOUNTS = 0x20000
_BIND, _ALL_BELOW, _FOLLOWS_HOST = 0x1000, 0x4000, 0x80000


def enter() -> None:
    """The host's later mounts still reach the command, and the command's own do not reach the host."""
    if not (point := lxcfs.point()):
        raise ColodError(*NO_LXCFS)
    if os.geteuid():
        raise ColodError(
            "only root can give a command its own /proc", "use sudo, or a unit with colod's drop-in"
        )
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source: str, target: str, flags: int) -> None:
        if libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(flags), None):
            raise OSError(code := ctypes.get_errno(), os.strerror(code))

    try:
        present = [file for file in lxcfs.FILES if os.path.exists(file) and os.path.exists(point + file)]
        if not present:
            raise ColodError(f"lxcfs does not answer at {point}", "restart it")
        if libc.unshare(_NEW_MOUNTS):
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        mount("none", "/", _ALL_BELOW | _FOLLOWS_HOST)
        for file in present:
            mount(point + file, file, _BIND)
    except OSError as error:
        raise ColodError(f"cannot give the command its own /proc: {error.strerror}") from None
