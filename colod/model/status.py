"""How a feature says what it is doing, and what is wrong."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from colod.enums import StrEnum

KEEPS_TRYING = "remove the cause; colod keeps trying"
REPORT_A_BUG = "see the log, and report it as a bug"


class Problem(NamedTuple):
    cause: str
    remedy: str = KEEPS_TRYING


NO_LXCFS = Problem("lxcfs is not running, so /proc shows the whole host", "install lxcfs, and start it")


class State(StrEnum):
    ACTIVE = "active"
    OBSERVING = "observing"
    DEGRADED = "degraded"
    OFF = "off"


class FeatureStatus(msgspec.Struct, frozen=True):
    state: State
    reason: str
    remedy: str | None = None
    figures: dict[str, Any] = {}


def degraded(problems: Sequence[Problem], figures: dict[str, Any]) -> FeatureStatus:
    """Shows the first problem, and counts the rest."""
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    return FeatureStatus(State.DEGRADED, problems[0].cause + more, problems[0].remedy, figures)
