"""Project quotas on XFS and ext4: a file's project, and a project's limit."""

import ctypes
import errno
import fcntl
import os
import struct

_GET_ATTRIBUTES, _SET_ATTRIBUTES = 0x801C581F, 0x401C5820
_ATTRIBUTES = struct.Struct("=5I8x")  # fsxattr: flags, extent size, extents, project, CoW extent size
_INHERIT = 0x200
_GET_LIMITS, _SET_LIMITS, _GET_STATE = 0x800007, 0x800008, 0x5805
_PROJECTS = 2
_LIMITS = struct.Struct(
    "=8QI4x"
)  # if_dqblk: the hard and the soft limit in KiB, and so on, then which are meant
_BLOCK_LIMITS = 1
_ENFORCED = 0x20


def project_of(fd: int) -> int:
    project: int = _ATTRIBUTES.unpack(fcntl.ioctl(fd, _GET_ATTRIBUTES, bytes(_ATTRIBUTES.size)))[3]
    return project


def move(fd: int, old: int, new: int, is_folder: bool) -> None:
    """Changes a file's project, if that is `old`. What is made in a folder gets the folder's."""
    flags, size, extents, project, cow = _ATTRIBUTES.unpack(
        fcntl.ioctl(fd, _GET_ATTRIBUTES, bytes(_ATTRIBUTES.size))
    )
    if project == old:
        flags = flags | _INHERIT if new and is_folder else flags & ~_INHERIT
        fcntl.ioctl(fd, _SET_ATTRIBUTES, _ATTRIBUTES.pack(flags, size, extents, new, cow))


def _quotactl(command: int, device: str, project: int, data: bytes) -> bytes:
    buffer, libc = ctypes.create_string_buffer(data, len(data)), ctypes.CDLL(None, use_errno=True)
    if libc.quotactl(
        ctypes.c_uint(command << 8 | _PROJECTS), os.fsencode(device), ctypes.c_uint(project), buffer
    ):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return buffer.raw


def is_enforced(device: str) -> bool:
    try:
        return bool(struct.unpack_from("=H", _quotactl(_GET_STATE, device, 0, bytes(80)), 2)[0] & _ENFORCED)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EINVAL, errno.ESRCH, errno.ENODEV):
            return False
        raise


def limits(device: str, project: int) -> tuple[int, int]:
    """The hard and the soft one, in KiB. 0 is none."""
    try:
        hard, soft, *_ = _LIMITS.unpack(_quotactl(_GET_LIMITS, device, project, bytes(_LIMITS.size)))
    except FileNotFoundError:  # XFS has never heard of it
        return 0, 0
    return hard, soft


def set_limit(device: str, project: int, kib: int) -> None:
    soft = limits(device, project)[1]
    _quotactl(_SET_LIMITS, device, project, _LIMITS.pack(kib, soft, *[0] * 6, _BLOCK_LIMITS))
