"""inotify, with watches that end at their first event."""

import ctypes
import os
import struct
from contextlib import suppress

CONTENT = 0x2
ENTRIES = 0x40 | 0x80 | 0x100 | 0x200  # moved out or in, made, removed
_ONESHOT = 0x8000_0000
_EVENT = struct.Struct("=i8xI")  # the watch, and the length of the name that follows

_libc = ctypes.CDLL(None)


class Inotify:
    def __init__(self) -> None:
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, path: str, events: int) -> int | None:
        """None if there is no such file, or the user's instances or watches are used up."""
        watch = _libc.inotify_add_watch(self._fd, os.fsencode(path), ctypes.c_uint32(events | _ONESHOT))
        return watch if watch >= 0 else None

    def unwatch(self, watch: int) -> None:
        _libc.inotify_rm_watch(self._fd, watch)

    def ended(self) -> set[int] | None:
        """The watches that have ended since the last call, or None if the kernel lost count."""
        found = set()
        with suppress(BlockingIOError):
            while self._fd >= 0:
                data, at = os.read(self._fd, 16384), 0
                while at < len(data):
                    watch, length = _EVENT.unpack_from(data, at)
                    found.add(watch)
                    at += _EVENT.size + length
        return None if -1 in found else found

    def __del__(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
