"""Decides the node's size. No I/O, no clock."""

import math
from typing import NamedTuple

from colod.yarn.config import Settings

MB = 1 << 20


class Size(NamedTuple):
    memory: int  # in YARN's MB, which are MiB
    vcores: int

    def __str__(self) -> str:
        return f"{self.memory} MB and {self.vcores} vcores"

    def at_least(self, other: "Size") -> "Size":
        return Size(max(self.memory, other.memory), max(self.vcores, other.vcores))

    def less(self, other: "Size") -> "Size":
        return Size(self.memory - other.memory, self.vcores - other.vcores)

    def at_most(self, other: "Size") -> "Size":
        return Size(min(self.memory, other.memory), min(self.vcores, other.vcores))


class Offer(NamedTuple):
    """What colod says."""

    cpu: float
    memory: int
    hot: bool


def floor(settings: Settings, minimum: Size) -> Size:
    return minimum.at_least(Size(math.ceil((settings.min_memory or 0) / MB), settings.min_vcores or 0))


def target(settings: Settings, offer: Offer, mb_per_vcore: float | None) -> Size:
    """`mb_per_vcore` lets spare CPU bind a scheduler that counts only memory."""
    if offer.hot:
        return Size(0, 0)
    size = Size(offer.memory // MB, int(offer.cpu * settings.vcores_per_cpu + 1e-6))
    size = size.at_most(Size((settings.max_memory or offer.memory) // MB, settings.max_vcores or size.vcores))
    if mb_per_vcore:
        size = size.at_most(Size(int(size.vcores * mb_per_vcore), size.vcores))
    return size


def without_excess(wanted: Size, used: Size, least: Size) -> Size:
    """A size that holds the memory in use, and is short of vcores by as much as `wanted` is of memory."""
    if used.memory <= wanted.memory:
        return wanted
    vcores = min(wanted.vcores, used.vcores * wanted.memory // used.memory)
    return Size(used.memory, vcores).at_least(least)


def worth_sending(settings: Settings, current: Size, wanted: Size, least: Size) -> bool:
    """Each update takes the scheduler's write lock, so small ones are left out, except at the floor."""
    if wanted == least or current != current.at_least(least):
        return current != wanted
    band = settings.dead_band_percent / 100
    return any(abs(new - old) > old * band for old, new in zip(current, wanted, strict=True))
