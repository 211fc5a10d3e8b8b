"""The `[memory]` table."""

from itertools import pairwise
from typing import Annotated

from colod.config.keys import (
    BOOLEAN,
    DURATION,
    MEMORY_AMOUNT,
    PERCENT,
    SIZE,
    FeatureTable,
    InvalidError,
    Key,
    choice,
)
from colod.config.quantities import Amount
from colod.enums import StrEnum

USUAL_BACKSTOP = 90.0
_SHARE = PERCENT.within("0.1%", 100)
_MARK = PERCENT.within("0.1%", 90)


class Strategy(StrEnum):
    FSSR = "fssr"
    DYNLEVEL = "dynlevel"
    NONE = "none"


class Memory(FeatureTable, frozen=True):
    """Percentages are of usable memory, which leaves out huge pages."""

    strategy: Annotated[Strategy, Key(choice(Strategy), "How BE's memory ceiling moves.")] = Strategy.FSSR
    reserve_percent: Annotated[float, Key(_MARK, "What BE's ceiling leaves available.")] = 10.0
    min_percent: Annotated[float, Key(_SHARE, "The floor of BE's ceiling.")] = 5.0
    backstop_percent: Annotated[
        float,
        Key(
            PERCENT.within(5, 100),
            "The standing hard limit on BE, less memory_min. The default applies only beside a service group.",
        ),
    ] = USUAL_BACKSTOP
    default_low: Annotated[
        Amount, Key(MEMORY_AMOUNT, "The standing protection of services with no memory_low or memory_min.")
    ] = Amount(10, percent=True)
    max_low_percent: Annotated[
        float, Key(PERCENT, "Their protection follows their working set up to this much in all.")
    ] = 70.0
    oom_order: Annotated[bool, Key(BOOLEAN, "Set oom_score_adj by class and priority.")] = True
    reclaim: Annotated[bool, Key(BOOLEAN, "Reclaim BE's cold cache while free memory is low.")] = True
    stall_percent: Annotated[
        float, Key(_SHARE, "A service that waits for memory this much of the time is being harmed.")
    ] = 5.0
    refault_rate: Annotated[
        int | None,
        Key(
            SIZE.within("4K", "1T"),
            "So is one that reads back this much lost memory each second. "
            "If unset: 4 MiB for each 64 GiB of memory, and at least 4 MiB.",
        ),
    ] = None
    max_stall: Annotated[
        float, Key(DURATION.within("2s", "1h"), "The longest that a job waits for memory in vain.")
    ] = 30.0
    max_hold: Annotated[
        float,
        Key(DURATION.within("2s", "24h"), "The longest that it waits for one of the working jobs to end."),
    ] = 600.0
    calm: Annotated[float, Key(DURATION.within("0s", "1h"), "The calm before BE gets memory back.")] = 10.0
    cut_percent: Annotated[
        float, Key(_SHARE, "fssr: how much of BE's use each cut takes while a service is harmed.")
    ] = 10.0
    recover_percent: Annotated[float, Key(_SHARE, "fssr: how much BE gets back each second.")] = 2.0
    soft_percent: Annotated[float, Key(_MARK, "dynlevel: with less headroom, BE gets a ceiling.")] = 25.0
    reclaim_percent: Annotated[float, Key(_MARK, "dynlevel: with less headroom, BE loses its cache.")] = 8.0
    hard_percent: Annotated[float, Key(_MARK, "dynlevel: with less headroom, BE gets a hard limit.")] = 4.0

    def refault_mark(self, usable: int) -> int:
        return self.refault_rate or max(4 << 20, usable >> 14)

    def __post_init__(self) -> None:
        for keys in (
            ("hard_percent", "reclaim_percent", "soft_percent"),
            ("min_percent", "backstop_percent"),
        ):
            for lower, upper in pairwise(keys):
                low, high = getattr(self, lower), getattr(self, upper)
                if low >= high:
                    cause = f"it ({low:g}%) must be below {upper} ({high:g}%)"
                    raise InvalidError(lower, cause, f"keep {' < '.join(keys)}")
