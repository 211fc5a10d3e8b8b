"""Reads and writes the small files that colod keeps."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def read_or_set_aside(file: Path, shape: type[T]) -> T | None:
    """None if there is no such file. One that cannot be used is renamed, so that the next save does not destroy it."""
    import msgspec  # colodctl only writes, and starts faster without it.

    try:
        return msgspec.json.decode(file.read_bytes(), type=shape)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        aside = file.with_suffix(".unreadable")
        with suppress(OSError):
            file.replace(aside)
        raise ValueError(f"cannot use {file} ({error}); it is kept as {aside.name}") from None


def replace_file(file: Path, data: bytes, durable: bool = False) -> None:
    """A kill leaves the old file or the new one, whole. With `durable`, so does a power cut, which takes a wait."""
    draft = file.with_suffix(".new")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as stream:
            stream.write(data)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(file)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
