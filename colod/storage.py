"""Writes the small files that colod keeps."""

import os
from pathlib import Path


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
