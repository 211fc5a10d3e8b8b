"""The list of jobs, and promotion by hand."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from colod.api.messages import Request, Route
from colod.apply.context import Context
from colod.config.deadline import LONGEST_SECONDS
from colod.control.jobs.controller import JobsController
from colod.control.memory.controller import MemoryController
from colod.control.memory.job_notes import why_held
from colod.control.space import controller as space
from colod.core.engine import View
from colod.daemon.jobs.entry import Entry
from colod.daemon.jobs.line import Line, Waiter
from colod.daemon.jobs.retries import Retries
from colod.daemon.routes.evictions import find_job
from colod.errors import ColodError
from colod.host.kernel.boot import uptime
from colod.model.layout import HostState, Job
from colod.record.jobs.ledger import Ledger, deadline_of
from colod.record.jobs.store import FOR_EVER, Run
from colod.text import printable

Row = dict[str, Any]
_EMPTY = dict.fromkeys(
    ("job", "group", "name", "user", "program", "state", "reason", "since", "ended", "attempt", "cpu_seconds")
) | dict.fromkeys(("memory", "memory_asked", "allowance", "deadline", "promotion", "pid"))


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    all: bool = False


class _PromoteBody(msgspec.Struct, forbid_unknown_fields=True):
    job: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
    seconds: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_SECONDS)] | None = None


def routes(
    context: Context,
    ledger: Ledger,
    line: Line,
    entry: Entry,
    retries: Retries,
    view: Callable[[], View],
) -> list[Route]:
    def listing(request: Request) -> dict[str, list[Row]]:
        host, now = context.host(), view()
        rows = [_ended(run) for run in ledger.ended()] if request.parameters(_Query).all else []
        running = sorted(ledger.running().items(), key=lambda item: item[1].started)
        rows += (_running(host, now, job, run) for job, run in running)
        for run in ledger.retries():
            waits = {
                "state": "waiting",
                "reason": f"for {retries.reasons.get(run.job, 'its retry')}",
                "ended": None,
            }
            rows.append(
                _ended(run) | waits | {"since": run.ended, "attempt": run.attempt + 1, "cpu_seconds": None}
            )
        rows += (_waiting(caller.pid, each) for caller, each in line.waiting(host))
        return {"jobs": rows}

    def promote(request: Request) -> Row:
        body, host = request.json(_PromoteBody), context.host()
        job = find_job(context, host, body.job, "promoted")
        if not view().outcomes["cpu"].acts:
            raise ColodError(
                "colod is not holding batch work back on the CPU", "see enabled and observe in [cpu]"
            )
        if view().paused and body.seconds != 0:
            raise ColodError("colod is paused, and promotes no job", "run `colodctl resume`")
        until = None if body.seconds is None else time.time() + body.seconds
        ledger.amend(job, promoted_until=None if body.seconds == 0 else until or FOR_EVER)
        return {"job": printable(job.name), "group": job.group, "promoted": body.seconds != 0, "until": until}

    return [
        Route("GET", "/v1/jobs", listing),
        Route("POST", "/v1/jobs", entry.handle),
        Route("POST", "/v1/promotions", promote, root_only=True),
    ]


def _ended(run: Run) -> Row:
    same = (
        "job",
        "group",
        "name",
        "user",
        "program",
        "reason",
        "ended",
        "attempt",
        "cpu_seconds",
        "deadline",
    )
    more = {
        "state": run.outcome,
        "since": run.started,
        "memory": run.peak or None,
        "memory_asked": run.memory,
    }
    return _EMPTY | {key: getattr(run, key) for key in same} | more


def _running(host: HostState, view: View, job: Job, run: Run) -> Row:
    snapshot, allowances, jobs = (
        view.snapshot,
        view.state_of(MemoryController).allowances,
        view.state_of(JobsController),
    )
    use, turn = snapshot.jobs.jobs.get(job) if snapshot.jobs else None, allowances.turns.get(job)
    limited, promotion = view.outcomes[MemoryController.name].applied, jobs.promotions.get(job)
    state, reason = "running", None
    if snapshot.evictions and job in (snapshot.evictions.current, *snapshot.evictions.dying):
        state, reason = "running", "it is being evicted"
    elif limited and (why := why_held(allowances, job)):
        state, reason = "held", why
    elif view.outcomes["space"].applied and (full := view.state_of(space.SpaceController).held.get(job)):
        state, reason = "held", space.why_held(full[0])
    elif snapshot.evictions and job in snapshot.evictions.frozen:
        state, reason = "held", "it is frozen while BE is starved of CPU"
    elif promotion:
        reason = f"it has {promotion.in_words()}: {printable(promotion.reason)}"
    elif (progress := jobs.progress.get(job)) and progress.promotion:
        reason = f"it may miss its deadline: {progress.promotion.reason}"
    return _ended(run) | {
        "state": state,
        "reason": reason,
        "cpu_seconds": round(use.cpu_seconds, 2) if use else None,
        "memory": use.fixed + use.swapped if use and use.accounts else None,
        "allowance": int(turn.allowance) if limited and turn and turn.allowance is not None else None,
        "deadline": deadline_of(host.config, run),
        "promotion": {"cause": promotion.cause, "step": promotion.step} if promotion else None,
    }


def _waiting(pid: int, waiter: Waiter) -> Row:
    return _EMPTY | {
        "group": waiter.ticket.group,
        "name": waiter.name,
        "user": printable(waiter.user),
        "program": printable(waiter.program),
        "state": "waiting",
        "reason": f"for {waiter.reason}",
        "since": round(time.time() - uptime() + waiter.ticket.since, 2),
        "attempt": waiter.attempt,
        "memory_asked": waiter.ticket.memory,
        "pid": pid,
    }
