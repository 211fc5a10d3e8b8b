"""Finds the link that carries another's traffic, and how fast that really is. No I/O.

A virtual link's own figure says nothing: a veth always reports 10 Gbit/s, and a bridge its fastest port.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

_HARDWARE = ("", "dsa", "ipoib")
# These send through the one link that they lie on.
_STACKED = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec")
_BUNDLES = ("bond", "team")
# A bridge's ports of these kinds lead to containers and virtual machines, or nowhere.
_INWARD = ("veth", "netkit", "tun", "dummy")


class Device(NamedTuple):
    name: str
    kind: str = ""  # as in `ip link add type KIND`; empty for a network card
    running: bool = True
    parent: int | None = None  # the link that it lies on, if that is in this namespace
    master: int | None = None
    limit: int | None = None  # bits a second, of a shaper at its root


class Uplinks:
    """`devices` is by index. `reported` gives the speed that a link of some name claims, in bits a second."""

    def __init__(self, devices: Mapping[int, Device], reported: Callable[[str], int | None]) -> None:
        self._devices = devices
        self._reported = reported

    def under(self, index: int) -> int:
        """The lowest link that all of this one's traffic passes. Other links on top of it share its rate."""
        lower = self._lower(index)
        alone = len(lower) == 1 and self._devices[index].kind not in _BUNDLES
        return self.under(lower[0]) if alone and self._devices[index].limit is None else index

    def speed(self, index: int, sending: bool) -> int | None:
        """None unless it is known. A shaper holds back only what is sent."""
        device = self._devices[index]
        lower = [self.speed(each, sending) for each in self._lower(index)]
        known = [speed for speed in lower if speed]
        if device.kind in _HARDWARE:
            speed = self._reported(device.name)
        elif not known or known != lower:
            speed = None
        elif device.kind in _BUNDLES:
            speed = min(sum(known), self._reported(device.name) or sum(known))  # it leaves out standby links
        else:
            speed = known[0] if len(set(known)) == 1 else None  # any port of a bridge may be the way out
        return min(filter(None, (speed, device.limit if sending else None)), default=None)

    def _lower(self, index: int) -> list[int]:
        device = self._devices[index]
        if device.kind in _STACKED:
            return [device.parent] if device.parent and device.parent in self._devices else []
        ports = {number: each for number, each in self._devices.items() if each.master == index}
        if device.kind == "bridge":
            ports = {number: port for number, port in ports.items() if port.kind not in _INWARD}
        elif device.kind not in _BUNDLES:
            return []
        return [number for number, port in ports.items() if port.running] or list(ports)
