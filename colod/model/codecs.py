"""How the values of cgroup settings are spelled and compared.

A codec turns a value into the text that the kernel shows for it, and back. Where v1 spreads one setting
over several files, the text is theirs, joined by spaces.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from resource import getpagesize
from typing import Generic, NamedTuple, TypeVar

from colod.cpulist import format_cpus, parse_cpus

V = TypeVar("V")

MIN_QUOTA_US = 1000
DEFAULT_PERIOD_US = 100_000


class Step(NamedTuple):
    """One write: the index of the file, the text to write, and the setting's whole text afterwards."""

    file: int
    text: str
    result: str


class Codec(ABC, Generic[V]):
    @abstractmethod
    def parse(self, text: str, v1: bool) -> V: ...

    @abstractmethod
    def format(self, value: V, v1: bool) -> str: ...

    @abstractmethod
    def tightest(self, a: V, b: V) -> V:
        """The one that stands when two parties disagree."""

    def steps(self, current: str, target: str, v1: bool) -> list[Step]:
        return [Step(0, target, target)]

    def is_among(self, text: str, written: Collection[str], v1: bool) -> bool:
        """Whether what the kernel shows comes from one of these writes, and not from someone else's."""
        return text in written


class NestedCodec(Codec[V]):
    """For settings that v1 accepts only while each cgroup's value lies inside its parent's."""

    @abstractmethod
    def inside(self, value: V, parent: V) -> V:
        """The nearest value that the parent allows."""

    @abstractmethod
    def covering(self, a: V, b: V) -> V:
        """A value that allows every child that either allows."""


class Integer(Codec[int]):
    """A plain number, of which the highest or the lowest stands."""

    def __init__(self, highest_stands: bool) -> None:
        self._highest = highest_stands

    def parse(self, text: str, v1: bool) -> int:
        return int(text)

    def format(self, value: int, v1: bool) -> str:
        return str(value)

    def tightest(self, a: int, b: int) -> int:
        return max(a, b) if self._highest else min(a, b)


class Limit(Codec[float]):
    """An upper limit on a count; infinity is none."""

    def parse(self, text: str, v1: bool) -> float:
        return math.inf if text == "max" else int(text)

    def format(self, value: float, v1: bool) -> str:
        return "max" if value == math.inf else str(int(value))

    def tightest(self, a: float, b: float) -> float:
        return min(a, b)


class MemoryLimit(Limit):
    """An upper limit in bytes. The kernel keeps whole pages, and v1 shows "none" as the largest count."""

    _PAGE = getpagesize()
    _V1_NONE = (2**63 - 1) // _PAGE * _PAGE

    def parse(self, text: str, v1: bool) -> float:
        value = super().parse(text, v1)
        return math.inf if value >= self._V1_NONE else value

    def format(self, value: float, v1: bool) -> str:
        if value == math.inf:
            return str(self._V1_NONE) if v1 else "max"
        return str(int(value) // self._PAGE * self._PAGE)


class MemoryProtection(MemoryLimit):
    """Bytes that reclaim leaves alone. The larger stands."""

    def tightest(self, a: float, b: float) -> float:
        return max(a, b)


class DiskRate(Limit):
    """An upper limit on bytes or operations a second. v1 spells "none" as 0."""

    def parse(self, text: str, v1: bool) -> float:
        return super().parse(text, v1) or math.inf

    def format(self, value: float, v1: bool) -> str:
        return "0" if v1 and value == math.inf else super().format(value, v1)


class Weight(Codec[float]):
    """A CPU weight on v2's scale, which v1 spells as shares in the way that systemd does."""

    def parse(self, text: str, v1: bool) -> float:
        return int(text) * 100 / 1024 if v1 else int(text)

    def format(self, value: float, v1: bool) -> str:
        return str(int(value * 1024 / 100) if v1 else int(value))

    def tightest(self, a: float, b: float) -> float:
        return min(a, b)


class Quota(NamedTuple):
    """CPU time allowed in each period, both in microseconds. No runtime means no limit."""

    runtime: int | None = None
    period: int = DEFAULT_PERIOD_US

    @classmethod
    def of(cls, cores: float, period: float = DEFAULT_PERIOD_US / 1e6) -> "Quota":
        """The kernel refuses a runtime under a millisecond, so a small limit gets a longer period."""
        micros = round(period * 1e6)
        if cores * micros < MIN_QUOTA_US:
            micros = max(micros, DEFAULT_PERIOD_US)
        return cls(max(MIN_QUOTA_US, round(cores * micros)), micros)

    @property
    def cores(self) -> float:
        return math.inf if self.runtime is None else self.runtime / self.period


class Bandwidth(NestedCodec[Quota]):
    def parse(self, text: str, v1: bool) -> Quota:
        runtime, period = text.split()
        return Quota(None if runtime in ("max", "-1") else int(runtime), int(period))

    def format(self, value: Quota, v1: bool) -> str:
        return f"{value.runtime or ('-1' if v1 else 'max')} {value.period}"

    def tightest(self, a: Quota, b: Quota) -> Quota:
        return b if b.cores < a.cores else a

    def inside(self, value: Quota, parent: Quota) -> Quota:
        return value if value.runtime is None else self.tightest(value, parent)

    def covering(self, a: Quota, b: Quota) -> Quota:
        return b if b.cores > a.cores else a

    def steps(self, current: str, target: str, v1: bool) -> list[Step]:
        if not v1:
            return super().steps(current, target, v1)
        (_, old_period), (runtime, period) = current.split(), target.split()
        last = Step(0, runtime, target)
        if period == old_period:
            return [last]
        # An old runtime over a new period may fit neither parent nor children; no limit always fits.
        return [Step(0, "-1", f"-1 {old_period}"), Step(1, period, f"-1 {period}"), last]

    def is_among(self, text: str, written: Collection[str], v1: bool) -> bool:
        """On v1 systemd writes the period, then the runtime. If that is refused, the old one stays, in a new period."""
        runtime = text.split()[0]
        return text in written or (v1 and runtime != "-1" and runtime in (w.split()[0] for w in written))


class CpuSet(NestedCodec[frozenset[int]]):
    """A set of CPUs; the empty set stands for all of the parent's."""

    def parse(self, text: str, v1: bool) -> frozenset[int]:
        return parse_cpus(text)

    def format(self, value: frozenset[int], v1: bool) -> str:
        return format_cpus(value)

    def tightest(self, a: frozenset[int], b: frozenset[int]) -> frozenset[int]:
        return a & b or a or b

    def inside(self, value: frozenset[int], parent: frozenset[int]) -> frozenset[int]:
        return value & parent or parent

    def covering(self, a: frozenset[int], b: frozenset[int]) -> frozenset[int]:
        return a | b
