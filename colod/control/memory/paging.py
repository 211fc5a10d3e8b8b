"""Chooses the jobs that go to swap: for a service that has grown, or for the first in line."""

import math

import msgspec
from msgspec.structs import replace

from colod.control.memory import sizes
from colod.control.memory.line import Scene, Stage, Turn
from colod.model.layout import Job

# One request takes at most this many bytes, and this much of memory. They come one at a time, so that the disk's
# queue stays short; and only one a second while a service waits for a disk and memory is not about to run out.
_MOST, _MOST_PERCENT = 64 << 20, 5.0
_GENTLE_SECONDS = 1.0
_PINNED_AFTER_SECONDS = 5.0
# In bands: how far jobs may overshoot their room before any is paged out, and what is freed for one that grows.
_TOLERATED, _FOR_GROWTH = 2, 5


class Paging(msgspec.Struct, frozen=True):
    victims: tuple[Job, ...] = ()  # the first is being paged out
    amount: int = 0  # to take from it now
    for_service: bool = False
    capacity: float = 0.0  # what could still go to swap
    progress: tuple[float, int] = (-math.inf, 0)  # when the first last shrank, and to what
    asked_at: float = -math.inf


def step(
    before: Paging, turns: dict[Job, Turn], needy: Job | None, scene: Scene
) -> tuple[Paging, dict[Job, Turn]]:
    """`needy` is the first in line, once it has waited for long enough."""
    now, band = scene.now, scene.band
    turns, progress = _follow_first(before, turns, scene)
    able = [
        job
        for job, turn in turns.items()
        if scene.has_swap and turn.fixed >= scene.small and now >= turn.pinned_until
        if job not in scene.promoted and job not in scene.exempt and turn.stage is not Stage.CAPPED
    ]
    able.sort(key=lambda job: (turns[job].held_since is not None, scene.place(job, turns[job])), reverse=True)
    capacity = min(scene.use.swap_free, sum(turns[job].fixed for job in able))
    short = -(scene.room.usual + scene.room.withheld)
    for_service = scene.services and short > (0 if before.for_service else _TOLERATED * band)
    overdue = needy is not None and scene.is_overdue(turns[needy])
    if needy and not for_service:
        short += turns[needy].owed or min(scene.claim(needy, turns[needy]) + band, _FOR_GROWTH * band)
        short += scene.slack(turns[needy])
        able = [j for j in able if j != needy and (overdue or _rests(turns[j], now))]
    victims, left = [], short if for_service or needy else 0.0
    for job in able:
        if left > 0:
            victims.append(job)
            left -= turns[job].fixed - scene.small
    # An idle job need not be frozen for another's sake, and may be the one that the other is waiting for.
    turns = turns | {j: _frozen(turns[j], now) for j in victims if for_service or not turns[j].is_idle(now)}
    turns |= {j: _frozen(turns[j], now) for j in victims if turns[j].held_since is not None}
    turns |= {j: _let_go(turns[j]) for j in before.victims if j in turns and j not in victims}
    if not victims:
        return Paging(capacity=capacity), turns
    if before.victims[:1] != (victims[0],):
        progress = now, turns[victims[0]].fixed
    gentle = scene.disk_harm and scene.use.available > scene.use.share(100 - scene.config.evict.high_percent)
    amount = int(min(short + band / 2, _MOST, scene.use.share(_MOST_PERCENT)))
    if gentle:
        amount = int(min(amount, band)) if now >= before.asked_at + _GENTLE_SECONDS else 0
    asked_at = now if amount else before.asked_at
    return Paging(tuple(victims), amount, for_service, capacity, progress, asked_at), turns


def _rests(turn: Turn, now: float) -> bool:
    return turn.held_since is not None or turn.is_idle(now)


def _frozen(turn: Turn, now: float) -> Turn:
    paged_from = max(turn.paged_from or 0, turn.fixed)
    return replace(turn, held_since=turn.held_since or now, frozen=True, paged_from=paged_from)


def _let_go(turn: Turn) -> Turn:
    """A job that was frozen in vain, since others made enough room."""
    if turn.stopped or turn.paged_from is None or turn.owed > turn.paged_from / 100:
        return turn
    return replace(turn, held_since=None, frozen=False, paged_from=None)


def _follow_first(
    before: Paging, turns: dict[Job, Turn], scene: Scene
) -> tuple[dict[Job, Turn], tuple[float, int]]:
    """Gives up on a job that does not shrink, as when its unit forbids swap."""
    (since, size), job = before.progress, next(iter(before.victims), None)
    if job is None or job not in turns or not scene.applied:
        return turns, before.progress
    if turns[job].fixed <= size - sizes.step_of(size, scene.use.usable):
        return turns, (scene.now, turns[job].fixed)
    if scene.now - since < _PINNED_AFTER_SECONDS:
        return turns, before.progress
    pinned = replace(turns[job], pinned_until=scene.now + scene.config.memory.max_hold)
    return turns | {job: pinned}, before.progress
