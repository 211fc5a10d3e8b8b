"""Calls that the standard library does not wrap, or not in a Python that was built for an old C library."""

import ctypes
import errno
import os
import platform

_GENERIC = {"bpf": 280, "memfd_create": 279, "perf_event_open": 241}
_NUMBERS = {
    "x86_64": {"bpf": 321, "memfd_create": 319, "perf_event_open": 298},
    "ppc64le": {"bpf": 361, "memfd_create": 360, "perf_event_open": 319},
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
    "loongarch64": _GENERIC,
}.get(platform.machine(), {})
_M_ARENA_MAX = -8

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def syscall(name: str, *arguments: int | bytes) -> int:
    if name not in _NUMBERS:
        raise OSError(errno.ENOSYS, f"colod cannot call {name} on {platform.machine()}")
    words = (value if isinstance(value, bytes) else ctypes.c_long(value) for value in arguments)
    result: int = _libc.syscall(ctypes.c_long(_NUMBERS[name]), *words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def use_one_heap() -> None:
    """glibc gives each thread a heap of its own. Python's threads take turns anyway, so that only wastes memory."""
    _libc.mallopt(_M_ARENA_MAX, 1)
