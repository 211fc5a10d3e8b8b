"""The kernel's lists of links, root qdiscs and default routes."""

import socket
import struct
from collections.abc import Iterator

from colod.host.net.netlink import aligned, attributes, dump, number, text
from colod.host.net.uplinks import Device

_GET_LINKS, _GET_ROUTES, _GET_QDISCS = 18, 26, 38
_LINK = struct.Struct("=4xiI4x")  # index, flags
_NAME, _PARENT, _MASTER, _INFO, _PARENT_NAMESPACE = 3, 5, 10, 18, 37
_RUNNING = 0x40
_QDISC = struct.Struct("=4xi4xI4x")  # index, parent
_KIND, _OPTIONS = 1, 2
_ROOT = 0xFFFF_FFFF
_TBF_PARAMETERS, _TBF_RATE64, _CAKE_RATE64 = 1, 4, 2
_ROUTE = struct.Struct("=BB2xB7x")  # family, length of the prefix, table
_MAIN_TABLE, _DESTINATION, _PATHS = 254, 1, 9
_PATH = struct.Struct("=H2xi")  # length, index


def devices() -> dict[int, Device]:
    """Every link, by index."""
    found, limits = {}, dict(_limits())
    for body in dump(socket.NETLINK_ROUTE, _GET_LINKS, bytes(_LINK.size)):
        (index, flags), fields = _LINK.unpack_from(body), attributes(body[_LINK.size :])
        found[index] = Device(
            text(fields[_NAME]),
            text(attributes(fields.get(_INFO, b"")).get(_KIND, b"")),
            bool(flags & _RUNNING),
            None if _PARENT_NAMESPACE in fields else number(fields.get(_PARENT, b"")) or None,
            number(fields.get(_MASTER, b"")) or None,
            limits.get(index) or None,
        )
    return found


def _limits() -> Iterator[tuple[int, int]]:
    """The rate of each `tbf` and `cake` at a link's root, in bits a second. 0 is none."""
    for body in dump(socket.NETLINK_ROUTE, _GET_QDISCS, bytes(_QDISC.size)):
        (index, parent), fields = _QDISC.unpack_from(body), attributes(body[_QDISC.size :])
        if parent == _ROOT and (kind := text(fields[_KIND])) in ("tbf", "cake"):
            options = attributes(fields.get(_OPTIONS, b""))
            if kind == "cake":
                yield index, 8 * number(options.get(_CAKE_RATE64, b""))
            else:
                yield index, 8 * number(options.get(_TBF_RATE64) or options[_TBF_PARAMETERS][8:12])


def multipath_links() -> Iterator[int]:
    """The links of IPv4 default routes with several paths, of which /proc/net/route shows only the first."""
    for body in dump(socket.NETLINK_ROUTE, _GET_ROUTES, _ROUTE.pack(socket.AF_INET, 0, 0)):
        (_, length, table), fields = _ROUTE.unpack_from(body), attributes(body[_ROUTE.size :])
        if table == _MAIN_TABLE and number(fields.get(_DESTINATION, b"")):
            return  # they come sorted, so a router's full table is never read
        paths = fields.get(_PATHS, b"") if table == _MAIN_TABLE and not length else b""
        while paths:
            size, index = _PATH.unpack_from(paths)
            paths = paths[aligned(size) :]
            yield index
