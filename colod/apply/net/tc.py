"""The requests about links and traffic control that are made again and again. Every failure is an OSError."""

import errno
import socket
import struct
from typing import NamedTuple

from colod.host.net.netlink import ask, attribute, attributes, dump, number, text

_GET_LINK, _NEW_CLASS, _GET_CLASSES, _GET_FILTERS = 18, 40, 42, 46
_LINK = struct.Struct("=4xiI4x")  # index, flags
_UP, _STATS64 = 0x1, 23
_OBJECT = struct.Struct("=4xiIII")  # index, handle, parent, info
_KIND, _OPTIONS = 1, 2
_HTB_PARAMETERS, _HTB_RATE64, _HTB_CEIL64 = 1, 6, 7
_RATE = struct.Struct("=xB6xI")  # link layer, bytes a second
_ETHERNET = 1
_TICKS_PER_SECOND = 10**9 / 64


class LinkState(NamedTuple):
    up: bool = False
    received: int = 0  # bytes so far
    sent: int = 0


def link_state(index: int) -> LinkState:
    """A link that is gone is down, and has carried nothing."""
    try:
        (body,) = ask(socket.NETLINK_ROUTE, _GET_LINK, _LINK.pack(index, 0))
    except OSError as error:
        if error.errno != errno.ENODEV:
            raise
        return LinkState()
    counts = struct.unpack_from("=16xQQ", attributes(body[_LINK.size :])[_STATS64])
    return LinkState(bool(_LINK.unpack_from(body)[1] & _UP), *counts)


def filters(index: int, parent: int) -> set[tuple[int, int]]:
    """Each one's handle, and its priority and protocol as one number."""
    found = dump(socket.NETLINK_ROUTE, _GET_FILTERS, _OBJECT.pack(index, 0, parent, 0))
    return {(handle, info) for _, handle, _, info in map(_OBJECT.unpack_from, found)}


def htb_ceilings(index: int) -> dict[int, int]:
    """The most bytes a second of each HTB class, by handle."""
    rates = {}
    for body in dump(socket.NETLINK_ROUTE, _GET_CLASSES, _OBJECT.pack(index, 0, 0, 0)):
        if text((fields := attributes(body[_OBJECT.size :]))[_KIND]) == "htb":
            options = attributes(fields[_OPTIONS])
            rate = options.get(_HTB_CEIL64) or options[_HTB_PARAMETERS][20:24]
            rates[_OBJECT.unpack_from(body)[1]] = number(rate)
    return rates


class Bucket(NamedTuple):
    rate: int  # bytes a second
    burst: int


def change_htb_class(index: int, handle: int, owned: Bucket, ceiling: Bucket, quantum: int) -> None:
    """The class keeps its parent."""
    both = owned, ceiling
    ticks = (min(round(each.burst / each.rate * _TICKS_PER_SECOND), 2**32 - 1) for each in both)
    rates = b"".join(_RATE.pack(_ETHERNET, min(each.rate, 2**32 - 1)) for each in both)
    options = attribute(_HTB_PARAMETERS, rates + struct.pack("=III8x", *ticks, quantum))
    options += attribute(_HTB_RATE64, struct.pack("=Q", owned.rate))
    options += attribute(_HTB_CEIL64, struct.pack("=Q", ceiling.rate))
    head = _OBJECT.pack(index, handle, handle & 0xFFFF_0000, 0)
    ask(socket.NETLINK_ROUTE, _NEW_CLASS, head + attribute(_KIND, b"htb\0") + attribute(_OPTIONS, options))
