"""A thread that takes the groups through the perf counters in turn.

Counters on a cgroup slow every switch into or out of it, and need a descriptor for each event and
CPU. So they are open for a part of the time, and for only so many groups at once.
"""

import resource
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from colod.core.readings.probes import Counters, Watch
from colod.host.probes import perf
from colod.host.probes.backend import Unavailable
from colod.host.probes.maps import possible_cpus

WINDOW_SECONDS = 1.0
ROUND_SECONDS = 5.0
MAX_DESCRIPTORS = 4096


def room(events: perf.Events) -> int:
    """How many cgroups can be counted at once."""
    each = len(possible_cpus()) * len(events)
    most = min(MAX_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4) // each
    if not most:
        raise Unavailable(f"counting one cgroup takes {each} descriptors; raise the limit on open files")
    return most


def batches(watches: Sequence[Watch], most: int) -> Iterator[list[Watch]]:
    """Splits the groups so that no batch has more than `most` cgroups. A larger group is left out."""
    batch: list[Watch] = []
    for watch in watches:
        if len(watch.perf_cgroups) > most:
            continue
        if sum(len(member.perf_cgroups) for member in (*batch, watch)) > most:
            yield batch
            batch = []
        batch.append(watch)
    if batch:
        yield batch


class Counting:
    def __init__(self, events: perf.Events = perf.HARDWARE, window: float = WINDOW_SECONDS) -> None:
        self.watches: Sequence[Watch] = ()
        self.absent: str | None = "no counters have been read yet"
        self._events = events
        self._window = window
        self._results: deque[tuple[str, Counters]] = deque(maxlen=4096)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="counters", daemon=True)
        self._thread.start()

    def take(self) -> dict[str, Counters]:
        """The windows that have ended since the last call."""
        return dict(self._results.popleft() for _ in range(len(self._results)))

    def close(self) -> None:
        self._stop.set()

    def _run(self) -> None:
        try:
            perf.check(self._events)
        except Unavailable as why:
            self.absent = str(why)
            return
        pause = self._window
        while not self._stop.wait(pause):
            pause = self._window * (ROUND_SECONDS / WINDOW_SECONDS - 1)
            try:
                for batch in batches(self.watches, most := room(self._events)):
                    if not self._stop.is_set():
                        self._count(batch)
                if large := [watch.name for watch in self.watches if len(watch.perf_cgroups) > most]:
                    self.absent = f"group {large[0]} has more cgroups than can be counted at once"
            except (Unavailable, OSError) as why:
                self.absent = str(why)

    def _count(self, batch: list[Watch]) -> None:
        with ExitStack() as stack:
            opened = [
                (watch, stack.enter_context(closing(perf.CgroupCounters(watch.perf_cgroups, self._events))))
                for watch in batch
            ]
            began = time.monotonic()
            self._stop.wait(self._window)
            seconds = time.monotonic() - began
            for watch, counters in opened:
                cycles, instructions, *misses = counters.read()
                if cycles is not None and instructions is not None:
                    self._results.append((watch.name, Counters(seconds, cycles, instructions, *misses)))
                    self.absent = None
        if self.absent:
            self.absent = perf.NO_CGROUPS
