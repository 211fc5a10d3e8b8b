"""The netlink socket for links and traffic control. Importing this loads pyroute2, which is large."""

import errno
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from colod.errors import ColodError

# The package's `__init__` only gathers names, and loads 6 MB of other protocols for them. This skips it.
if "pyroute2" not in sys.modules and (_package := importlib.util.find_spec("pyroute2")):
    sys.modules["pyroute2"] = importlib.util.module_from_spec(_package)

import pyroute2.config.log  # noqa: F401  It keeps pyroute2's own messages out of the log.
from pyroute2.iproute import IPRoute
from pyroute2.netlink.exceptions import NetlinkError

_REMEDIES = {
    errno.EPERM: "colod needs CAP_NET_ADMIN",
    errno.EEXIST: "remove it, or change daemon.prefix",
} | dict.fromkeys(
    (errno.ENOENT, errno.EOPNOTSUPP),
    "the kernel needs ifb, sch_ingress, sch_htb, sch_tbf, cls_bpf and act_mirred",
)


class Rtnl:
    """For one thread."""

    def __init__(self) -> None:
        self.ip: Any = IPRoute(ext_ack=True)

    @contextmanager
    def doing(self, what: str, *harmless: int) -> Iterator[Any]:
        """Lends the socket. A refusal becomes a ColodError, unless its errno is `harmless`."""
        try:
            yield self.ip
        except (NetlinkError, OSError) as error:
            if (code := error.args[0]) not in harmless:
                cause = error.args[-1] if isinstance(error.args[-1], str) else os.strerror(code)
                raise ColodError(f"cannot {what}: {cause}", _REMEDIES.get(code, "")) from None

    def link(self, name: str) -> Any:
        """None if there is no such link."""
        with self.doing("read a link", errno.ENODEV) as ip:
            return ip.link("get", ifname=name)[0]
        return None

    def qdiscs(self, index: int) -> list[Any]:
        with self.doing("list qdiscs") as ip:
            return [qdisc for qdisc in ip.get_qdiscs(index) if qdisc["index"] == index]

    def close(self) -> None:
        self.ip.close()
