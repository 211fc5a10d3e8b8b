"""Cheap reads and single writes of kernel files."""

import os
import re


def read(path: str) -> str:
    fd = os.open(path, os.O_RDONLY)
    try:
        chunks = []
        while chunk := os.read(fd, 65536):
            chunks.append(chunk)
        return os.fsdecode(b"".join(chunks))
    finally:
        os.close(fd)


def write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def keyed(text: str) -> dict[str, int]:
    """Parses lines of `name number`."""
    words = text.split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def names(folder: str | os.PathLike[str]) -> list[str]:
    """What a folder holds, in order; nothing if it is not there."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def unescaped(field: str) -> str:
    """A path as it stands in mountinfo."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
