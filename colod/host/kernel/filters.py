"""Tells whether a cgroup has BPF programs that decide what its processes may do."""

import ctypes
import errno
import os
import struct

from colod.host.kernel.syscalls import syscall

_PROG_QUERY = 16
# Packets in and out, sockets being made, devices, bind and connect for IPv4 and IPv6, and sysctls.
_ATTACH_TYPES = (0, 1, 2, 6, 8, 9, 10, 11, 18)
# The target, the attach type and two sets of flags, where to list ids, and how many there are.
_QUERY = struct.Struct("=IIIIQI36x")


def has_filters(directory: str) -> bool:
    """True also if the kernel will not say."""
    try:
        fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        return any(_count(fd, kind) for kind in _ATTACH_TYPES)
    except OSError as error:
        return error.errno != errno.ENOSYS
    finally:
        os.close(fd)


def _count(fd: int, kind: int) -> int:
    query = ctypes.create_string_buffer(_QUERY.pack(fd, kind, 0, 0, 0, 0), _QUERY.size)
    try:
        syscall("bpf", _PROG_QUERY, ctypes.addressof(query), _QUERY.size)
    except OSError as error:
        if error.errno != errno.EINVAL:  # a kernel without this type
            raise
    count: int = _QUERY.unpack(query.raw)[-1]
    return count
