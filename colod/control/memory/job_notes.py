"""Tells of the jobs that wait for memory, in words and as events."""

from typing import Any

from colod.control.memory.allowances import Allowances
from colod.control.memory.line import Scene, Stage
from colod.core.controller import Note, act_note
from colod.model.layout import Job
from colod.text import size_text

_EVENT_SECONDS = 2.0  # a shorter hold is no event


def why_held(state: Allowances, job: Job) -> str | None:
    turn = state.turns.get(job)
    if turn is None or turn.held_since is None:
        return None
    if turn.owed or not turn.stopped:
        return f"it has made way, and {size_text(turn.size.bytes - turn.fixed)} of it is in swap"
    if (ahead := state.line.index(job)) == 0:
        return "it needs more memory, and there is no room"
    return (
        f"it needs more memory, and {ahead} {'job has its' if ahead == 1 else 'jobs have their'} turn first"
    )


def tell(
    told: frozenset[Job], before: Allowances, state: Allowances, scene: Scene, service: str | None
) -> tuple[frozenset[Job], list[Note]]:
    """`told` are the jobs whose hold has been an event."""

    def data(job: Job) -> dict[str, Any]:
        memory = state.turns[job].size.bytes
        return {
            "job": job.name,
            "group": job.group,
            "name": job.label or None,
            "memory": memory,
            "service": service,
        }

    def named(job: Job) -> str:
        return f"{job.name} of group {job.group}, which holds {size_text(state.turns[job].size.bytes)}"

    held = frozenset(state.held)
    new = [
        j
        for j in state.held
        if j not in told and scene.now - (state.turns[j].held_since or 0) >= _EVENT_SECONDS
    ]
    notes = [
        act_note(
            "memory.hold", "hold", "holding", f"{named(job)}: {why_held(state, job)}", "info", **data(job)
        )
        for job in new
    ]
    notes += [
        act_note("memory.resume", "resume", "resumed", named(job), "info", **data(job))
        for job in told - held
        if job in state.turns
    ]
    for job, turn in state.turns.items():
        if job not in before.turns or turn.stage is before.turns[job].stage:
            continue
        if turn.stage is Stage.CAPPED:
            rest = (
                f"{named(job)}: there is no more room, so the kernel will end its largest process if it grows"
            )
            notes.append(act_note("memory.cap", "cap", "capped", rest, "warning", **data(job)))
        elif turn.stage is Stage.RELEASED:
            rest = f"{named(job)}, for {scene.config.memory.max_stall:g} s: no eviction has made room for it"
            notes.append(act_note("memory.release", "release", "released", rest, "warning", **data(job)))
    return (told & held).union(new), notes
