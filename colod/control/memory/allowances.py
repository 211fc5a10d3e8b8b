"""Gives each growing job an allowance, so that jobs which will not fit together take turns.

A job gets the room that those ahead of it are not expected to need. One that outgrows its allowance is held until
there is room again. The first in line cannot wait for its turn, so `_move_on` bounds its wait.
"""

import math
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from colod.control.memory import line, paging
from colod.control.memory.line import Scene, Stage, Turn
from colod.control.memory.paging import Paging
from colod.model.layout import Job

# With more than this much of memory left for it, a job needs no allowance.
AMPLE_PERCENT = 33.0
# Other jobs are worth waiting for if they hold this much of memory, and this much of what the waiting job does.
_WORTH_PERCENT, _WORTH_SHARE = 4.0, 0.25
_IDLE_PATIENCE = 4  # times max_stall, for jobs that use no CPU
_LEAST_WAIT_SECONDS = 1.0
_CONTENT_SECONDS = 3.0  # a throttled job that has not stalled for this long needs no more
_HORIZONS = (2.0, 4.0, 8.0, 16.0, math.inf)  # seconds


class Allowances(msgspec.Struct, frozen=True):
    time: float | None = None
    turns: dict[Job, Turn] = {}
    line: tuple[Job, ...] = ()
    stuck_since: float | None = None  # the first in line has been held, and no room has come free since
    due_since: float | None = None  # its wait is over, and only the end of a job can make room
    paging: Paging = Paging()

    @property
    def held(self) -> list[Job]:
        return [job for job in self.line if self.turns[job].held_since is not None]

    @property
    def racing(self) -> bool:
        """Whether a job is growing towards its allowance."""
        turns = (self.turns[job] for job in self.line)
        return any(
            t.allowance is not None and t.held_since is None and t.stage is not Stage.SWAPS for t in turns
        )


def step(before: Allowances, scene: Scene) -> Allowances:
    seconds = None if before.time is None else max(1e-3, scene.now - before.time)
    turns = {
        job: _unstaged(line.follow(before.turns.get(job), job, scene, seconds), scene) for job in scene.jobs
    }
    order = line.in_order(turns, scene)
    turns |= {job: _at_rest(turns[job], scene) for job in turns.keys() - order}
    turns |= _granted(order, turns, scene)
    same = before.line[:1] == tuple(order[:1]) and not _gave_back(before.turns, turns, scene)
    stuck_since, due_since = (before.stuck_since, before.due_since) if same else (None, None)
    stuck = order[0] if order and turns[order[0]].held_since is not None and scene.applied else None
    if stuck and stuck_since is None:
        stuck_since = scene.now
    waited = 0.0 if stuck_since is None else scene.now - stuck_since
    needy = stuck if stuck and waited >= min(_patience(stuck, turns, scene), _short_wait(scene)) else None
    paged, turns = paging.step(before.paging, turns, needy, scene)
    if stuck and not paged.victims:
        turns, due = _move_on(stuck, turns, waited, due_since, scene)
        due_since = (due_since or scene.now) if due else None
    else:
        due_since = None
    return Allowances(scene.now, turns, tuple(line.in_order(turns, scene)), stuck_since, due_since, paged)


def _unstaged(turn: Turn, scene: Scene) -> Turn:
    """Takes a job back to waiting when the cause of its stage has gone."""
    match turn.stage:
        case Stage.LAST_ROOM:
            over = scene.room.usual > 2 * scene.band
        case Stage.SWAPS:
            # On v2 it overshoots only if the kernel cannot swap it.
            pinned = turn.allowance is not None and turn.fixed > turn.allowance + 2 * scene.band
            if pinned and not scene.v1:
                return replace(turn, stage=Stage.WAITS, pinned_until=scene.now + scene.config.memory.max_hold)
            over = not scene.has_swap or scene.room.usual > turn.size.bytes - turn.fixed + 2 * scene.band
        case Stage.CAPPED:
            over = not scene.may_kill
        case Stage.RELEASED:
            over = scene.now - turn.staged_at >= scene.config.memory.max_stall
        case _:
            over = False
    return replace(turn, stage=Stage.WAITS) if over else turn


def _at_rest(turn: Turn, scene: Scene) -> Turn:
    """A job that is not in line has no allowance, but a cap stays."""
    base = turn.fixed if scene.room.usual > scene.slack(turn) or turn.fixed < scene.small else turn.base
    cap = _cap(turn, scene) if turn.stage is Stage.CAPPED else None
    return _thawed(replace(turn, base=base, allowance=cap))


def _cap(turn: Turn, scene: Scene) -> float:
    """It is never lowered, since that would kill."""
    return max(turn.allowance or 0.0, turn.fixed + scene.room.last)


def _thawed(turn: Turn) -> Turn:
    if turn.held_since is None:
        return turn
    return replace(turn, held_since=None, frozen=False, paged_from=None, stopped=False)


def _granted(order: list[Job], turns: dict[Job, Turn], scene: Scene) -> dict[Job, Turn]:
    granted: dict[Job, Turn] = {}
    free = [turn for turn in turns.values() if turn.held_since is None]
    growing = max(1, sum(turns[job].held_since is None for job in order))
    within_reach = scene.room.usual + sum(turn.fixed for turn in free)
    first, claimed = True, dict.fromkeys(_HORIZONS, 0.0)  # by those ahead, within each time
    for job in order:
        turn = turns[job]
        room = scene.room.last if turn.stage is Stage.LAST_ROOM and first else scene.room.usual
        # A job that has only just begun to grow may soon be done, so it makes way only for what is imminent.
        horizon = next(seconds for seconds in _HORIZONS if seconds >= 2 * turn.size.growing_for)
        granted[job] = _with_room(job, turn, room - claimed[horizon], 1 if first else growing, scene)
        if turn.owed < within_reach:  # else it waits for a service, and would block the others for nothing
            first, claimed = False, {s: sum_ + scene.claim(job, turn, s) for s, sum_ in claimed.items()}
    return granted


def _with_room(job: Job, turn: Turn, room: float, sharing: int, scene: Scene) -> Turn:
    """Until the next step, `sharing` jobs may all grow into this room."""
    slack = scene.slack(turn)
    if turn.stage is Stage.CAPPED:
        return _thawed(replace(turn, allowance=_cap(turn, scene)))
    if turn.stage is Stage.RELEASED or room - turn.owed > scene.use.share(AMPLE_PERCENT):
        return _thawed(replace(turn, base=turn.fixed, allowance=None))
    if room > turn.owed + slack:
        # What it is known to need counts against the jobs behind it, so it does not have to share that.
        free, lacks = room - turn.owed, (scene.peak(job) or 0) - turn.size.bytes
        more = max(slack, free / sharing, min(free, lacks + slack))
        return _thawed(replace(turn, base=turn.fixed, allowance=turn.fixed + turn.owed + more))
    if job in scene.exempt:
        once = turn.fixed + turn.owed + scene.band / 2 if turn.held_since is not None else turn.base + slack
        return _thawed(replace(turn, allowance=max(turn.allowance or 0.0, once)))
    if turn.stage is Stage.SWAPS and turn.held_since is None:
        return replace(turn, allowance=max(turn.fixed + scene.room.usual, turn.allowance or 0.0, scene.small))
    allowance = max(turn.base + slack, turn.fixed + room)
    if turn.held_since is not None:
        return _still_held(replace(turn, allowance=allowance), scene)
    # Without PSI there is no telling whether it still wants more; and a slow leak never shows as a stall.
    wanting = scene.jobs[job].stalled is not False or turn.fixed > allowance + scene.band or scene.v1
    if wanting and turn.fixed >= allowance - slack / 2 * scene.has_swap:
        frozen = scene.v1 or scene.has_swap  # nothing else would stop it
        turn = replace(turn, held_since=scene.now, held_at=turn.fixed, frozen=frozen, stopped=True)
    return replace(turn, allowance=allowance)


def _still_held(turn: Turn, scene: Scene) -> Turn:
    """A freeze can fail a system call, so it is only for a job that creeps on in spite of the throttling."""
    if turn.frozen or turn.held_since is None or not scene.applied:
        return turn
    crept, slack = turn.fixed - turn.held_at, scene.slack(turn)
    if crept > slack / 2:
        return replace(turn, frozen=True)
    if crept < -slack or scene.now - max(turn.stalled_at, turn.held_since) > _CONTENT_SECONDS:
        return _thawed(replace(turn, allowance=max(turn.allowance or 0.0, turn.fixed)))
    return turn


def _gave_back(before: dict[Job, Turn], after: dict[Job, Turn], scene: Scene) -> bool:
    """Whether a job that holds a fair amount has ended."""
    return any(job not in after and turn.fixed >= 2 * scene.band for job, turn in before.items())


def _short_wait(scene: Scene) -> float:
    return scene.config.memory.max_stall / 2


def _idle_patience(scene: Scene) -> float:
    return min(scene.config.memory.max_hold, scene.config.memory.max_stall * _IDLE_PATIENCE)


def _running(turns: dict[Job, Turn], scene: Scene) -> Iterable[Turn]:
    return (turn for turn in turns.values() if turn.held_since is None and turn.fixed >= scene.small)


def _patience(stuck: Job, turns: dict[Job, Turn], scene: Scene) -> float:
    """For how long it is worth waiting for another job to end. An idle one may be waiting too."""
    config, running = scene.config.memory, list(_running(turns, scene))
    least = max(scene.use.share(_WORTH_PERCENT), turns[stuck].fixed * _WORTH_SHARE)
    if sum(turn.fixed for turn in running if not turn.is_idle(scene.now)) >= least:
        return config.max_hold
    # Paging an idle job out harms nobody, unless a service needs the disk.
    if sum(turn.fixed for turn in running) >= least and (scene.services or not scene.has_swap):
        return _idle_patience(scene)
    return _LEAST_WAIT_SECONDS


def _move_on(
    stuck: Job, turns: dict[Job, Turn], waited: float, due_since: float | None, scene: Scene
) -> tuple[dict[Job, Turn], bool]:
    """Takes the first in line to its next stage when its wait is over. Also tells whether a job has to end."""
    turn, now, config = turns[stuck], scene.now, scene.config.memory
    patience, short = _patience(stuck, turns, scene), _short_wait(scene)

    def staged(job: Job, stage: Stage, allowance: float | None) -> dict[Job, Turn]:
        return turns | {job: _thawed(replace(turns[job], stage=stage, staged_at=now, allowance=allowance))}

    # A job that has made way for a service waits for that to shrink, as for an idle job to end.
    makes_way = (
        not turn.stopped and waited < max(patience, _idle_patience(scene)) and not scene.is_overdue(turn)
    )
    if makes_way or scene.room.withheld > scene.band:  # in the second case, the ceiling is about to give way
        return turns, False
    # v1 can make a job swap only by a limit that may also kill.
    if scene.has_swap and now >= turn.pinned_until and (scene.may_kill or not scene.v1):
        if waited < min(patience, config.max_stall) and not scene.is_overdue(turn):
            return turns, False
        return staged(stuck, Stage.SWAPS, max(turn.fixed + scene.band, scene.small)), False
    if turn.stage is not Stage.LAST_ROOM or turn.paged_from is not None:
        # The last room of a host without services is so little that working jobs would feel its loss.
        wait = patience if patience == config.max_hold and not scene.services else min(patience, short)
        if waited < wait:
            return turns, False
        last = replace(turn, stage=Stage.LAST_ROOM, paged_from=None, stopped=True)
        return turns | {stuck: last}, False
    if waited < patience or now - (turn.held_since or now) < short:
        return turns, False
    largest = max((job for job in turns if turns[job].stopped), key=lambda job: turns[job].fixed)
    if scene.jobs[largest].spread and scene.may_kill and not scene.config.groups[largest.group].evict_exempt:
        cap = turns[largest].fixed + max(scene.room.last, 0.0)
        return staged(largest, Stage.CAPPED, cap), False
    if now - (math.inf if due_since is None else due_since) >= short:
        return staged(stuck, Stage.RELEASED, None), False
    return turns, True
