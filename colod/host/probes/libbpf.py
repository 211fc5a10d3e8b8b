"""Loads a compiled eBPF object of any kind through the distribution's libbpf."""

import ctypes
import errno
import mmap
import os
import resource
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import structlog

log = structlog.get_logger()

_PRINTER = ctypes.CFUNCTYPE(c_int, c_int, c_char_p, c_void_p)
_WARNING = 0
_LONGEST_LOG = 1 << 24  # the verifier's, whose reason comes last
_ERRORS_AS_IN_VERSION_1 = 0b11
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "libbpf_set_strict_mode": (c_int, c_int),
    "libbpf_set_print": (c_void_p, _PRINTER),
    "bpf_object__open_file": (c_void_p, c_char_p, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_object__find_program_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_link__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_object__btf": (c_void_p, c_void_p),
    "bpf_map__name": (c_char_p, c_void_p),
    "bpf_map__type": (c_int, c_void_p),
    "bpf_map__key_size": (c_uint, c_void_p),
    "bpf_map__value_size": (c_uint, c_void_p),
    "bpf_map__max_entries": (c_uint, c_void_p),
    "bpf_map__btf_key_type_id": (c_uint, c_void_p),
    "bpf_map__set_pin_path": (c_int, c_void_p, c_char_p),
    "bpf_program__name": (c_char_p, c_void_p),
    "bpf_program__section_name": (c_char_p, c_void_p),
    "btf__resolve_type": (c_int, c_void_p, c_uint),
    "btf__type_by_id": (c_void_p, c_void_p, c_uint),
    "btf__name_by_offset": (c_char_p, c_void_p, c_uint),
    "vsnprintf": (c_int, c_char_p, c_size_t, c_char_p, c_void_p),
}
_warnings = threading.local()


def _print(level: int, template: bytes, arguments: int) -> int:
    if level == _WARNING:
        with mmap.mmap(-1, _LONGEST_LOG) as text:  # only the pages that are written take memory
            _library().vsnprintf(
                (ctypes.c_char * len(text)).from_buffer(text), len(text), template, arguments
            )
            end = text.find(b"\0")
            said = text[max(0, end - 2000) : end].decode(errors="replace").strip()
        log.debug("libbpf says", text=said)
        vars(_warnings).setdefault("lines", []).extend(said.splitlines())
    return 0


_printer = _PRINTER(_print)  # libbpf keeps the pointer, so this must live on


@cache
def _library() -> ctypes.CDLL:
    # Before Linux 5.11, maps count as locked memory, and only libbpf 1 raises the limit itself.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    for file in ("libbpf.so.1", "libbpf.so.0"):
        with suppress(OSError, AttributeError):
            library = ctypes.CDLL(file, use_errno=True)
            for name, (result, *parameters) in _SIGNATURES.items():
                function = getattr(library, name)
                function.restype, function.argtypes = result, parameters
            library.libbpf_set_strict_mode(_ERRORS_AS_IN_VERSION_1)
            library.libbpf_set_print(_printer)
            return library
    raise OSError(errno.ENOENT, "libbpf 0.5 or newer is not installed")


def is_installed() -> bool:
    with suppress(OSError):
        return bool(_library())
    return False


def _checked(result: int | None, doing: str) -> int:
    """libbpf fails with NULL or a negative number, and sets errno."""
    if result is None or result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot {doing}: {os.strerror(code)}")
    return result


def _explained(result: int | None, doing: str) -> int:
    """The same, with the verifier's reason or else libbpf's own. The verifier gives its just before its totals."""
    lines = [
        line.removeprefix("libbpf: ")
        for line in vars(_warnings).pop("lines", ())
        if line.strip() and not line.startswith(("verification time", "stack depth"))
    ]
    if lines and (result is None or result < 0):
        totals = [index for index, line in enumerate(lines) if index and line.startswith("processed ")]
        reason = f"the verifier says: {lines[totals[-1] - 1]}" if totals else lines[0]
        raise OSError(ctypes.get_errno(), f"cannot {doing}: {reason[:300]}")
    return _checked(result, doing)


class MapInfo(NamedTuple):
    name: str
    type: int
    key_size: int
    value_size: int
    entries: int
    key_type: int  # its id in the object's BTF, or 0


class BpfObject:
    """A loaded object. Each descriptor that it gives out is the caller's own and outlives `close`.

    The kernel keeps a map, a program or an attachment for as long as a descriptor of it is open, so
    nothing is left behind when the process dies. Every failure is an OSError.
    """

    def __init__(
        self,
        path: Path,
        map_sizes: Mapping[str, int] | None = None,
        check: Callable[["BpfObject"], None] | None = None,
    ) -> None:
        """`check` sees the object before anything of it is in the kernel."""
        self._lib = _library()
        vars(_warnings).clear()
        self._object = _explained(self._lib.bpf_object__open_file(bytes(path), None), f"open {path.name}")
        try:
            if check:
                check(self)
            for each in self._each("map"):
                self._lib.bpf_map__set_pin_path(each, None)
            for name, size in (map_sizes or {}).items():
                _checked(self._lib.bpf_map__set_max_entries(self._map(name), size), f"size the map {name}")
            _explained(self._lib.bpf_object__load(self._object), f"load {path.name}")
        except Exception:
            self.close()
            raise

    def maps(self) -> list[MapInfo]:
        facts = ("type", "key_size", "value_size", "max_entries", "btf_key_type_id")
        return [
            MapInfo(
                os.fsdecode(self._lib.bpf_map__name(each)),
                *(getattr(self._lib, f"bpf_map__{fact}")(each) for fact in facts),
            )
            for each in self._each("map")
        ]

    def sections(self) -> dict[str, str]:
        """Each program's section, by its name."""
        name, section = self._lib.bpf_program__name, self._lib.bpf_program__section_name
        return {os.fsdecode(name(each)): os.fsdecode(section(each)) for each in self._each("program")}

    def type_words(self, type_id: int, count: int) -> list[int]:
        """The first 32-bit words of a BTF type, past any typedef or qualifier."""
        btf = self._lib.bpf_object__btf(self._object)
        resolved = _checked(self._lib.btf__resolve_type(btf, type_id), "resolve a type")
        return list((c_uint * count).from_address(self._lib.btf__type_by_id(btf, resolved)))

    def type_name(self, offset: int) -> str:
        return os.fsdecode(
            self._lib.btf__name_by_offset(self._lib.bpf_object__btf(self._object), offset) or b""
        )

    def _each(self, kind: str) -> Iterator[int]:
        """Version 0.6 renamed these functions, and swapped their arguments."""
        renamed = hasattr(self._lib, name := f"bpf_object__next_{kind}")
        function = getattr(self._lib, name if renamed else f"bpf_{kind}__next")
        function.restype, function.argtypes, found = c_void_p, (c_void_p, c_void_p), None
        while found := function(*(self._object, found)[:: 1 if renamed else -1]):
            yield found

    def map_fd(self, name: str) -> int:
        return os.dup(self._lib.bpf_map__fd(self._map(name)))

    def program_fd(self, name: str) -> int:
        return os.dup(self._lib.bpf_program__fd(self._program(name)))

    def attach(self, name: str) -> int:
        """Attaches a program where its section says, until the returned descriptor is closed."""
        link = _explained(self._lib.bpf_program__attach(self._program(name)), f"attach {name}")
        try:
            return os.dup(self._lib.bpf_link__fd(link))
        finally:
            self._lib.bpf_link__destroy(link)

    def close(self) -> None:
        self._lib.bpf_object__close(self._object)

    def __enter__(self) -> "BpfObject":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _map(self, name: str) -> int:
        return _checked(self._lib.bpf_object__find_map_by_name(self._object, name.encode()), f"find {name}")

    def _program(self, name: str) -> int:
        found = self._lib.bpf_object__find_program_by_name(self._object, name.encode())
        return _checked(found, f"find {name}")
