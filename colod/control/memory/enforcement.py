"""Turns the jobs' allowances into limits, freezes and requests to page out."""

from collections.abc import Iterator, Sequence

from colod.control.memory.actions import ALLOWANCE, Hold, PageOut
from colod.control.memory.allowances import Allowances
from colod.control.memory.line import Scene, Stage
from colod.model.settings import MEMORY_HIGH, MEMORY_MAX, Want

# The kernel throttles by how far a job is over its limit. At this share of its size, it takes about 300 KB a second.
_THROTTLED = 0.9


def desired(state: Allowances, scene: Scene, before: Sequence[Want | Hold]) -> tuple[Want | Hold, ...]:
    """A limit that has hardly moved keeps its value from `before`, which spares a write."""
    old = {(each.cgroup, each.setting): each for each in before if isinstance(each, Want)}
    found: list[Want | Hold] = []
    for want in _limits(state, scene):
        kept = old.get((want.cgroup, want.setting))
        near = kept is not None and abs(kept.value - want.value) < min(scene.band / 4, want.value / 100)
        found.append(kept if kept and near else want)
    for job in state.held:
        found.append(
            Hold(job, tuple(each.cgroup for each in scene.jobs[job].accounts if state.turns[job].frozen))
        )
    return tuple(found)


def _limits(state: Allowances, scene: Scene) -> Iterator[Want]:
    for job, turn in state.turns.items():
        hard = turn.stage is Stage.CAPPED or (scene.v1 and turn.stage is Stage.SWAPS)
        more = None if turn.allowance is None else turn.allowance - turn.fixed
        if turn.frozen:  # it takes nothing, and a lower limit would only cost it its cache
            more = max(more or 0.0, 0.0)
        elif turn.held_since is not None:
            more = turn.held_at * _THROTTLED - turn.fixed
        if state.paging.victims[:1] == (job,) and not scene.use.can_reclaim:
            more = -state.paging.amount
        if more is None or (scene.v1 and not hard):
            continue
        accounts = scene.jobs[job].accounts
        largest = max(accounts, key=lambda account: account.fixed)
        for account in accounts:
            # The limit counts cache too, and the job needs some for its programs.
            limit = account.fixed + (more if account is largest else max(more, 0.0))
            limit += scene.band / 2 if hard else min(account.cache, scene.band)
            yield Want(
                account.cgroup, MEMORY_MAX if hard else MEMORY_HIGH, max(limit, scene.small / 2), ALLOWANCE
            )


def page_outs(state: Allowances, scene: Scene) -> list[PageOut]:
    if not (state.paging.victims and state.paging.amount):
        return []
    accounts = scene.jobs[state.paging.victims[0]].accounts
    return [PageOut(max(accounts, key=lambda account: account.fixed).cgroup, state.paging.amount)]
