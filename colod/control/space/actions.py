"""What the space controller asks of its backends."""

from typing import NamedTuple

from colod.model.layout import Cgroup, Job


class SpaceHold(NamedTuple):
    """A job that is frozen until there is room on a filesystem."""

    job: Job
    cgroups: tuple[Cgroup, ...]


class FolderQuota(NamedTuple):
    folder: str
    size: int
