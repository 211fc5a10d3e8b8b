"""Whether ceilings are lifted by request. The answer survives a restart.

A time limit runs on the clock that counts from boot, so setting the date neither ends a pause nor prolongs it.
"""

import time
from pathlib import Path
from typing import Annotated

import msgspec
import structlog
from msgspec.structs import replace

from colod.events import Events
from colod.host.kernel.boot import boot_id, uptime
from colod.storage import replace_file

FORMAT_VERSION = 1
_JUMP_SECONDS = 1.0

log = structlog.get_logger()


class Paused(msgspec.Struct, frozen=True):
    since: float  # seconds since the epoch
    until: Annotated[float, msgspec.Meta(le=2.5e11)] | None  # within what every date function takes
    version: int = FORMAT_VERSION
    boot: str = ""
    ends: float | None = None  # `until`, in seconds since that boot


class Pause:
    """`active` is for the loop; the other methods touch the disk."""

    def __init__(self, state_dir: Path | None, events: Events) -> None:
        self._file = state_dir / "pause.json" if state_dir else None
        self._events = events
        self.state: Paused | None = None
        try:
            if self._file:
                self.state = _in_this_boot(msgspec.json.decode(self._file.read_bytes(), type=Paused))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            log.warning("cannot read the stored pause; not paused", file=str(self._file), cause=str(error))

    @property
    def active(self) -> bool:
        state = self.state
        if state is None or state.until is None:
            return state is not None
        return time.time() < state.until if state.ends is None else uptime() < state.ends

    def begin(self, seconds: float | None) -> bool:
        """Tells whether the pause was stored."""
        now = time.time()
        self.state = _in_this_boot(Paused(now, None if seconds is None else now + seconds))
        length = "until resumed" if seconds is None else f"for {seconds:g} s"
        self._events.record("pause", f"paused {length}; every ceiling is lifted", until=self.state.until)
        return self._store()

    def end(self, why: str) -> bool:
        if self.state is not None:
            self.state = None
            self._events.record("resume", f"resumed {why}")
        return self._store()

    def expire(self) -> None:
        """Ends a pause whose time is up, and keeps the dates of any other in step with the clock."""
        state = self.state
        if state is None or state.until is None:
            return
        if not self.active:
            self.end("at the time limit")
        elif state.ends and abs(jump := time.time() + state.ends - uptime() - state.until) > _JUMP_SECONDS:
            self.state = replace(state, since=state.since + jump, until=state.until + jump)
            self._store()

    def _store(self) -> bool:
        if self._file is None:
            return False
        try:
            if self.state is None:
                self._file.unlink(missing_ok=True)
            else:
                replace_file(self._file, msgspec.json.encode(self.state))
        except OSError as error:
            log.warning("a restart will not know of this", file=str(self._file), cause=error.strerror)
            return False
        return True


def _in_this_boot(state: Paused) -> Paused:
    """Across a reboot there is only the date to go by, but no more is left than the pause ever had."""
    if state.until is None or state.boot == boot_id():
        return state
    return replace(state, boot=boot_id(), ends=uptime() + state.until - max(time.time(), state.since))
