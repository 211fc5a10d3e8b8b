"""Starts a lost unit or container again, when there is room for it."""

import time
from collections.abc import Callable

from colod.apply.context import Context
from colod.control.jobs.admission import HINT_SHARE, Ticket
from colod.core.engine import View
from colod.daemon.jobs.line import Line
from colod.errors import ColodError
from colod.record.jobs.ledger import Ledger, retries_left
from colod.record.jobs.store import Outcome, Run
from colod.worker import Worker

_CHECK_SECONDS = 1.0
_APART_SECONDS = 5.0  # so that one start shows in the host's figures before the next
_KILLED_STATUS = 137


class Retries:
    def __init__(
        self, context: Context, ledger: Ledger, line: Line, is_stopping: Callable[[str], bool]
    ) -> None:
        self.reasons: dict[str, str] = {}  # what each job waits for; replaced whole
        self._context = context
        self._ledger = ledger
        self._line = line
        self._is_stopping = is_stopping
        self._worker = Worker("retry")
        self._due = 0.0

    def record(self, view: View) -> None:
        if view.snapshot.time >= self._due and self._ledger.has_retries and not view.paused:
            self._due = view.snapshot.time + _CHECK_SECONDS
            self._worker.submit(self._check, None)

    def _check(self) -> None:
        host, reasons = self._context.host(), {}
        running = {run.job for run in self._ledger.running().values()}
        for run in self._ledger.retries():
            if run.job in running or retries_left(host.config, run) <= 0:
                self._ledger.drop_retry(run, restarted=False)
                continue
            patient = time.time() - (run.ended or 0.0) < host.config.memory.max_hold
            ticket = Ticket(run.group, 0.0, (int(run.peak * HINT_SHARE) or None) if patient else None)
            try:
                reason = self._line.obstacle(host, ticket, []) or self._unready(run)
            except ColodError as error:
                if not patient:
                    self._give_up(run, error)
                reason = f"an answer: {error.message}"
            if reason is None:
                self._start(run)
                self._due = time.monotonic() + _APART_SECONDS
                break
            reasons[run.job] = reason
        self.reasons = reasons

    def _unready(self, run: Run) -> str | None:
        if run.container:
            return "its engine to finish stopping it" if self._is_stopping(run.container[1]) else None
        state = self._context.systemd.load(run.job, "ActiveState", "Unit")
        return "its clean-up to end" if state == "deactivating" else None

    def _start(self, run: Run) -> None:
        self._ledger.drop_retry(run, restarted=True)
        try:
            started = self._start_container(run, *run.container) if run.container else self._start_unit(run)
        except ColodError as error:
            self._give_up(run, error)
            return
        if not started:
            self._ledger.drop_retry(run, restarted=False)
            return
        message = f"started {run.job} of group {run.group} again, as attempt {run.attempt + 1}"
        self._context.events.record(
            "job.retry", message, job=run.job, group=run.group, attempt=run.attempt + 1
        )

    def _start_unit(self, run: Run) -> bool:
        """A unit that lost a process to the kernel may still have done its work, or been restarted by systemd."""
        systemd = self._context.systemd
        if run.outcome is Outcome.KILLED and systemd.load(run.job, "ActiveState", "Unit") != "failed":
            return False
        systemd.call("StartUnit", "ss", run.job, "fail")
        return True

    def _start_container(self, run: Run, socket: str, id: str) -> bool:
        from colod.host.engines.engine import Engine

        engine = Engine(socket, self._context.host().config.containers.timeout)
        if run.outcome is Outcome.KILLED and engine.exit_status(id) != _KILLED_STATUS:
            return False
        engine.start(id)
        return True

    def _give_up(self, run: Run, error: ColodError) -> None:
        self._ledger.drop_retry(run, restarted=False)
        message = f"cannot start {run.job} of group {run.group} again: {error.message}"
        self._context.events.record(
            "job.retry_failed", message, level="warning", job=run.job, group=run.group
        )
