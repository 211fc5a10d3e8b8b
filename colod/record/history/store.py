"""Writes blocks to disk, within the limits of age and size.

Each stream is a folder of files, and each file a series of gzip members. A member is one block: a header and
its rows, a line each. It has its own checksum and needs no other block, so damage costs only what it touches.
"""

import errno
import gzip
import os
import re
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from colod.config.history import History
from colod.host.kernel.boot import uptime
from colod.worker import Worker

# Of `max_size`. Each stream has its own, so that a flood in one cannot push out another.
SHARES = {"inputs": 0.59, "figures": 0.27, "events": 0.08, "incidents": 0.05, "stacks": 0.01}
FILE_SECONDS = 3600.0  # a file holds the blocks that were sealed within this time from its name's
_FILES_IN_SHARE = 16
_LARGEST_FILE = 16 << 20
_DISK_BLOCK = 4096
_MOST_UNSAVED = 2 << 20
# The last of a file system is left to others: this share of it, or this much if that is less.
_SPARED_SHARE, _SPARED_BYTES = 0.01, 64 << 20
_NAME = re.compile(r"([0-9]{1,16})\.jsonl\.gz")

log = structlog.get_logger()


class File(NamedTuple):
    start: float  # seconds since the epoch
    path: str
    size: int


def list_files(folder: Path) -> list[File]:
    """One stream's, oldest first."""
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if (name := _NAME.fullmatch(entry.name)) and entry.is_file():
                with suppress(FileNotFoundError):
                    found.append(File(int(name[1]) / 1000, entry.path, entry.stat().st_size))
    return sorted(found)


def _on_disk(size: int) -> int:
    return max(1, -(-size // _DISK_BLOCK)) * _DISK_BLOCK


class _Block(NamedTuple):
    stream: str
    time: float
    data: bytes


class Store:
    """`add` never waits for the disk. What cannot be written stays in memory, up to a limit."""

    def __init__(self, folder: Path) -> None:
        self.problem: str | None = None
        self.lost = 0  # blocks
        self.cut_short: frozenset[str] = frozenset()  # streams that have lost files for their size
        self.sizes = dict.fromkeys(SHARES, 0)
        self._folder = folder
        self._unsaved: deque[_Block] = deque()
        self._lock = threading.Lock()
        self._writer = Worker("history disk")
        # A start never appends to an older file, whose end may be torn.
        self._newest: dict[str, File] = {}
        self._booted = (
            time.time() - uptime(),
            uptime(),
        )  # the date of the boot, and when that was last believed

    def add(self, stream: str, lines: bytes, now: float) -> None:
        block = _Block(stream, now, gzip.compress(lines, 6, mtime=0))
        with self._lock:
            self._unsaved.append(block)
            while sum(len(each.data) for each in self._unsaved) > _MOST_UNSAVED:
                inputs = (each for each in self._unsaved if each.stream == "inputs")
                self._unsaved.remove(next(inputs, self._unsaved[0]))
                self.lost += 1

    def save(self, config: History) -> None:
        self._writer.submit(lambda: self._save(config), "save")

    def wait(self, timeout: float) -> bool:
        return self._writer.wait(timeout)

    def _save(self, config: History) -> None:
        with self._lock:
            blocks = list(self._unsaved)
        try:
            kept = {
                stream: self._prune(stream, config, list_files(self._folder / stream)) for stream in SHARES
            }
            for block in blocks:
                kept[block.stream] = self._write(block, config, kept[block.stream])
                with self._lock, suppress(ValueError):
                    self._unsaved.remove(block)
        except OSError as error:
            if self.problem is None:
                log.warning("cannot store history", folder=str(self._folder), cause=error.strerror)
            self.problem = f"cannot write to {self._folder}: {error.strerror}"
        else:
            self.problem = None

    def _prune(self, stream: str, config: History, files: list[File], room: int = 0) -> list[File]:
        """Removes the oldest files until the rest are young enough and leave `room`. Returns the rest."""
        total = sum(_on_disk(file.size) for file in files)
        oldest = self._trusted_time(config) - config.max_age - FILE_SECONDS
        # Files from the future were written before the clock was set back, so they go before the present's.
        future = time.time() + FILE_SECONDS
        kept = deque(sorted(files, key=lambda file: oldest <= file.start <= future))
        while kept and (total + room > config.max_size * SHARES[stream] or kept[0].start < oldest):
            if kept[0].start >= oldest:
                self.cut_short |= {stream}
            Path(kept[0].path).unlink(missing_ok=True)
            total -= _on_disk(kept.popleft().size)
        self.sizes[stream] = total
        return list(kept)

    def _trusted_time(self, config: History) -> float:
        """A jump forward counts only once it has lasted for `max_age`, or a wrong date would erase everything."""
        now, (booted, seen_at) = uptime(), self._booted
        if time.time() - now < booted + FILE_SECONDS or now - seen_at > config.max_age:
            self._booted = time.time() - now, now
        return self._booted[0] + now

    def _write(self, block: _Block, config: History, files: list[File]) -> list[File]:
        folder, share, size = (
            self._folder / block.stream,
            config.max_size * SHARES[block.stream],
            len(block.data),
        )
        if _on_disk(size) > share:
            self.lost += 1
            return files
        folder.mkdir(0o700 if block.stream == "stacks" else 0o777, parents=True, exist_ok=True)
        files = self._prune(block.stream, config, files, _on_disk(size))
        _check_space(folder, size)
        file = self._newest.get(block.stream)
        largest = min(_LARGEST_FILE, share / _FILES_IN_SHARE)
        if (
            file is None
            or file not in files
            or file.size > largest
            or not 0 <= block.time - file.start < FILE_SECONDS
        ):
            name = int(block.time * 1000)
            while any(each.start == name / 1000 for each in files):
                name += 1
            file = File(name / 1000, str(folder / f"{name}.jsonl.gz"), 0)
        _append(file, block.data)
        grown = self._newest[block.stream] = file._replace(size=file.size + size)
        files = sorted([*(each for each in files if each != file), grown])
        self.sizes[block.stream] = sum(_on_disk(each.size) for each in files)
        return files


def _check_space(folder: Path, size: int) -> None:
    disk = os.statvfs(folder)
    spared = min(_SPARED_BYTES, disk.f_blocks * disk.f_frsize * _SPARED_SHARE)
    if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < spared:
        raise OSError(errno.ENOSPC, "its file system is full, or nearly")


def _append(file: File, data: bytes) -> None:
    """All or nothing, unless the machine dies. There is no fsync, which could hold up a service's own."""
    try:
        with open(file.path, "ab") as stream:
            stream.write(data)
    except OSError:
        with suppress(OSError):
            os.truncate(file.path, file.size) if file.size else os.unlink(file.path)
        raise
