"""Answers `POST /v1/jobs`: makes the caller a job, or tells it to wait."""

import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Annotated, Any

import msgspec

from colod.api.messages import Delayed, Request
from colod.config import Qos, keys
from colod.config.groups import MAX_RETRIES
from colod.config.quantities import AmbiguousError, memory_amount
from colod.control.jobs.admission import HINT_SHARE, Ticket, never_fits
from colod.core.engine import View
from colod.daemon.jobs.line import Line, Told, Waiter, since_when
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.errors import ColodError, UsageError
from colod.groups.members.registry import LABEL
from colod.host.kernel import process
from colod.host.kernel.boot import uptime
from colod.model.layout import GroupLayout, HostState, Job, JobKind, is_within
from colod.record.jobs.ledger import Ledger, deadline_of
from colod.record.jobs.store import FOR_EVER
from colod.text import size_text

Reply = dict[str, Any]
_LEAST_MEMORY = 1 << 20
_Size = Annotated[int, msgspec.Meta(ge=1, le=2**62)]


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    group: Annotated[str, msgspec.Meta(max_length=256)]
    # For the group's manager: a process other than the caller.
    pid: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=128)] | None = None
    program: Annotated[str, msgspec.Meta(max_length=255)] = ""  # what the caller is about to become
    memory: _Size | str | None = None
    deadline: Annotated[float, msgspec.Meta(gt=0, le=FOR_EVER)] | None = None
    retry: Annotated[int, msgspec.Meta(ge=0, le=MAX_RETRIES)] | None = None
    wait: bool = False  # the caller understands a reply that tells it to wait, or to keep a parent
    since: float | None = None  # from the last such reply
    attempt: Annotated[int, msgspec.Meta(ge=1, le=MAX_RETRIES + 1)] | None = None  # it has that parent
    held: _Size | None = None  # by the attempt that was lost

    @property
    def size(self) -> int | None:
        return _size(self.memory) if isinstance(self.memory, str) else self.memory

    @property
    def has_terms(self) -> bool:
        return bool(self.size or self.deadline or self.retry)


def _size(text: str) -> int:
    try:
        if (amount := memory_amount(text)).percent:
            raise ValueError("it is not a size")
        if amount.value < _LEAST_MEMORY:
            raise ValueError("it is less than 1 MiB")
        return int(amount.value)
    except (ValueError, OverflowError) as error:
        hint = error.hint if isinstance(error, AmbiguousError) else f"write {keys.SIZE.hint}"
        raise UsageError(f"--memory: cannot use {text[:80]!r}: {error}", hint) from None


class Entry:
    def __init__(
        self, reconciling: ReconcilerThread, line: Line, ledger: Ledger, view: Callable[[], View]
    ) -> None:
        self._reconciling = reconciling
        self._line = line
        self._ledger = ledger
        self._view = view

    def handle(self, request: Request) -> Future[Reply | Delayed]:
        body, uid = request.json(_Body), request.peer.uid
        if body.name and body.pid and not re.fullmatch(LABEL, body.name):
            raise UsageError("a manager's name for a job may have only letters, digits, '_' and '.'")
        if body.name and not body.name.isprintable():
            raise UsageError("the job's name has a control character")
        if body.pid and body.has_terms:
            raise UsageError("a manager's job takes no memory, deadline or retry")
        try:
            caller = process.identify(request.peer.pid)
        except OSError:
            raise ColodError(
                "the calling process has ended, or is in a PID namespace that colod cannot see"
            ) from None
        if body.pid:
            named, register = _named_process(caller, body.pid), self._reconciling.register_job
            return self._reconciling.call(
                lambda: _reply(body, register(body.group, named, body.name or "", uid))
            )
        return self._reconciling.call(lambda: self._with_own_proc(self._enter(body, caller, uid)))

    def _with_own_proc(self, reply: Reply | Delayed) -> Reply | Delayed:
        if isinstance(reply, Delayed):
            return reply
        config = self._reconciling.reconciler.host.config
        asked = config.groups[reply["group"]].own_proc and not config.only_observes
        return reply | {"own_proc": True} if asked else reply

    def _enter(self, body: _Body, caller: process.Process, uid: int) -> Reply | Delayed:
        """In the reconciler's thread, so that no other job starts between the check and the move."""
        host, (group, place, service) = (
            self._reconciling.reconciler.host,
            self._reconciling.entry(body.group, caller, uid),
        )
        config = host.config.groups[group.name]
        self._check(host, group, body)
        retry = config.retry if body.retry is None else body.retry
        # A service is started again by colod itself.
        if retry and body.wait and not (body.attempt or service or host.config.only_observes):
            return _reply(body, None) | {"retry": retry}
        parents = [job for job in group.jobs if is_within(place, job.cgroup.path)]
        # A job that has had its turn, and starts another, would wait for ever for its own place.
        terms = self._ledger.terms
        admitted = any(job.kind is JobKind.RUN or (job in terms and terms[job].memory) for job in parents)
        if (
            (config.max_jobs or body.size or body.held)
            and not admitted
            and (told := self._wait(host, body, caller, uid, bool(parents)))
        ):
            return told
        job = self._reconciling.run_job(body.group, caller, uid, body.name or "", body.program)
        if job is None or not (body.has_terms or body.attempt):
            return _reply(body, job)
        # Promotion takes CPU from services, so it is for root and the config to allow.
        may_promote = uid == 0 or config.deadline is not None
        run = self._ledger.amend(job, memory=body.size, retry=body.retry, may_promote=may_promote)
        if body.attempt or run.attempt == 1:  # else colod has started this service again, and keeps the count
            self._ledger.amend(job, attempt=body.attempt or 1, deadline=body.deadline)
        return _reply(body, job) | {
            "deadline": deadline_of(host.config, run),
            "may_promote": may_promote,
        }

    def _check(self, host: HostState, group: GroupLayout, body: _Body) -> None:
        if group.qos is not Qos.BE and (body.has_terms or body.attempt or body.held):
            raise UsageError(
                f"memory, retry and deadline are for batch jobs, and group {group.name} is {group.qos}"
            )
        if body.size and (cause := never_fits(host, self._view(), group.name, body.size)):
            raise UsageError(f"a job of {size_text(body.size)} can never fit: {cause}")
        if body.deadline and body.deadline <= time.time() and body.since is None and (body.attempt or 1) == 1:
            raise UsageError("the deadline is in the past")

    def _wait(
        self, host: HostState, body: _Body, caller: process.Process, uid: int, nested: bool
    ) -> Reply | Delayed | None:
        since = since_when(caller, body.since)
        # What a lost attempt held is only a hint, which may never fit again.
        hint = body.held if uptime() - since < host.config.memory.max_hold else None
        ticket = Ticket(body.group, since, max(body.size or 0, int((hint or 0) * HINT_SHARE)) or None, nested)
        user = next((name for name, known in self._reconciling.uids.items() if known == uid), str(uid))
        waiter = Waiter(ticket, user if uid else "root", body.name, body.program, body.attempt or 1)
        if not (told := self._line.ask(host, caller, waiter)):
            return None
        if not body.wait:
            self._line.leave(caller)
            raise ColodError(f"the job would have to wait for {told.reason}", "try again later")

        def waiting(told: Told, ask_in: float) -> Reply:
            return _reply(body, None) | {"waiting": told.reason, "since": since, "ask_in": ask_in}

        async def when_worth_asking() -> Reply:
            return waiting(await self._line.wait(lambda: self._reconciling.reconciler.host, caller, told), 0)

        # The first reply comes at once, so that the caller can say what it waits for.
        delay = told.at_front and body.since is not None
        return Delayed(when_worth_asking) if delay else waiting(told, told.seconds)


def _reply(body: _Body, job: Job | None) -> Reply:
    if job is None:
        return {"group": body.group, "job": None, "cgroup": None, "evictable": False}
    return {"group": job.group, "job": job.name, "cgroup": job.cgroup.path, "evictable": job.cgroup.be}


def _named_process(caller: process.Process, pid: int) -> process.Process:
    try:
        if not process.in_our_pid_namespace(caller.pid):
            raise ColodError("the caller is in another PID namespace, where that PID means something else")
        if pid != process.leader(pid):
            raise UsageError(f"{pid} is a thread", "give the PID of its process")
        return process.identify(pid)
    except OSError:
        raise ColodError(f"there is no process {pid}") from None
