"""The `[capacity]` and `[load]` tables."""

from typing import Annotated

from colod.config.keys import DURATION, PERCENT, InvalidError, Key, Table


class Capacity(Table, frozen=True):
    cpu_percent: Annotated[float, Key(PERCENT, "How much of the CPUs all work may add up to.")] = 65.0
    memory_percent: Annotated[float, Key(PERCENT, "How much of memory all work may add up to.")] = 80.0
    calm: Annotated[
        float, Key(DURATION.within("0s", "1h"), "Capacity grows once a peak of other work is this old.")
    ] = 60.0
    peak_period: Annotated[
        float, Key(DURATION.within("1s", "1h"), "The forecast learns one peak in each such period.")
    ] = 60.0
    half_life: Annotated[
        float, Key(DURATION.within("1s", "2160h"), "A peak counts half as much after this long.")
    ] = 86400.0
    forecast_after: Annotated[
        float, Key(DURATION.within("1s", "720h"), "There is no `mid` capacity with less history than this.")
    ] = 3600.0
    margin_percent: Annotated[float, Key(PERCENT, "Added to the forecast peak.")] = 10.0


class Load(Table, frozen=True):
    window: Annotated[
        float, Key(DURATION.within("1s", "15min"), "The verdict judges the mean over this long.")
    ] = 10.0
    cpu_low_percent: Annotated[
        float, Key(PERCENT, "To be idle, all but BE must use less of the CPUs than this.")
    ] = 30.0
    cpu_high_percent: Annotated[float, Key(PERCENT, "The host is hot when they use more than this.")] = 60.0
    memory_low_percent: Annotated[
        float, Key(PERCENT, "To be idle, all work, BE included, must use less of memory than this.")
    ] = 50.0
    memory_high_percent: Annotated[float, Key(PERCENT, "The host is hot when it uses more than this.")] = 85.0

    def __post_init__(self) -> None:
        for resource in ("cpu", "memory"):
            low, high = (getattr(self, f"{resource}_{mark}_percent") for mark in ("low", "high"))
            if low > high:
                raise InvalidError(
                    f"{resource}_low_percent",
                    f"it ({low:g}%) is above {resource}_high_percent ({high:g}%)",
                    "lower the one or raise the other",
                )
