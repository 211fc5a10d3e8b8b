"""Asks the kernel over netlink. pyroute2 is too large and too slow for what is done every few seconds."""

import os
import socket
import struct
import sys
from collections.abc import Iterator

_HEADER = struct.Struct("=IHH8x")
_ATTRIBUTE = struct.Struct("=HH")
_DUMP, _ACKNOWLEDGED = 0x301, 0x5
_ERROR, _DONE = 2, 3
_TYPE_BITS = 0x3FFF


def dump(protocol: int, command: int, request: bytes) -> Iterator[bytes]:
    """The body of each message of the reply. Every failure is an OSError."""
    return _exchange(protocol, command, request, _DUMP)


def ask(protocol: int, command: int, request: bytes) -> list[bytes]:
    """The same for one object, or for a change."""
    return list(_exchange(protocol, command, request, _ACKNOWLEDGED))


def _exchange(protocol: int, command: int, request: bytes, flags: int) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as netlink:
        netlink.send(_HEADER.pack(_HEADER.size + len(request), command, flags) + request)
        while True:
            data, start = netlink.recv(1 << 16), 0
            while start < len(data):
                length, kind, _ = _HEADER.unpack_from(data, start)
                body, start = data[start + _HEADER.size : start + length], start + aligned(length)
                if kind in (_ERROR, _DONE):
                    if code := -struct.unpack_from("=i", body)[0]:
                        raise OSError(code, os.strerror(code))
                    return
                yield body


def attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at + _ATTRIBUTE.size <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, at)
        found[kind & _TYPE_BITS] = data[at + _ATTRIBUTE.size : at + length]
        at += aligned(max(length, _ATTRIBUTE.size))
    return found


def attribute(kind: int, data: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(data), kind) + data.ljust(aligned(len(data)), b"\0")


def number(data: bytes) -> int:
    """An attribute that is one unsigned number, of any width. An empty one is 0."""
    return int.from_bytes(data, sys.byteorder)


def text(data: bytes) -> str:
    return os.fsdecode(data.partition(b"\0")[0])


def aligned(length: int) -> int:
    return (length + 3) // 4 * 4
