"""The `[capacity]` and `[load]` tables."""

from typing import Annotated

from colod.config.keys import DURATION, PERCENT, InvalidError, Key, Table


class Capacity(Table, frozen=True):
    cpu_percent: Annotated[
        float, Key(PERCENT, "The share of the CPUs that services and batch work may use together.")
    ] = 65.0
    memory_percent: Annotated[
        float, Key(PERCENT, "The share of memory that services and batch work may use together.")
    ] = 80.0
    calm: Annotated[
        float,
        Key(DURATION.within("0s", "1h"), "Capacity grows again this long after a peak in the services' use."),
    ] = 60.0
    peak_period: Annotated[
        float,
        Key(DURATION.within("1s", "1h"), "The forecast records one peak for each period of this length."),
    ] = 60.0
    half_life: Annotated[
        float, Key(DURATION.within("1s", "2160h"), "A peak of this age counts half in the forecast.")
    ] = 86400.0
    forecast_after: Annotated[
        float,
        Key(
            DURATION.within("1s", "720h"),
            "No `mid` capacity is offered until the forecast has this much history.",
        ),
    ] = 3600.0
    margin_percent: Annotated[float, Key(PERCENT, "A safety margin that is added to the forecast peak.")] = (
        10.0
    )


class Load(Table, frozen=True):
    window: Annotated[
        float, Key(DURATION.within("1s", "15min"), "The host is rated by its mean load over this time.")
    ] = 10.0
    cpu_low_percent: Annotated[
        float, Key(PERCENT, "To be `idle`, the host's CPU use without BE must be below this.")
    ] = 30.0
    cpu_high_percent: Annotated[
        float, Key(PERCENT, "The host is `hot` when its CPU use without BE is above this.")
    ] = 60.0
    memory_low_percent: Annotated[
        float, Key(PERCENT, "To be `idle`, the host's memory use with BE must be below this.")
    ] = 50.0
    memory_high_percent: Annotated[
        float, Key(PERCENT, "The host is `hot` when its memory use with BE is above this.")
    ] = 85.0

    def __post_init__(self) -> None:
        for resource in ("cpu", "memory"):
            low, high = (getattr(self, f"{resource}_{mark}_percent") for mark in ("low", "high"))
            if low > high:
                raise InvalidError(
                    f"{resource}_low_percent",
                    f"it ({low:g}%) is above {resource}_high_percent ({high:g}%)",
                    "lower the one or raise the other",
                )
