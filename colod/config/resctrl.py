"""The `[resctrl]` table."""

from typing import Annotated

from colod.config.keys import BIT_RATE, DURATION, PATH, PERCENT, FeatureTable, Key, Kind, Table, choice
from colod.config.quantities import memory_rate
from colod.enums import StrEnum

_SHARE = PERCENT.within(1, 100)


class ShareMode(StrEnum):
    FIXED = "fixed"
    FEEDBACK = "feedback"


class Share(Table, frozen=True):
    """Percentages are of what resctrl's default group has."""

    cache_percent: Annotated[float, Key(_SHARE, "How much of the L3 cache the class may fill.")] = 100.0
    bandwidth_percent: Annotated[float, Key(_SHARE, "How much memory bandwidth it may use.")] = 100.0


class Resctrl(FeatureTable, frozen=True):
    mode: Annotated[
        ShareMode,
        Key(choice(ShareMode), "Whether BE's share is fixed, or the slowdown budget may lower it."),
    ] = ShareMode.FIXED
    path: Annotated[str, Key(PATH, "Where resctrl is mounted.")] = "/sys/fs/resctrl"
    bandwidth: Annotated[
        int | None,
        Key(
            Kind(memory_rate, BIT_RATE.hint).within("1GB/s", "10TB/s"),
            "The memory bandwidth available to the cores of one L3 cache. Needed "
            "on AMD, and with the mount option `mba_MBps`.",
        ),
    ] = None
    min_cache_percent: Annotated[float, Key(_SHARE, 'For "feedback": BE\'s lowest share of the cache.')] = (
        10.0
    )
    min_bandwidth_percent: Annotated[
        float, Key(_SHARE, 'For "feedback": BE\'s lowest share of memory bandwidth.')
    ] = 10.0
    calm: Annotated[
        float,
        Key(
            DURATION.within("1s", "1h"),
            'For "feedback": how long services must be unharmed before BE\'s share rises.',
        ),
    ] = 30.0
    lse: Share = Share()
    lsr: Share = Share()
    ls: Share = Share()
    be: Share = Share()
