"""A thread's time slice, which Linux 6.12 and later let it choose."""

import ctypes
import os
import platform
import struct

_SCHED_SETATTR = {"x86_64": 314, "ppc64le": 355, "aarch64": 274, "riscv64": 274, "loongarch64": 274}
_ATTRIBUTES = struct.Struct("=II8xi4xQ16x")  # sched_attr: size, policy, nice, runtime


def ask_for(seconds: float, tid: int = 0) -> None:
    """For one thread, by default the caller's, and those that it starts. Its share of the CPU stays the same.

    0 is the default. Older kernels ignore the request, and a
    policy that an admin has chosen is left alone.
    """
    if (number := _SCHED_SETATTR.get(platform.machine())) and os.sched_getscheduler(tid) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, tid)
        attributes = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, nice, round(seconds * 1e9))
        ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.c_long(tid), attributes, ctypes.c_long(0))
