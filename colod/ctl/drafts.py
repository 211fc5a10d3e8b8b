"""Writes a config file so that it appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def draft_of(target: Path, data: bytes) -> Iterator[Path]:
    """A file to link or rename to `target`, with the owner, mode and attributes of the one that is there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".colodctl-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as stream:
            if target.exists():
                present = target.stat()
                os.chown(draft, present.st_uid, present.st_gid)
                shutil.copystat(target, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        yield draft
