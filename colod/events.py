"""The record of what colod did and why: in the log, in memory, and on disk as JSON lines."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import structlog

from colod.text import printable
from colod.worker import Worker

FORMAT_VERSION = 1
KEPT_IN_MEMORY = 1000
MAX_FILE_BYTES = 2 << 20
LOSSES = ("evict.start", "job.oom")  # the kinds that mean lost work

log = structlog.get_logger()


class Event(msgspec.Struct, frozen=True):
    id: int
    time: float  # seconds since the epoch
    kind: str
    message: str
    data: dict[str, Any] = {}
    version: int = FORMAT_VERSION


class Events:
    """Any thread may record, and none waits for the disk. Without a folder, events stay in memory."""

    def __init__(self, folder: Path | None, verbose: bool = False) -> None:
        self._files = (folder / "events.1.jsonl", folder / "events.jsonl") if folder else None
        self._verbose = verbose
        self._recent: deque[Event] = deque(maxlen=KEPT_IN_MEMORY)
        self._unsaved: deque[Event] = deque(maxlen=KEPT_IN_MEMORY)
        self._losses: deque[Event] = deque(maxlen=KEPT_IN_MEMORY)
        self._counts: Counter[tuple[str, str]] = Counter()
        self._losses_by_group: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()
        self._writer = Worker("events")
        self.problem: str | None = None
        self.listeners: list[Callable[[], None]] = []  # called after each event; they must not block
        for file in self._files or ():
            self._load(file)

    def _load(self, file: Path) -> None:
        try:
            lines = file.read_bytes().splitlines()
        except OSError:
            return
        older = [line for line in lines[:-KEPT_IN_MEMORY] if any(kind.encode() in line for kind in LOSSES)]
        for line in older + lines[-KEPT_IN_MEMORY:]:
            try:
                self._remember(msgspec.json.decode(line, type=Event))
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                continue  # a torn line costs only itself

    def _remember(self, event: Event) -> None:
        self._recent.append(event)
        if event.kind in LOSSES:
            self._losses.append(event)

    def record(self, kind: str, message: str, /, *, level: str = "info", **data: Any) -> int:
        """Stores an event, and returns its id. At level "debug" it is logged only in a dry run."""
        data = {key: printable(value) if isinstance(value, str) else value for key, value in data.items()}
        with self._lock:
            self._counts[kind, str(data.get("trigger", ""))] += 1
            number = self.newest + 1
            event = Event(number, round(time.time(), 3), kind, printable(message), data)
            if kind in LOSSES:
                self._losses_by_group[kind, str(data.get("group"))] += 1
            self._remember(event)
            self._unsaved.append(event)
        getattr(log, "info" if self._verbose and level == "debug" else level)(event.message, kind=kind)
        if self._files:
            self._writer.submit(self._save, "save")
        for listener in self.listeners:
            listener()
        return number

    @property
    def newest(self) -> int:
        """The last id, or 0."""
        return self._recent[-1].id if self._recent else 0

    def counts(self) -> Counter[tuple[str, str]]:
        """How many there have been since the start, by kind and `trigger`, which most lack."""
        with self._lock:
            return self._counts.copy()

    def losses_by_group(self) -> Counter[tuple[str, str]]:
        """The same of `LOSSES`, by kind and group."""
        with self._lock:
            return self._losses_by_group.copy()

    def losses(self) -> list[Event]:
        """The last of those, oldest first. No other kind pushes them out."""
        with self._lock:
            return list(self._losses)

    def since(self, after: int = 0) -> list[Event]:
        """The events in memory whose id is above `after`, oldest first."""
        with self._lock:
            return [event for event in self._recent if event.id > after]

    def flush(self, timeout: float) -> None:
        self._writer.wait(timeout)

    def _save(self) -> None:
        assert self._files
        older, newest = self._files
        with self._lock:
            batch = list(self._unsaved)
        try:
            newest.parent.mkdir(parents=True, exist_ok=True)
            if _append(newest, msgspec.json.Encoder().encode_lines(batch)) > MAX_FILE_BYTES:
                newest.replace(older)
        except OSError as error:
            if self.problem is None:
                log.warning(
                    "cannot store events; keeping them in memory", file=str(newest), cause=error.strerror
                )
            self.problem = f"cannot write {newest}: {error.strerror}"
            return
        self.problem = None
        with self._lock:
            while batch and self._unsaved and self._unsaved[0].id <= batch[-1].id:
                self._unsaved.popleft()


def _append(file: Path, lines: bytes) -> int:
    """All or nothing, or those that fitted on a full disk would be stored twice. Returns the new size."""
    with file.open("a+b", buffering=0) as stream:
        size = stream.tell()
        if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
            lines = b"\n" + lines
        try:
            while lines:
                lines = lines[stream.write(lines) :]
        except OSError:
            stream.truncate(size)
            raise
        return stream.tell()
