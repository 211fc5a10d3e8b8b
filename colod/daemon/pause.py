"""Whether ceilings are lifted by request. The answer survives a restart."""

import time
from pathlib import Path
from typing import Annotated

import msgspec
import structlog

from colod.events import Events

FORMAT_VERSION = 1

log = structlog.get_logger()


class Paused(msgspec.Struct, frozen=True):
    since: float  # seconds since the epoch
    until: Annotated[float, msgspec.Meta(le=2.5e11)] | None  # within what every date function takes
    version: int = FORMAT_VERSION


class Pause:
    """`active` is for the loop; the other methods touch the disk."""

    def __init__(self, state_dir: Path | None, events: Events) -> None:
        self._file = state_dir / "pause.json" if state_dir else None
        self._events = events
        self.state: Paused | None = None
        try:
            self.state = msgspec.json.decode(self._file.read_bytes(), type=Paused) if self._file else None
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            log.warning("cannot read the stored pause; not paused", file=str(self._file), cause=str(error))

    @property
    def active(self) -> bool:
        state = self.state
        return state is not None and (state.until is None or time.time() < state.until)

    def begin(self, seconds: float | None) -> bool:
        """Tells whether the pause was stored."""
        now = time.time()
        self.state = Paused(now, None if seconds is None else now + seconds)
        length = "until resumed" if seconds is None else f"for {seconds:g} s"
        self._events.record("pause", f"paused {length}; every ceiling is lifted", until=self.state.until)
        return self._store()

    def end(self, why: str) -> bool:
        if self.state is not None:
            self.state = None
            self._events.record("resume", f"resumed {why}")
        return self._store()

    def expire(self) -> None:
        if self.state is not None and not self.active:
            self.end("at the time limit")

    def _store(self) -> bool:
        if self._file is None:
            return False
        try:
            if self.state is None:
                self._file.unlink(missing_ok=True)
            else:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                draft = self._file.with_suffix(".new")
                draft.write_bytes(msgspec.json.encode(self.state))
                draft.replace(self._file)
        except OSError as error:
            log.warning("a restart will not know of this", file=str(self._file), cause=error.strerror)
            return False
        return True
