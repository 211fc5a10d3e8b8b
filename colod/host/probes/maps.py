"""eBPF maps, reached by descriptor, so that it does not matter who loaded them."""

import ctypes
import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from colod.host.kernel.syscalls import syscall

_LOOKUP, _UPDATE, _DELETE, _NEXT_KEY = 1, 2, 3, 4
_ELEMENT = struct.Struct("=I4xQQQ")  # bpf_attr: map, key, value, flags


@cache
def possible_cpus() -> list[int]:
    """Every CPU that could ever come online. A per-CPU map holds one value for each."""
    spans = [span.split("-") for span in Path("/sys/devices/system/cpu/possible").read_text().split(",")]
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]


class Map:
    """A hash or an array. For a per-CPU map, `value_size` covers all possible CPUs."""

    def __init__(self, fd: int, value_size: int) -> None:
        self._fd = fd
        self._size = value_size

    def get(self, key: bytes) -> bytes:
        value = ctypes.create_string_buffer(self._size)
        self._call(_LOOKUP, key, ctypes.addressof(value))
        return value.raw

    def set(self, key: bytes, value: bytes = b"") -> None:
        """Stores `value`, filled up with zeros."""
        filled = ctypes.create_string_buffer(value, self._size)
        self._call(_UPDATE, key, ctypes.addressof(filled))

    def discard(self, key: bytes) -> None:
        with suppress(FileNotFoundError):
            self._call(_DELETE, key, 0)

    def items(self, key_size: int, most: int) -> Iterator[tuple[bytes, bytes]]:
        """If a program deletes the key at hand, the walk starts again, so `most` bounds its steps."""
        key, following = b"", ctypes.create_string_buffer(key_size)
        for _ in range(most):
            try:
                self._call(_NEXT_KEY, key, ctypes.addressof(following))
            except FileNotFoundError:
                return
            with suppress(FileNotFoundError):
                yield (key := following.raw), self.get(key)

    def _call(self, command: int, key: bytes, value_address: int) -> None:
        held = ctypes.create_string_buffer(key)
        attributes = _ELEMENT.pack(self._fd, ctypes.addressof(held) if key else 0, value_address, 0)
        syscall("bpf", command, attributes, len(attributes))


class Table:
    """A hash from tuples of 64-bit numbers to 32-bit ones, which only one thread writes."""

    def __init__(self, fd: int) -> None:
        self._map = Map(fd, 4)
        self._held: dict[tuple[int, ...], int] = {}

    def replace(self, wanted: Mapping[tuple[int, ...], int]) -> bool:
        """Tells whether anything changed."""
        changed = wanted != self._held
        for key in self._held.keys() - wanted.keys():
            self._map.discard(struct.pack(f"={len(key)}Q", *key))
            del self._held[key]
        for key, value in wanted.items():
            if self._held.get(key) != value:
                self._map.set(struct.pack(f"={len(key)}Q", *key), struct.pack("=I", value))
                self._held[key] = value
        return changed


class Ring:
    """The reading end of a ring buffer. Its descriptor is readable while records wait."""

    _BUSY, _DISCARDED = 1 << 31, 1 << 30
    _HEADER = 8

    def __init__(self, fd: int, size: int) -> None:
        page = mmap.PAGESIZE
        self._size = size
        self._consumer = mmap.mmap(fd, page)
        # The kernel maps the data twice in a row, so no record wraps around.
        self._producer = mmap.mmap(fd, page + 2 * size, prot=mmap.PROT_READ, offset=page)

    def drain(self) -> list[bytes]:
        records = []
        (position,) = struct.unpack_from("Q", self._consumer)
        (end,) = struct.unpack_from("Q", self._producer)
        while position < end:
            start = mmap.PAGESIZE + position % self._size
            (header,) = struct.unpack_from("I", self._producer, start)
            if header & self._BUSY:
                break
            length = header & ~self._DISCARDED
            if not header & self._DISCARDED:
                records.append(self._producer[start + self._HEADER : start + self._HEADER + length])
            position += (self._HEADER + length + 7) // 8 * 8
        with memoryview(self._consumer).cast("Q") as words:
            words[0] = position  # one store; struct.pack_into would clear the bytes first
        return records

    def close(self) -> None:
        self._consumer.close()
        self._producer.close()
