"""Turns a class's percentages into the values that the hardware takes.

A share is cut out of what the default group has. So it never touches a way that someone has set aside, be it
exclusive, pseudo-locked or merely taken from the default group, and never exceeds what the class had without colod.
"""

import math

from colod.config.resctrl import Share
from colod.core.readings.resctrl import Hardware
from colod.model.schemata import L3, Schemata


def schemata(hardware: Hardware, share: Share, total: int | None, be: bool) -> Schemata:
    """BE gets the lowest ways and services the highest, so shares that add up to 100% do not overlap."""
    found = dict(hardware.default)
    for name in found.keys() & L3:
        found[name] = {
            domain: _mask(mask, share.cache_percent, hardware.least_ways, be)
            for domain, mask in found[name].items()
        }
    if "MB" in found:
        percent = share.bandwidth_percent if hardware.divides_bandwidth(total) else 100
        found["MB"] = {domain: _rate(hardware, most, percent, total) for domain, most in found["MB"].items()}
    return found


def _mask(whole: int, percent: float, least: int, lowest: bool) -> int:
    ways = [1 << bit for bit in range(whole.bit_length()) if whole >> bit & 1]
    count = max(1, least, math.floor(len(ways) * percent / 100))
    return sum(ways[:count] if lowest else ways[-count:])


def _rate(hardware: Hardware, most: int, percent: float, total: int | None) -> int:
    step = hardware.bandwidth_step
    # The kernel rounds up to a step. Under mba_MBps, some wrap "unlimited" round to 4 MiB/s that way.
    ceiling = most // step * step or most
    if percent >= 100:
        return ceiling
    whole = total / hardware.unit.value if total and hardware.unit.value else most
    return min(ceiling, math.ceil(max(1, hardware.least_bandwidth, whole * percent / 100) / step) * step)
