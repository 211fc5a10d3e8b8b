"""What an admin has imposed on a cgroup, and how systemd spells it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from colod.model.settings import (
    CPU_MAX,
    CPUSET,
    CPUSET_MEMS,
    IO_MAX,
    MEMORY_HIGH,
    MEMORY_MAX,
    MEMORY_SWAP_MAX,
    MEMORY_ZSWAP_MAX,
    PIDS_MAX,
    UINT64_MAX,
    Manager,
    Property,
    Setting,
)

LIMITS: tuple[Setting[Any], ...] = (
    CPU_MAX,
    CPUSET,
    CPUSET_MEMS,
    PIDS_MAX,
    MEMORY_MAX,
    MEMORY_HIGH,
    MEMORY_SWAP_MAX,
    MEMORY_ZSWAP_MAX,
    *IO_MAX,
)
# The properties that systemd enforces with BPF programs, so that no file shows them. Each with its unset value.
FILTERS: dict[str, Any] = {
    "DevicePolicy": "auto",
    "DeviceAllow": [],
    "IPAddressAllow": [],
    "IPAddressDeny": [],
    "IPIngressFilterPath": [],
    "IPEgressFilterPath": [],
    "SocketBindAllow": [],
    "SocketBindDeny": [],
    "RestrictNetworkInterfaces": (False, []),
    "BPFProgram": [],
}
DISK_PROPERTIES = {
    "rbps": "IOReadBandwidthMax",
    "wbps": "IOWriteBandwidthMax",
    "riops": "IOReadIOPSMax",
    "wiops": "IOWriteIOPSMax",
}


class Restrictions(NamedTuple):
    limits: dict[Setting[Any], Any] = {}
    filters: tuple[Property, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.limits or self.filters)

    def union(self, inner: "Restrictions") -> "Restrictions":
        """The restrictions of two nested cgroups, for one."""
        both = {
            setting: setting.codec.tightest(self.limits[setting], value)
            for setting, value in inner.limits.items()
            if setting in self.limits
        }
        return Restrictions(self.limits | inner.limits | both, self.filters + inner.filters)

    def changes(self, before: "Restrictions") -> dict[Setting[Any], Any]:
        """The limits to write to a cgroup that had those of `before`."""
        lifted = {setting: setting.default for setting in before.limits}
        return {s: value for s, value in (lifted | self.limits).items() if value != before.limits.get(s)}

    def properties(self, before: "Restrictions") -> Iterator[Property]:
        """The same for a unit."""
        for setting, value in self.changes(before).items():
            yield from _properties(setting, value)
        if self.filters != before.filters:
            # systemd adds to a list, unless it is given an empty one first.
            yield from (item._replace(value=FILTERS[item.name]) for item in before.filters)
            yield from self.filters


def _properties(setting: Setting[Any], value: Any) -> Iterator[Property]:
    def number(amount: float) -> int:
        return UINT64_MAX if amount == math.inf else round(amount)

    if setting.key:
        name = DISK_PROPERTIES[setting.field or ""]
        yield Property(name, "a(st)", [(f"/dev/block/{setting.key}", number(value))])
    elif setting is CPU_MAX:
        yield Property("CPUQuotaPerSecUSec", "t", number(value.cores * 1e6))
        if value.period != CPU_MAX.default.period:
            yield Property("CPUQuotaPeriodUSec", "t", value.period)
    elif setting is MEMORY_HIGH:
        yield Property("MemoryHigh", "t", number(value))
    elif item := setting.property(value, Manager(0, v1=False)):
        yield item
