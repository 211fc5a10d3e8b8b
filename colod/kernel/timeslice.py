"""A thread's time slice, which Linux 6.12 and later let it choose."""

import ctypes
import os
import platform
import struct

_SCHED_SETATTR = {"x86_64": 314, "ppc64le": 355, "aarch64": 274, "riscv64": 274, "loongarch64": 274}
_ATTRIBUTES = struct.Struct("=II8xi4xQ16x")  # sched_attr: size, policy, nice, runtime


def ask_for(seconds: float) -> None:
    """For the calling thread and those that it starts. Its share of the CPU stays the same.

    A waking task preempts one whose slice is longer than its own. Older kernels ignore the request, and a
    policy that an admin has chosen is left alone.
    """
    if (number := _SCHED_SETATTR.get(platform.machine())) and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, nice, round(seconds * 1e9))
        zero = ctypes.c_long(0)
        ctypes.CDLL(None).syscall(ctypes.c_long(number), zero, attributes, zero)
