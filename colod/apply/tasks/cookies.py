"""One core-scheduling cookie for all of BE, so that it never runs on a core at the same time as other work."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from colod.apply.journal import CookieRecord, Journal, JournalError
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import coresched, process
from colod.model.layout import Cgroup

_ROUNDS = 3


class Cookies:
    """Children inherit the cookie, so BE is swept only when its jobs change, and now and then.

    A thread that has a cookie of its own keeps it: that parts it from the services just as well.
    """

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._jobs: Sequence[Cgroup] | None = None
        self._inside: set[int] = set()
        self.problem: str | None = None

    def sync(self, jobs: Sequence[Cgroup], thorough: bool = True) -> None:
        """Tags the threads of these jobs, and clears those that have left. A `thorough` call looks everywhere."""
        if jobs == self._jobs and not thorough and not self.problem:
            return
        self._jobs, self.problem = jobs, None
        if record := self._journal.get(CookieRecord, "/"):
            self._clear(record, _all_threads() if thorough or not jobs else self._inside)
            if not jobs and not self.problem:
                self._journal.drop(record)
        if jobs:
            # Only a thread that holds the cookie can hand it out, so one is started for just that.
            with ThreadPoolExecutor(1, "cookie") as thread:
                try:
                    thread.submit(self._tag).result()
                except JournalError as error:
                    self.problem = str(error)
                except OSError as error:
                    self.problem = f"the kernel refused BE a core-scheduling cookie: {error.strerror}"

    def _threads(self) -> set[int]:
        return {tid for job in self._jobs or () for tid in self._cgroups.primary.tids(job.path)}

    def _clear(self, record: CookieRecord, tids: Iterable[int]) -> None:
        # Those that hold it are listed first, so that a thread which BE starts meanwhile is not among them.
        holders = {tid for tid in tids if _cookie(tid) == record.cookie}
        for tid in holders - self._threads():
            try:
                coresched.give(tid)
            except ProcessLookupError:
                continue
            except OSError as error:
                self.problem = f"cannot clear the core-scheduling cookie of thread {tid}: {error.strerror}"

    def _tag(self) -> None:
        holding = False
        for _ in range(_ROUNDS):  # for threads that were started before their parent was tagged
            self._inside = self._threads()
            cookies = {}
            for tid in self._inside:
                try:
                    cookies[tid] = coresched.cookie(tid)
                except PermissionError:
                    self.problem = f"colod may not give thread {tid} a core-scheduling cookie"
                except ProcessLookupError:
                    continue
            if 0 not in cookies.values():
                return
            if not holding:
                self._hold(cookies)
                holding = True
            for tid in (tid for tid, cookie in cookies.items() if cookie == 0):
                with suppress(ProcessLookupError):
                    coresched.give(tid)

    def _hold(self, cookies: dict[int, int]) -> None:
        """Takes BE's cookie from a thread that has it. If none has, it is gone, and a new one is made."""
        record = self._journal.get(CookieRecord, "/")
        for tid, cookie in cookies.items():
            if record and cookie == record.cookie:
                with suppress(ProcessLookupError):
                    coresched.take(tid)
                    if coresched.cookie(0) == record.cookie:
                        return
        coresched.create()
        self._journal.put(CookieRecord(Cgroup("/"), "", coresched.cookie(0)))


def _cookie(tid: int) -> int | None:
    try:
        return coresched.cookie(tid)
    except OSError:
        return None


def _all_threads() -> list[int]:
    found = []
    for pid in psutil.pids():
        with suppress(OSError):
            found += process.threads(pid)
    return found
