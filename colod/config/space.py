"""The `[space]` table, and a group's `disk_quotas`."""

from typing import Annotated

from colod.config import keys
from colod.config.keys import FeatureTable, InvalidError, Key, Table
from colod.config.quantities import Amount


class Space(FeatureTable, frozen=True):
    reserve: Annotated[
        Amount | None,
        Key(
            keys.MEMORY_AMOUNT,
            "What batch jobs must leave free on a filesystem. Default: 5%, and at most 4 GiB.",
        ),
    ] = None
    max_hold: Annotated[
        float, Key(keys.DURATION.within("1s", "24h"), "A job that is held for this long is evicted.")
    ] = 300.0
    paths: Annotated[
        tuple[str, ...],
        Key(
            keys.words(keys.PATH),
            "Also protect the filesystems of these paths, even if no service has a file open there.",
        ),
    ] = ()

    def __post_init__(self) -> None:
        if self.reserve and self.reserve.of(2**30) < 2**20:
            raise InvalidError("reserve", "it is too small to protect anything", 'add a unit, as in "2GiB"')


class DiskQuota(Table, frozen=True):
    folder: Annotated[str, Key(keys.PATH, "BE: a folder on XFS or ext4, mounted with `prjquota`.")]
    size: Annotated[int, Key(keys.SIZE.within("1MiB", "1024TiB"), "The most that it may hold.")]
