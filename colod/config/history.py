"""The `[history]` and `[metrics]` tables."""

import ipaddress
from typing import Annotated, NamedTuple

from colod.config.keys import BOOLEAN, COUNT, DURATION, PERCENT, SIZE, Key, Kind, Table, text


class History(Table, frozen=True):
    enabled: Annotated[bool, Key(BOOLEAN, "Whether history and incidents are recorded.")] = True
    max_age: Annotated[float, Key(DURATION.within("1h", "3660d"), "How long history is kept.")] = 604800.0
    max_size: Annotated[int, Key(SIZE.within("4MiB", "1TiB"), "The most disk space that history takes.")] = (
        512 << 20
    )
    step: Annotated[float, Key(DURATION.within("1s", "1min"), "The time that each stored figure covers.")] = (
        10.0
    )
    inputs: Annotated[bool, Key(BOOLEAN, "Also keep the measurements that `colodctl replay` needs.")] = True
    incident_rest: Annotated[
        float, Key(DURATION.within("10s", "24h"), "The least time between a service's incidents of one kind.")
    ] = 300.0
    io_stall_percent: Annotated[
        float,
        Key(
            PERCENT.within(1, 100),
            "An incident is recorded when a service waits for I/O this share of the time.",
        ),
    ] = 50.0


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(raw: object) -> Address:
    """A port alone is on loopback. `:PORT` is on every address, as in Prometheus's own flags."""
    host, colon, port = (str(raw) if type(raw) is int else text(raw)).rpartition(":")
    if not (port.isascii() and port.isdigit() and 1024 <= int(port) <= 65535):
        raise ValueError("it does not end in a port from 1024 to 65535")
    if not colon or host.lower() == "localhost":
        return Address("127.0.0.1", int(port))
    try:
        return Address(str(ipaddress.ip_address(host.strip("[]") or "0.0.0.0")), int(port))
    except ValueError:
        raise ValueError(f"{host!r} is not an IP address") from None


_ADDRESS = Kind(_address, 'an IP address and a port, such as "127.0.0.1:9842" or "[::]:9842"')


class Metrics(Table, frozen=True):
    listen: Annotated[
        Address | None, Key(_ADDRESS, "Also serve `/metrics`, and nothing else, at this TCP address.")
    ] = None
    max_groups: Annotated[
        int,
        Key(
            COUNT.within(0, 1000), "How many groups get metrics of their own. The most protected come first."
        ),
    ] = 100
