"""What a promoted job is given. The CPU controller carries it out."""

import math
from enum import auto
from typing import NamedTuple

from colod.enums import StrEnum

FIRST, ORDINARY = 0.0, math.inf


class Cause(StrEnum):
    MANUAL = auto()
    LOCK = auto()
    DEADLINE = auto()
    EVICTION = auto()


class Promotion(NamedTuple):
    cause: Cause
    # What it gets beside busy services. With FIRST, it only comes before the other batch jobs.
    cores: float
    reason: str

    @property
    def step(self) -> int:
        return 1 if self.cores == FIRST else 3 if self.cores == ORDINARY else 2

    def in_words(self) -> str:
        steps = (
            "first place among batch jobs",
            f"{self.cores:.2f} cores beside the services",
            "ordinary priority",
        )
        return steps[self.step - 1]
