"""Loads a compiled eBPF object of any kind through the distribution's libbpf."""

import ctypes
import errno
import os
import resource
from collections.abc import Mapping
from contextlib import suppress
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import structlog

log = structlog.get_logger()

_PRINTER = ctypes.CFUNCTYPE(c_int, c_int, c_char_p, c_void_p)
_WARNING = 0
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
    "vsnprintf": (c_int, c_char_p, c_size_t, c_char_p, c_void_p),
}


def _print(level: int, template: bytes, arguments: int) -> int:
    if level == _WARNING:
        text = ctypes.create_string_buffer(1 << 20)  # it may be the verifier's whole log
        _library().vsnprintf(text, len(text), template, arguments)
        log.debug("libbpf says", text=text.value[-2000:].decode(errors="replace").strip())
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


class BpfObject:
    """A loaded object. Each descriptor that it gives out is the caller's own and outlives `close`.

    The kernel keeps a map, a program or an attachment for as long as a descriptor of it is open, so
    nothing is left behind when the process dies. Every failure is an OSError.
    """

    def __init__(self, path: Path, map_sizes: Mapping[str, int] | None = None) -> None:
        self._lib = _library()
        self._object = _checked(self._lib.bpf_object__open_file(bytes(path), None), f"open {path.name}")
        try:
            for name, size in (map_sizes or {}).items():
                _checked(self._lib.bpf_map__set_max_entries(self._map(name), size), f"size the map {name}")
            _checked(self._lib.bpf_object__load(self._object), f"load {path.name}")
        except OSError:
            self.close()
            raise

    def map_fd(self, name: str) -> int:
        return os.dup(self._lib.bpf_map__fd(self._map(name)))

    def program_fd(self, name: str) -> int:
        return os.dup(self._lib.bpf_program__fd(self._program(name)))

    def attach(self, name: str) -> int:
        """Attaches a program where its section says, until the returned descriptor is closed."""
        link = _checked(self._lib.bpf_program__attach(self._program(name)), f"attach {name}")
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
