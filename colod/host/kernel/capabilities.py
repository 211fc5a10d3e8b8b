"""Lets one thread do something without a capability that it has."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

SYS_RESOURCE = 24
_VERSION_3 = 0x20080522
_EFFECTIVE = 0  # the word that holds the first 32 effective capabilities

_libc = ctypes.CDLL(None)


@contextmanager
def without(capability: int) -> Iterator[None]:
    header, sets = (ctypes.c_uint32 * 2)(_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    if _libc.capget(header, sets) != 0:
        raise PermissionError("capget failed")
    effective = sets[_EFFECTIVE]
    sets[_EFFECTIVE] &= ~(1 << capability)
    if _libc.capset(header, sets) != 0:
        raise PermissionError("capset failed")
    try:
        yield
    finally:
        sets[_EFFECTIVE] = effective
        _libc.capset(header, sets)
