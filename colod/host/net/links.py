"""Reads what the kernel says about links. It avoids /sys, which may show another network namespace."""

import ctypes
import errno
import fcntl
import itertools
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from colod.config.net import Net
from colod.core.readings.links import Link
from colod.host.net import tables
from colod.host.net.uplinks import Uplinks
from colod.host.reader import AlarmFile, Reader, Request

_GET_FLAGS, _GET_MTU, _GET_TYPE, _GET_INDEX, _ETHTOOL = 0x8913, 0x8921, 0x8927, 0x8933, 0x8946
_SETTINGS, _DRIVER = 1, 3
_RUNNING = 0x40
_UNKNOWN_SPEEDS = (0, 0xFFFF, 0xFFFFFFFF)
# By hardware type: Ethernet, then PPP, raw IP, IPIP, IP6 tunnels, SIT, and those with none (tun, WireGuard).
_HEADERS = {1: 14} | dict.fromkeys((512, 519, 768, 769, 776, 0xFFFE), 0)
_MAX_ROUTES = 5000

# Netlink's multicast groups.
_LINKS_AND_ROUTES, LINKS_AND_TC = 0x1 | 0x40 | 0x400, 0x1 | 0x8
_LOOK_SECONDS = 5.0
_NEW_CLASS = 40
_MAX_DRAINED = 256


class LinksReader(Reader[dict[str, Link | None]]):
    """Looks again when the kernel announces a change, and now and then, since a new speed is not announced."""

    blocks = True
    rest_seconds = 0.5

    def __init__(self) -> None:
        self._changes: Changes | None = None
        self._config: Net | None = None
        self._looked_at = 0.0

    def read(self, request: Request) -> dict[str, Link | None] | None:
        if self._changes is None:
            self._changes = Changes(_LINKS_AND_ROUTES)
            self.alarm = AlarmFile(self._changes.fileno())
        config, old = request.host.config.net, request.now - self._looked_at >= _LOOK_SECONDS
        if not (self._changes.happened() or old or config is not self._config):
            return None
        self._config = None  # in case this fails
        links = wanted_links(config)
        self._config, self._looked_at = config, request.now
        return None if links == request.snapshot.links else links

    def close(self) -> None:
        if self._changes:
            self._changes.close()
        self._changes = self._config = self.alarm = None


def wanted_links(config: Net) -> dict[str, Link | None]:
    """The links that the config names. Otherwise those that carry the default routes."""
    names = [entry.name for entry in config.interfaces] or default_routes(
        _lines("route"), _lines("ipv6_route")
    )
    if not names:
        return {}
    devices = tables.devices()
    uplinks = Uplinks(devices, _reported_speed)
    if not config.interfaces:
        routed = {index for index, device in devices.items() if device.name in names}
        routed |= devices.keys() & tables.multipath_links()
        names = sorted({devices[uplinks.under(index)].name for index in routed})
    found = {name: look_up(name) for name in names}
    for name, link in found.items():
        if link and link.index in devices:
            sends, receives = (uplinks.speed(link.index, sending) for sending in (True, False))
            found[name] = msgspec.structs.replace(link, speed=sends, ingress_speed=receives)
    return found


def default_routes(ipv4: Iterable[str], ipv6: Iterable[str]) -> list[str]:
    """The links of the default routes, from the lines of /proc/net/route and ipv6_route."""
    # IPv4 routes come sorted, so a router's full table is never read.
    first = itertools.takewhile(lambda f: f[1] in ("Destination", "00000000"), map(str.split, ipv4))
    names = [fields[0] for fields in first if fields[7] == "00000000"]
    names += [fields[-1] for fields in map(str.split, ipv6) if fields[1] == "00" and len(fields) == 10]
    return sorted(set(names) - {"lo", "*"})


def routed_links(pid: int) -> set[str]:
    """The links that have a route in a process's network namespace."""
    names = {line.split()[0] for line in _lines("route", pid)}
    return (names | {line.split()[-1] for line in _lines("ipv6_route", pid)}) - {"Iface", "lo", "*"}


def _lines(name: str, pid: int | str = "self") -> Iterator[str]:
    with suppress(OSError), open(f"/proc/{pid}/net/{name}", errors="surrogateescape") as stream:
        yield from itertools.islice(stream, _MAX_ROUTES)


def look_up(name: str) -> Link | None:
    """The link, still without its speed."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as handle:

        def ask(request: int, form: str) -> int:
            reply = fcntl.ioctl(handle, request, struct.pack("16s24x", os.fsencode(name)))
            return int(struct.unpack_from(form, reply, 16)[0])

        try:
            return Link(
                name,
                ask(_GET_INDEX, "i"),
                ask(_GET_MTU, "i"),
                _HEADERS.get(ask(_GET_TYPE, "H")),
                None,
                bool(ask(_GET_FLAGS, "H") & _RUNNING),
            )
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
    return None


def _reported_speed(name: str) -> int | None:
    def ethtool(command: int) -> bytes:
        data = ctypes.create_string_buffer(struct.pack("I", command), 256)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _ETHTOOL, struct.pack("16sP16x", os.fsencode(name), ctypes.addressof(data)))
        return data.raw

    try:
        if ethtool(_DRIVER)[4:].startswith(b"vmxnet3\0"):
            return None  # VMware's card reports 10 Gbit/s, whatever its host has
        low, high = struct.unpack_from("12xH14xH", ethtool(_SETTINGS))
    except OSError:
        return None
    megabits: int = high << 16 | low
    return None if megabits in _UNKNOWN_SPEEDS else megabits * 10**6


class Changes:
    """Tells that links, routes, qdiscs or filters have changed, but not how."""

    def __init__(self, groups: int = LINKS_AND_TC) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        self._socket.bind((0, groups))

    def fileno(self) -> int:
        return self._socket.fileno()

    def happened(self) -> bool:
        changed = False
        for _ in range(_MAX_DRAINED):
            try:
                # Each move of a ceiling is announced too.
                changed |= struct.unpack("4xH", self._socket.recv(6))[0] != _NEW_CLASS
            except BlockingIOError:
                break
            except OSError:
                changed = True  # so many that some were lost
        return changed

    def close(self) -> None:
        self._socket.close()
