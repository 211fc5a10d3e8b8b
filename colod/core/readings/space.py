"""The filesystems that are running out of room, and which batch jobs take it."""

from typing import NamedTuple

import msgspec

from colod.model.layout import Job


class Supply(NamedTuple):
    """A filesystem has two things that can run out."""

    point: str  # where it is mounted
    unit: str  # "bytes" or "inodes"


class Filling(NamedTuple):
    """The changes are those since the reading before."""

    size: int
    free: int  # for users other than root
    fall: int  # below 0 if room was made
    added: dict[Job, int] = {}  # an estimate, which may be too high
    writer: str | None = None  # who else needs it, in words; None if no service does


class Space(msgspec.Struct, frozen=True):
    time: float
    short: dict[Supply, Filling] = {}  # those that are near their reserve
