"""The table of mounts, as a process sees it."""

from collections.abc import Sequence
from typing import NamedTuple

from colod.host.kernel import files
from colod.model.layout import is_within


class Mount(NamedTuple):
    id: str
    key: str  # its filesystem's device numbers
    point: str
    kind: str
    source: str
    options: list[str]  # the filesystem's
    flags: list[str]  # this mount's own


def parse(mountinfo: str) -> list[Mount]:
    found = []
    for line in filter(None, mountinfo.split("\n")):
        head, _, tail = line.partition(" - ")
        (number, _, key, _, point, flags, *_), (kind, *rest) = head.split(" "), tail.split(" ", 2)
        point, source, options = map(files.unescaped, (point, *rest))
        found.append(Mount(number, key, point, kind, source, options.split(","), flags.split(",")))
    return found


def of(pid: int | str = "self") -> list[Mount]:
    return parse(files.read(f"/proc/{pid}/mountinfo"))


def holding(mounts: Sequence[Mount], path: str) -> Mount | None:
    """The one that a path lies on, if the path has no symbolic links."""
    above = (mount for mount in reversed(mounts) if is_within(path, mount.point))
    return max(above, key=lambda mount: len(mount.point), default=None)


def upper_folder(mount: Mount) -> str | None:
    """Where an overlay keeps what is written to it."""
    options = mount.options if mount.kind == "overlay" else ()
    return next((each.partition("=")[2] for each in options if each.startswith("upperdir=")), None)
