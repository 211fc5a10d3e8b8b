"""What the table of settings records about a file that only vendors' kernels have."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from colod.config import Priority, Qos
from colod.config.vendor import Vendor


class Level(Enum):
    TOP = auto()  # colod's parent of all BE groups, or of all service groups
    GROUP = auto()  # a group's own cgroup
    JOB = auto()  # a job or unit inside that
    IN_PLACE = auto()  # a unit elsewhere


class Position(NamedTuple):
    """Where a cgroup stands."""

    qos: Qos
    priority: Priority | None  # None at the top
    level: Level

    @property
    def be(self) -> bool:
        return self.qos is Qos.BE


class Patch(NamedTuple):
    allowed: range
    value: Callable[[Position, Vendor], int | None]  # None leaves the cgroup alone
    unset: tuple[int, ...] = (0,)  # what it reads while nobody has set it
    inherited: bool = True  # a cgroup gets its parent's value when it is made
    one_way: bool = False  # the kernel may refuse the way back, and the value then ends with its cgroup
    switch: str | None = None  # a sysctl that must not be 0, on the kernels that have it
    crashes: str | None = None  # a pattern for the kernel releases that a write brings down
