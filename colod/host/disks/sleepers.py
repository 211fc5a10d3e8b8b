"""Finds the threads of services that stay in one uninterruptible sleep, as for a page or a kernel lock."""

import re
from collections import deque

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files
from colod.host.reader import Reader, Request

_READS_PER_TICK = 64
_RECENT_SECONDS = 30.0
_SWITCHES = re.compile(r"\nvoluntary_ctxt_switches:\s*(\d+)")


class SleepsReader(Reader[tuple[float, ...]]):
    """Threads are read in turns, and those that fell asleep lately at every tick."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._turns: deque[int] = deque()
        self._asleep: dict[int, tuple[str, float]] = {}  # by thread: which sleep, and when it was first seen

    def read(self, request: Request) -> tuple[float, ...]:
        """For how long the sleepers have at least been asleep."""
        tree, now = self._cgroups.primary, request.now
        if not self._turns:
            self._turns.extend(
                tid for top in request.host.layout.service_tops() for tid in tree.tids(top.path)
            )
            self._asleep = {tid: self._asleep[tid] for tid in self._asleep.keys() & set(self._turns)}
        recent = sorted(
            (since, tid) for tid, (_, since) in self._asleep.items() if now - since < _RECENT_SECONDS
        )
        due = {tid for _, tid in recent[:_READS_PER_TICK]}
        due.update(self._turns.popleft() for _ in range(min(_READS_PER_TICK, len(self._turns))))
        found = []
        for tid in due:
            known, since = self._asleep.pop(tid, (None, now))
            if sleep := _sleep(tid):
                self._asleep[tid] = sleep, since if sleep == known else now
                found += [now - since] if sleep == known else []
        return tuple(found)


def _sleep(tid: int) -> str | None:
    """How often the thread has gone to sleep, if it is in state D. Unlike `stat`, this file never blocks."""
    try:
        status = files.read(f"/proc/{tid}/status")
    except OSError:
        return None
    found = _SWITCHES.search(status) if "\nState:\tD" in status else None
    return found[1] if found else None
