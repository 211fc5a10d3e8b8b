"""Reads blocks back, and steps over whatever is damaged."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from colod.errors import ColodError
from colod.record.history.records import FORMAT_VERSION, STREAMS, Header
from colod.record.history.store import FILE_SECONDS, list_files
from colod.text import size_text

_GZIP_START = b"\x1f\x8b\x08"
_LARGEST_BLOCK = 64 << 20
_CHUNK = 1 << 16
_UNSEALED_SECONDS = 600.0  # no row is older than this when its block is sealed
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def _member(data: bytes, start: int) -> tuple[bytes, int] | None:
    """The content of the gzip member at `start` and where it ends, if it is whole."""
    inflater, content, end = zlib.decompressobj(wbits=31), bytearray(), start
    with suppress(zlib.error):
        while end < len(data) and len(content) < _LARGEST_BLOCK:
            content += inflater.decompress(chunk := data[end : end + _CHUNK])
            end += len(chunk)
            if inflater.eof:
                return bytes(content), end - len(inflater.unused_data)
    return None


class Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.host = ""  # that wrote the last block to be read
        self._damaged: dict[str, int] = {}  # bytes, by file
        self._unreadable: dict[str, str] = {}
        self._unknown = 0

    def rows(self, stream: str, since: float, until: float) -> Iterator[Any]:
        """Those in a range of time, with `at` turned into seconds since the epoch."""
        for header, rows in self.blocks(stream, since, until):
            for row in rows:
                row.at += header.origin
                if since <= row.at <= until:
                    yield row

    def blocks(self, stream: str, since: float, until: float) -> Iterator[tuple[Header, list[Any]]]:
        """All that may hold rows in a range of time, in the order of writing."""
        try:
            files = list_files(self.folder / stream)
        except OSError as error:
            raise ColodError(f"cannot read {self.folder}: {error.strerror}", "use sudo") from None
        decoder = msgspec.json.Decoder(STREAMS[stream])
        for file in files:
            if since - FILE_SECONDS <= file.start <= until + _UNSEALED_SECONDS:
                for content in self._members(file.path):
                    if block := self._decode(content, decoder):
                        self.host = block[0].host
                        yield block

    def _members(self, path: str) -> Iterator[bytes]:
        try:
            data = Path(path).read_bytes()
        except FileNotFoundError:
            return  # it has just expired
        except OSError as error:
            self._unreadable[path] = error.strerror or str(error)
            return
        start = damaged = 0
        while start < len(data):
            if member := _member(data, start):
                yield member[0]
                start = member[1]
            else:
                found = data.find(_GZIP_START, start + 1)
                end = len(data) if found < 0 else found
                damaged, start = damaged + end - start, end
                self._damaged[path] = damaged

    def _decode(self, content: bytes, decoder: msgspec.json.Decoder[Any]) -> tuple[Header, list[Any]] | None:
        first, _, lines = content.partition(b"\n")
        try:
            header = msgspec.json.decode(first, type=Header)
        except _UNREADABLE:
            header = None
        if header is None or header.version > FORMAT_VERSION:
            self._unknown += max(1, lines.count(b"\n"))
            return None
        with suppress(*_UNREADABLE):
            return header, decoder.decode_lines(lines)
        rows = []
        for line in lines.splitlines():
            try:
                rows.append(decoder.decode(line))
            except _UNREADABLE:
                self._unknown += 1
        return header, rows

    def warnings(self) -> list[str]:
        """What was left out of all that has been read."""
        found = []
        if self._damaged:
            size = size_text(sum(self._damaged.values()))
            found.append(f"{size} of damaged history was skipped, in {_some(list(self._damaged))}")
        if self._unreadable:
            found.append(
                f"cannot read {_some(list(self._unreadable))}: {next(iter(self._unreadable.values()))}"
            )
        if self._unknown:
            found.append(f"{self._unknown} rows were skipped, which a later colod may have written")
        return found


def _some(paths: list[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
