"""Finds the threads of services that stay in one uninterruptible sleep, as for a page or a kernel lock."""

import re
from collections import deque
from collections.abc import Iterable

from colod.host.cgroups.tree import Tree
from colod.host.kernel import files

_READS_PER_TICK = 64
_RECENT_SECONDS = 30.0
_SWITCHES = re.compile(r"\nvoluntary_ctxt_switches:\s*(\d+)")


class Sleepers:
    """Threads are read in turns, and those that fell asleep lately at every tick."""

    def __init__(self) -> None:
        self._turns: deque[int] = deque()
        self._asleep: dict[int, tuple[str, float]] = {}  # by thread: which sleep, and when it was first seen

    def sample(self, tree: Tree, paths: Iterable[str], now: float) -> list[float]:
        """For how long the sleepers in these cgroups have at least been asleep."""
        if not self._turns:
            self._turns.extend(tid for path in paths for tid in tree.tids(path))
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
        return found


def _sleep(tid: int) -> str | None:
    """How often the thread has gone to sleep, if it is in state D. Unlike `stat`, this file never blocks."""
    try:
        status = files.read(f"/proc/{tid}/status")
    except OSError:
        return None
    found = _SWITCHES.search(status) if "\nState:\tD" in status else None
    return found[1] if found else None
