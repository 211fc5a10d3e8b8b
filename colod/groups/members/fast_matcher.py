"""A thread that moves the jobs of `take_from` services as they start.

Memory stays charged to the cgroup that a process was in when it took it. The reconciler runs the same rules, but
may be in a pass or waiting for systemd; this thread waits for neither, and never calls systemd.
"""

import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress

import structlog

from colod.events import Events
from colod.groups.members import cron
from colod.groups.members.adoption import Adoptions
from colod.groups.members.jobs import Jobs
from colod.groups.members.matcher import Matcher
from colod.groups.members.rules import Rules, takes_from
from colod.host.kernel.connector import ProcessEvents
from colod.model.layout import HostState
from colod.model.standing import CgroupControllers

_MOST_SESSIONS = 4096
_ALLOWANCE_WAIT_MS = 50

log = structlog.get_logger()


class FastMatcher:
    """Runs only while a group has both `match` and `take_from`. What it misses, the reconciler finds."""

    def __init__(self, jobs: Jobs, adoptions: Adoptions, events: Events, moved: Callable[[], None]) -> None:
        self._jobs = jobs
        self._matcher = Matcher(jobs, adoptions, events, dry_run=False, asks_systemd=False)
        self._moved = moved
        self._running: tuple[threading.Thread, int] | None = None  # with the descriptor that ends it
        self._sessions: dict[int, bool] = {}  # whether each is worth a look

    def use(self, host: HostState, rules: Rules, controllers: CgroupControllers) -> None:
        """For the reconciler's thread."""
        self._newest = host, rules, controllers
        takes = any(group.match and group.take_from for group in host.config.groups.values())
        if not takes or host.config.only_observes:
            self.stop()
        elif not self._running:
            with suppress(OSError):  # the reconciler's own feed fails too, and status says why
                feed = ProcessEvents(births=False)
                bell = os.eventfd(0, os.EFD_CLOEXEC)
                thread = threading.Thread(
                    target=self._run, args=(feed, bell), name="fast matcher", daemon=True
                )
                self._running = thread, bell
                thread.start()

    def stop(self, timeout: float | None = None) -> None:
        running, self._running = self._running, None
        if running:
            thread, bell = running
            os.eventfd_write(bell, 1)
            thread.join(timeout)
            if not thread.is_alive():
                os.close(bell)

    def _run(self, feed: ProcessEvents, bell: int) -> None:
        poll, timeout, failed, used = select.poll(), None, False, None
        poll.register(feed, select.POLLIN)
        poll.register(bell, select.POLLIN)
        while bell not in dict(poll.poll(timeout)):
            try:
                if (newest := self._newest) is not used:
                    used, self._sessions = newest, {}
                    self._matcher.use(*newest)
                timeout = self._turn(newest[0], feed.drain()[0])
            except Exception:
                if not failed:
                    log.exception("moving a new job failed; the reconciler will try")
                failed = True
        feed.close()

    def _turn(self, host: HostState, pids: list[int]) -> int | None:
        """Returns the milliseconds until the next turn, unless an event comes first."""
        self._matcher.notice([pid for pid in pids if self._concerns(host, pid)])
        may_go_on = self._matcher.work()
        if self._matcher.take_moved():
            self._moved()
        return (0 if may_go_on else _ALLOWANCE_WAIT_MS) if self._matcher.waiting else None

    def _concerns(self, host: HostState, pid: int) -> bool:
        """For most of a host's processes, this costs one system call."""
        try:
            session = os.getsid(pid)
            # A leader may have the number of a session that has ended.
            if session == pid or session not in self._sessions:
                if len(self._sessions) >= _MOST_SESSIONS:
                    self._sessions.clear()
                paths = self._jobs.source(self._jobs.place(pid)), self._jobs.unit_place(pid)
                groups = host.config.groups.values()
                taken = any(takes_from(group, path) for group in groups for path in paths if group.match)
                self._sessions[session] = taken or cron.started_by_cron(pid)
            return self._sessions[session] and not self._jobs.record(self._jobs.place(pid))
        except OSError:
            return False
