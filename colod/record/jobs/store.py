"""The file that keeps jobs across restarts."""

from enum import auto
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from colod.core.readings.jobs import Usual
from colod.enums import StrEnum
from colod.events import Events
from colod.storage import read_or_set_aside, replace_file

FOR_EVER = 2.5e11  # within what every date function takes
_Time = Annotated[float, msgspec.Meta(ge=0, le=FOR_EVER)]


class Outcome(StrEnum):
    ENDED = auto()  # by itself, or by someone other than colod
    EVICTED = auto()
    KILLED = auto()  # by the kernel, for lack of memory


class Run(msgspec.Struct, omit_defaults=True, gc=False):
    """One run of a job. Times are seconds since the epoch."""

    job: str
    group: str
    kind: str
    cgroup: str
    inode: int
    started: _Time
    name: str | None = None
    user: str | None = None
    program: str | None = None
    key: str = ""  # the same for each run of its program
    container: tuple[str, str] | None = None  # its engine's socket, and its id
    # What was asked for it.
    memory: int | None = None
    deadline: _Time | None = None
    may_promote: bool = True
    promoted_until: _Time | None = None
    retry: int | None = None
    attempt: int = 1
    # What became of it.
    cpu_seconds: float = 0.0
    peak: int = 0
    ended: _Time | None = None
    outcome: Outcome | None = None
    reason: str | None = None


class Stored(msgspec.Struct):
    version: Literal[1] = 1
    boot: str = ""
    running: list[Run] = []
    ended: list[Run] = []  # oldest first
    retries: list[Run] = []  # lost units and containers that are yet to be started again
    programs: dict[str, list[Usual]] = {}  # the last complete runs of each, the least recent program first


class Store:
    """Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None, events: Events) -> None:
        self.problem: str | None = None
        self._file = folder / "jobs.json" if folder else None
        self._events = events

    def load(self) -> Stored:
        try:
            return (self._file and read_or_set_aside(self._file, Stored)) or Stored()
        except ValueError as error:
            self._events.record("jobs.reset", f"{error}, and earlier runs are forgotten", level="warning")
            return Stored()

    def save(self, data: bytes) -> None:
        try:
            if self._file:
                replace_file(self._file, data, durable=True)
            self.problem = None
        except OSError as error:
            self.problem = (
                f"a restart would forget the jobs' terms: cannot write {self._file}: {error.strerror}"
            )
