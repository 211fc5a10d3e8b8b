"""What a feature asks for as long as the config and the layout stay the same."""

from typing import NamedTuple

from colod.model.layout import Cgroup
from colod.model.settings import Property, Want

SERVICE_SCORE = -200  # `oom_score_adj` of the `prod` services


class Deferred(NamedTuple):
    """A hard limit that waits until what its cgroup holds fits under it."""

    want: Want
    held: int
    least: int  # that it has held while the limit waited


class CgroupControllers(NamedTuple):
    """The cgroup controllers that colod's own cgroups must be in, by class."""

    be: frozenset[str] = frozenset()
    ls: frozenset[str] = frozenset()

    def union(self, other: "CgroupControllers") -> "CgroupControllers":
        return CgroupControllers(self.be | other.be, self.ls | other.ls)


class Standing(NamedTuple):
    wants: tuple[Want, ...] = ()
    accounting: tuple[tuple[Cgroup, Property], ...] = ()  # needed to measure, so set even while observing
    idle_tasks: tuple[Cgroup, ...] = ()  # whose threads get SCHED_IDLE
    oom_scores: tuple[tuple[Cgroup, int], ...] = ()  # for their processes
    idle_io: tuple[Cgroup, ...] = ()  # whose threads get the idle I/O class
    presets: tuple[Want, ...] = ()  # set only as properties, so that they are in force when a unit starts

    def union(self, other: "Standing") -> "Standing":
        return Standing._make(ours + theirs for ours, theirs in zip(self, other, strict=True))
