"""What the memory controller asks of its backends, besides settings."""

from typing import NamedTuple

from colod.model.layout import Cgroup, Job

ALLOWANCE = "the job's memory allowance"  # the reason of its wants


class Reclaim(NamedTuple):
    """Takes cold cache from a cgroup."""

    path: str
    amount: int


class Hold(NamedTuple):
    """A job that waits for memory."""

    job: Job
    cgroups: tuple[Cgroup, ...]  # to freeze, if throttling is not enough


class PageOut(NamedTuple):
    """Sends some of a cgroup's memory to swap."""

    cgroup: Cgroup
    amount: int
