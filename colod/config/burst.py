"""The `[burst]` table."""

from typing import Annotated

from colod.config.keys import DURATION, NUMBER, PERCENT, FeatureTable, Key

FACTOR = NUMBER.within(1, 10)


class Burst(FeatureTable, frozen=True):
    """It concerns only the groups that set `cpu_burst`."""

    bank_percent: Annotated[
        float,
        Key(PERCENT, "How much unused CPU time a service may save up, as a share of one period's quota."),
    ] = 100.0
    max_factor: Annotated[float, Key(FACTOR, "A throttled service's quota may rise to this multiple.")] = 2.0
    host_percent: Annotated[
        float, Key(PERCENT.within(1, 100), "How busy raised quotas may make the CPUs, not counting BE.")
    ] = 70.0
    calm: Annotated[
        float,
        Key(
            DURATION.within("1s", "1h"),
            "A raised quota is put back when it has not been needed for this long.",
        ),
    ] = 30.0
