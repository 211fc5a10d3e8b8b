"""The `[tuning]` table: settings of the whole host, none of which is touched unless it is named."""

from typing import Annotated

from colod.config import keys
from colod.config.io import DEVICE
from colod.config.keys import FeatureTable, InvalidError, Key, Table

_DIRTY = keys.SIZE.within("1MiB", "1TiB")


class TunedDisk(Table, frozen=True):
    device: Annotated[str, DEVICE]
    queue_depth: Annotated[
        int,
        Key(
            keys.COUNT.within(4, 65536),
            "How many requests each drive under the device may queue (`nr_requests`).",
        ),
    ]


class Tuning(FeatureTable, frozen=True):
    watermark_percent: Annotated[
        float | None,
        Key(
            keys.PERCENT.within("0.1%", 10),
            "Start background reclaim earlier by this share of memory (`vm.watermark_scale_factor`).",
        ),
    ] = None
    dirty_limit: Annotated[
        int | None, Key(_DIRTY, "Writers wait while this much data is unwritten (`vm.dirty_bytes`).")
    ] = None
    dirty_background: Annotated[
        int | None,
        Key(_DIRTY, "Writeback starts when this much data is unwritten (`vm.dirty_background_bytes`)."),
    ] = None
    disks: tuple[TunedDisk, ...] = ()

    def __post_init__(self) -> None:
        if self.dirty_limit and self.dirty_background and self.dirty_background >= self.dirty_limit:
            raise InvalidError("dirty_background", "it is not below dirty_limit", "lower it, or raise that")
