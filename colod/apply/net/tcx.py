"""Attaches a program to a link without a qdisc, which Linux can do from 6.6 on. That interrupts no traffic."""

import struct

from colod.host.kernel.syscalls import syscall

_LINK_CREATE, _TCX_INGRESS = 28, 46


def attach_ingress(program: int, index: int) -> int | None:
    """Returns the descriptor that keeps it attached, or None if the kernel will not."""
    request = struct.pack("=4I", program, index, _TCX_INGRESS, 0)
    try:
        return syscall("bpf", _LINK_CREATE, request, len(request))
    except OSError:
        return None
