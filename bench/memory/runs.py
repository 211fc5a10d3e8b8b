"""Every run of the memory benchmark."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from bench.results import Result, from_guest

GUESTS = ("v2", "v1")
TRIALS, SECONDS = 20, 300
SMALL_GUEST_MIB, LARGE_GUEST_MIB = 512, 2048


class Run(NamedTuple):
    part: str
    guest: str
    arm: tuple[str, ...] = ()
    length: tuple[str, ...] = ()
    memory_mib: int | None = None

    @property
    def name(self) -> str:
        return "-".join((self.part, self.guest, *self.arm))

    def measure(self) -> list[Result]:
        limit, words = 600 + 60 * sum(map(int, self.length)), (*self.arm, *self.length)
        return from_guest(
            self.guest, f"bench.memory.{self.part}", *words, memory_mib=self.memory_mib, timeout=limit
        )


def runs(trials: int = TRIALS, seconds: int = SECONDS) -> Iterator[Run]:
    for guest, arm, swap in product(GUESTS, ("colod", "unmanaged"), ("noswap", "swap")):
        yield Run("survive", guest, (arm, swap), (str(trials),), SMALL_GUEST_MIB)
    for guest, arm in product(GUESTS, ("alone", "colod", "unmanaged")):
        yield Run("throughput", guest, (arm,), (str(seconds),))
    for length, arm in product(("20", "60"), ("5", "12", "plain", "memory")):
        yield Run("twelve", "v2", (length, arm), (), LARGE_GUEST_MIB)
    for arm in ("alone", "colod", "unmanaged"):
        yield Run("squeeze", "v2", (arm, "swap"), ("60", "1"), LARGE_GUEST_MIB)
    for arm in ("colod", "unmanaged"):
        yield Run("squeeze", "v2", (arm, "noswap"), ("2", str(trials)))
        yield Run("neighbour", "v2", (arm,))
    yield Run("mixes", "v2", (), ("50",))
    yield from (Run("reach", guest) for guest in GUESTS)
    yield from (Run("trace", "v2", (strategy,)) for strategy in ("fssr", "dynlevel", "none"))
