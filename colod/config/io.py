"""The `[io]` table, and a group's `io_limits`."""

import re
from typing import Annotated

from colod.config import keys, quantities
from colod.config.keys import BOOLEAN, DURATION, PERCENT, FeatureTable, InvalidError, Key, Kind, Table

_LEAST_BYTES = 4096


def _device(raw: object) -> str:
    if re.fullmatch(r"[0-9]{1,4}:[0-9]{1,7}", name := keys.text(raw)):
        return ":".join(str(int(part)) for part in name.split(":"))
    return f"/dev/{name}" if re.fullmatch(r"[a-z][a-z0-9-]*", name) else str(keys.PATH.parse(name))


def _byte_rate(raw: object) -> int:
    if re.search(r"[Bb]its?\b|[a-zA-Z]b(/s|ps)", str(raw)):
        raise ValueError("that is bits, and disk limits are in bytes")
    rate = quantities.size(re.sub(r"\s*(/s|/sec|ps)\s*$", "", raw) if isinstance(raw, str) else raw)
    if rate < _LEAST_BYTES:
        raise ValueError("it is less than one block a second")
    return rate


DEVICE = Key(
    Kind(_device, 'a device such as "/dev/sda" or "8:0", or a path on it such as "/var/lib"'),
    "The device: its node, its numbers, or any path on it.",
)
_BYTE_RATE = Kind(_byte_rate, 'bytes a second, such as "50MiB" or "200MB/s"')
_IOPS = keys.COUNT.within(2, 10_000_000)
_DELAY = DURATION.within("10us", "1s")


class IoLimit(Table, frozen=True):
    """A fixed limit for one BE group on one device."""

    device: Annotated[str, DEVICE]
    read_bps: Annotated[int | None, Key(_BYTE_RATE, "Bytes read a second.")] = None
    write_bps: Annotated[int | None, Key(_BYTE_RATE, "Bytes written a second.")] = None
    read_iops: Annotated[int | None, Key(_IOPS, "Reads a second.")] = None
    write_iops: Annotated[int | None, Key(_IOPS, "Writes a second.")] = None

    @property
    def rates(self) -> tuple[int | None, ...]:
        return self.read_bps, self.write_bps, self.read_iops, self.write_iops

    def __post_init__(self) -> None:
        if not any(self.rates):
            raise InvalidError((), "it limits nothing", "add read_bps, write_bps, read_iops or write_iops")


class IoDisk(Table, frozen=True):
    """Settings for the disk that a device lies on."""

    device: Annotated[str, DEVICE]
    ceiling: Annotated[bool | None, Key(BOOLEAN, "Replaces `io.ceiling` on this disk.")] = None
    max_delay: Annotated[float | None, Key(_DELAY, "Replaces `io.max_delay` on this disk.")] = None
    latency_target: Annotated[
        float | None, Key(_DELAY, "Sets `io.latency` on every top-level cgroup except BE's.")
    ] = None
    cost: Annotated[
        bool, Key(BOOLEAN, "Switches on `io.cost`, which enforces I/O weights for all cgroups on this disk.")
    ] = False


class Io(FeatureTable, frozen=True):
    ceiling: Annotated[bool, Key(BOOLEAN, "Whether BE gets a ceiling on disks that other work uses.")] = True
    max_delay: Annotated[
        float | None,
        Key(
            _DELAY,
            "How much BE may add to a service's disk request, on average. "
            "Default: 5 ms on a rotational drive, else 1 ms.",
        ),
    ] = None
    target_percent: Annotated[
        float, Key(PERCENT.within(10, 100), "BE's share of the disk throughput that services leave unused.")
    ] = 85.0
    min_percent: Annotated[
        float, Key(PERCENT.within("0.1%", 100), "The lowest ceiling, as a share of the disk's throughput.")
    ] = 5.0
    probe_after: Annotated[
        float,
        Key(DURATION.within("1s", "1h"), "How long after a cut colod tries whether the disk can take more."),
    ] = 30.0
    idle_after: Annotated[
        float,
        Key(
            DURATION.within("200ms", "1h"),
            "The ceiling is lifted when services have not used the disk for this long.",
        ),
    ] = 3.0
    idle_class: Annotated[
        bool,
        Key(BOOLEAN, "Give BE's threads the idle I/O class. This can stall a service."),
    ] = False
    weights: Annotated[
        bool | None,
        Key(
            BOOLEAN,
            "Give BE the lowest I/O weight. This can stall a service. Default: only if a disk has `cost`.",
        ),
    ] = None
    disks: tuple[IoDisk, ...] = ()

    def __post_init__(self) -> None:
        if self.min_percent > self.target_percent:
            raise InvalidError(
                "min_percent",
                f"the floor ({self.min_percent:g}%) is above target_percent ({self.target_percent:g}%)",
                "lower min_percent or raise target_percent",
            )
