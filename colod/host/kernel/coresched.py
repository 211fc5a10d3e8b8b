"""Core scheduling: threads share a physical core at the same moment only if they have the same cookie.

Each call is about one thread, and 0 is the calling one. All but `available` may raise OSError.
"""

import ctypes
import os

_PR_SCHED_CORE = 62
_GET, _CREATE, _SHARE_TO, _SHARE_FROM = range(4)
_ONE_THREAD = 0

_libc = ctypes.CDLL(None, use_errno=True)


def prctl(command: int, tid: int, scope: int, address: int) -> None:
    if _libc.prctl(_PR_SCHED_CORE, *map(ctypes.c_ulong, (command, tid, scope, address))) < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def available() -> bool:
    """The kernel refuses with EINVAL if it was built without, and with ENODEV while SMT is off."""
    try:
        cookie(0)
    except OSError:
        return False
    return True


def cookie(tid: int) -> int:
    """A number that stands for the thread's cookie; 0 for none."""
    found = ctypes.c_uint64()
    prctl(_GET, tid, _ONE_THREAD, ctypes.addressof(found))
    return found.value


def create() -> None:
    prctl(_CREATE, 0, _ONE_THREAD, 0)


def give(tid: int) -> None:
    """Gives a thread the caller's cookie. That is also the only way to clear one."""
    prctl(_SHARE_TO, tid, _ONE_THREAD, 0)


def take(tid: int) -> None:
    prctl(_SHARE_FROM, tid, _ONE_THREAD, 0)
