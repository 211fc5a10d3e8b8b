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

    strategy: Annotated[
        Strategy,
        Key(
            choice(Strategy),
            'How BE\'s ceiling moves: smoothly ("fssr"), in three levels ("dynlevel"), or not at all.',
        ),
    ] = Strategy.FSSR
    reserve_percent: Annotated[float, Key(_MARK, "The share of memory that BE must leave available.")] = 10.0
    min_percent: Annotated[float, Key(_SHARE, "The lowest ceiling, as a share of memory.")] = 5.0
    backstop_percent: Annotated[
        float,
        Key(
            PERCENT.within(5, 100),
            "A hard limit on all of BE, from which each `memory_min` is subtracted. The "
            "default applies only if there is a service group.",
        ),
    ] = USUAL_BACKSTOP
    default_low: Annotated[
        Amount, Key(MEMORY_AMOUNT, "The `memory_low` of services that set neither it nor `memory_min`.")
    ] = Amount(10, percent=True)
    max_low_percent: Annotated[
        float,
        Key(
            PERCENT,
            "colod raises those services' protection to cover the memory that they use, up to this total.",
        ),
    ] = 70.0
    oom_order: Annotated[
        bool, Key(BOOLEAN, "Set `oom_score_adj`, so that the kernel kills batch jobs before services.")
    ] = True
    reclaim: Annotated[bool, Key(BOOLEAN, "Drop BE's unused page cache while free memory is low.")] = True
    stall_percent: Annotated[
        float, Key(_SHARE, "A service counts as harmed if it waits for memory this share of the time.")
    ] = 5.0
    refault_rate: Annotated[
        int | None,
        Key(
            SIZE.within("4K", "1T"),
            "A service counts as harmed if it refaults this much a second. Default: "
            "4 MiB per 64 GiB of memory, and at least 4 MiB.",
        ),
    ] = None
    max_stall: Annotated[
        float,
        Key(
            DURATION.within("2s", "1h"),
            "The time limit for a job that waits for memory which no other job is likely to free.",
        ),
    ] = 30.0
    max_hold: Annotated[
        float,
        Key(
            DURATION.within("2s", "24h"),
            "The time limit for a job that waits for a working job to end and free memory.",
        ),
    ] = 600.0
    calm: Annotated[
        float,
        Key(DURATION.within("0s", "1h"), "How long services must be unharmed before BE's ceiling rises."),
    ] = 10.0
    cut_percent: Annotated[
        float,
        Key(_SHARE, 'For "fssr": the share of BE\'s memory that each cut takes while a service is harmed.'),
    ] = 10.0
    recover_percent: Annotated[
        float, Key(_SHARE, 'For "fssr": the share of memory that BE regains each second.')
    ] = 2.0
    soft_percent: Annotated[
        float, Key(_MARK, 'For "dynlevel": BE gets a ceiling when less memory than this is spare.')
    ] = 25.0
    reclaim_percent: Annotated[
        float, Key(_MARK, 'For "dynlevel": BE loses its page cache when less than this is spare.')
    ] = 8.0
    hard_percent: Annotated[
        float, Key(_MARK, 'For "dynlevel": BE gets a hard limit when less than this is available.')
    ] = 4.0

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
