"""The line of jobs that want more memory: what is kept of each, and their order."""

import math
from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from colod.config import Config, Priority
from colod.control.memory import sizes
from colod.control.memory.ceiling import BAND_PERCENT
from colod.control.memory.room import Room
from colod.control.memory.sizes import Size
from colod.core.readings.jobs import JobUse, Terms
from colod.core.readings.memory import MemoryUse
from colod.model.layout import Job

# A small job is never held. It has less than each of these: bytes, and shares of memory for it and for all such.
_SMALL, _SMALL_SHARE, _ALL_SMALL_SHARE = 64 << 20, 0.02, 0.4
_SMALL_UP_TO = 128 << 30  # on a host with more memory, those bytes grow with it
_OWN_SLACK = 0.05
_PAST_PEAK = 1.25
_PAST_END = 2.0  # times its usual CPU time. Runs differ, and a job spends some while it is held.
_IDLE_CORES, _IDLE_SECONDS = 0.01, 2.0
_NO_TERMS = Terms()


class Stage(Enum):
    """What a job gets when the usual room has run out."""

    WAITS = auto()
    LAST_ROOM = auto()
    SWAPS = auto()  # it runs within its allowance, and the rest of it goes to swap
    CAPPED = auto()  # its allowance is a hard limit, at which the kernel ends one of its processes
    RELEASED = auto()  # nothing could be done for it, so it has no allowance for a while


class Turn(msgspec.Struct, frozen=True):
    size: Size
    fixed: int  # the part of that which is in memory
    base: float  # what it held when there last was room for it
    allowance: float | None = None
    stage: Stage = Stage.WAITS
    staged_at: float = -math.inf
    held_since: float | None = None
    held_at: int = 0  # what it held then
    frozen: bool = False  # else the hold is a `memory.high` at which the kernel throttles it
    stalled_at: float = -math.inf
    paged_from: int | None = None  # what it held when it was frozen to be paged out
    stopped: bool = False  # it is held because it outgrew its allowance
    worked_at: float = -math.inf
    pinned_until: float = -math.inf  # the kernel would not page it out

    @property
    def owed(self) -> int:
        """The room that it needs to come back from swap."""
        return 0 if self.paged_from is None else max(0, self.paged_from - self.fixed)

    def is_idle(self, now: float) -> bool:
        return now - self.worked_at > _IDLE_SECONDS


class Scene(NamedTuple):
    """What one step decides on."""

    config: Config
    now: float
    use: MemoryUse
    jobs: Mapping[Job, JobUse]
    room: Room
    services: bool
    terms: Mapping[Job, Terms] = {}
    promoted: Collection[Job] = ()
    exempt: Collection[Job] = ()  # from being frozen just now: a service or a signal waits for them
    v1: bool = False
    applied: bool = True
    may_kill: bool = True
    disk_harm: bool = False  # a service waits for a disk

    @property
    def band(self) -> float:
        return self.use.share(BAND_PERCENT)

    @property
    def small(self) -> float:
        most = _SMALL * max(1.0, self.use.usable / _SMALL_UP_TO)
        return min(most, self.use.usable * min(_SMALL_SHARE, _ALL_SMALL_SHARE / max(1, len(self.jobs))))

    @property
    def has_swap(self) -> bool:
        return self.use.swap_free > 2 * self.band

    def slack(self, turn: Turn) -> float:
        """What a job may take although there is no room, so that a steady one goes on beside one that grows."""
        return min(self.band, max(turn.fixed * _OWN_SLACK, 2 * sizes.step_of(turn.fixed, self.use.usable)))

    def peak(self, job: Job) -> int | None:
        terms = self.terms.get(job, _NO_TERMS)
        return terms.memory or (terms.usual.memory if terms.usual else None)

    def claim(self, job: Job, turn: Turn, seconds: float = math.inf) -> float:
        grows = turn.stopped or turn.size.is_growing(self.now)
        horizon = min(seconds, self.config.memory.max_stall)
        return turn.owed + (sizes.claim(turn.size, self.peak(job), horizon) if grows else 0.0)

    def is_overdue(self, turn: Turn) -> bool:
        return turn.held_since is not None and self.now - turn.held_since >= self.config.memory.max_hold

    def place(self, job: Job, turn: Turn) -> tuple[float, ...]:
        """Sorts the job first that has the best right to room. A later cgroup has a higher inode."""
        group = self.config.groups[job.group]
        return (
            not self.is_overdue(turn),
            job not in self.promoted,
            (group.effective_priority or Priority.BATCH).rank,
            -group.evict_order,
            self._only_grows(job, turn),
            *self._left(job, turn),
            job.cgroup.inode,
        )

    def _left(self, job: Job, turn: Turn) -> tuple[float, float]:
        """The CPU time and the memory that it has yet to take, by its earlier runs."""
        usual, used = self.terms.get(job, _NO_TERMS).usual, self.jobs[job].cpu_seconds
        if usual is None or used > usual.cpu_seconds * _PAST_END:
            return math.inf, math.inf
        return max(0.0, usual.cpu_seconds - used), max(0, usual.memory - turn.size.bytes)

    def _only_grows(self, job: Job, turn: Turn) -> bool:
        if peak := self.peak(job):
            return turn.size.bytes > peak * _PAST_PEAK
        all_room = self.use.be_fixed + self.room.usual
        return turn.size.growing_for >= self.config.memory.max_stall and turn.fixed > all_room / 2


def follow(before: Turn | None, job: Job, scene: Scene, seconds: float | None) -> Turn:
    """Takes in a job's new figures. `seconds` have passed since the last, if there were any."""
    use, now = scene.jobs[job], scene.now
    size = use.fixed + use.swapped
    if seconds is None:
        return Turn(Size(size, size), use.fixed, use.fixed, worked_at=now)
    turn = before or Turn(Size(0, 0), 0, use.fixed, worked_at=now)
    # A job that the kernel throttles at its allowance hardly grows, but would.
    # It may also sleep on for a moment after its allowance was raised.
    limited = turn.allowance is not None and turn.stage in (Stage.WAITS, Stage.LAST_ROOM)
    throttled = (
        limited and bool(use.stalled) and size < turn.size.mark + sizes.step_of(size, scene.use.usable)
    )
    held = scene.applied and (turn.stopped or throttled)
    followed = sizes.follow(turn.size, size, scene.use.usable, now, seconds, held)
    return msgspec.structs.replace(
        turn,
        size=followed,
        fixed=use.fixed,
        stalled_at=turn.stalled_at if use.stalled is False else now,
        base=min(turn.base, followed.mark),
        worked_at=now if (use.cores or 0.0) >= _IDLE_CORES else turn.worked_at,
    )


def in_order(turns: Mapping[Job, Turn], scene: Scene) -> list[Job]:
    """The jobs that want room."""

    def wants(turn: Turn) -> bool:
        if (turn.held_since is not None and scene.applied) or turn.stage is Stage.SWAPS:
            return True
        return turn.size.is_growing(scene.now) and turn.fixed >= scene.small

    return sorted((job for job in turns if wants(turns[job])), key=lambda job: scene.place(job, turns[job]))
