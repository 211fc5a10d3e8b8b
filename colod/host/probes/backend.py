"""What every back end offers."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from colod.core.readings.probes import Alarm, Stalls, Waits, Watch

# For each group, the ids (inode numbers) of those of its cgroups that exist.
Watched = Mapping[str, tuple[Watch, frozenset[int]]]


class Unavailable(Exception):
    """A back end or a counter does not work on this host. The text says why."""


class Counted(NamedTuple):
    waits: Waits | None = None
    mean_wait_us: float | None = None
    stalls: Stalls | None = None
    slept: bool = False  # it is known that none of its tasks was given a CPU


class Backend(Protocol):
    """Creating one may block. Its methods do not."""

    name: str
    sees_quota: bool  # whether it knows a wait for the group's own quota from other waits

    def fileno(self) -> int | None:
        """Readable while alarms wait; None if the kernel raises none."""

    def watch(self, watched: Watched) -> None: ...

    def alarms(self) -> list[Alarm]: ...

    def sample(self, group: str) -> Counted:
        """What the group met since this was last asked."""

    def close(self) -> None: ...
