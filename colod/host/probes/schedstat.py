"""The back end without eBPF: mean waits from each thread's schedstat, and PSI. It sees no culprits."""

import itertools
import os
import random
from collections.abc import Iterator

from colod.core.readings.probes import Alarm, GroupReading, Watch
from colod.host.probes.backend import Counted, Unavailable, Watched
from colod.host.probes.cgroup_files import read

MAX_THREADS = 32  # followed in each group
MAX_CGROUPS = 32  # searched for them
TAIL_FACTOR = 4.6  # the 99th percentile of an exponential distribution, in means
HARMFUL_PRESSURE = 0.1


def _thread_ids(watch: Watch) -> Iterator[int]:
    folders = (entry for path in watch.cgroups for entry in os.walk(path))
    for folder, _, files in itertools.islice(folders, MAX_CGROUPS):
        listed = read(f"{folder}/{'tasks' if 'tasks' in files else 'cgroup.threads'}") or b""
        yield from map(int, listed.split(b"\n")[:-1])


def _waited(thread: int | str) -> tuple[int, int] | None:
    """Nanoseconds spent waiting for a CPU, and how many waits that was."""
    fields = (read(f"/proc/{thread}/schedstat") or b"").split()
    return (int(fields[1]), int(fields[2])) if fields else None


class SchedstatBackend:
    name = "schedstat"
    sees_quota = False

    def __init__(self) -> None:
        _, waits = _waited("self") or (0, 0)
        if not waits and not read("/proc/pressure/cpu"):
            raise Unavailable("the kernel keeps neither schedstat nor PSI")
        self._watched: Watched = {}
        self._threads: dict[str, dict[int, tuple[int, int]]] = {}

    def fileno(self) -> None:
        return None

    def watch(self, watched: Watched) -> None:
        self._watched = watched
        self._threads = {name: self._threads.get(name, {}) for name in watched}

    def alarms(self) -> list[Alarm]:
        return []

    def sample(self, group: str) -> Counted:
        """Follows the threads that ran last time, and fills up with others by chance."""
        members = set(_thread_ids(self._watched[group][0]))
        followed = {}
        waited_ns = waits = 0
        for thread, before in self._threads[group].items():
            now = _waited(thread) if thread in members else None
            if now and now[1] > before[1] and now[0] >= before[0]:
                waited_ns += now[0] - before[0]
                waits += now[1] - before[1]
                followed[thread] = now
        others = list(members - followed.keys())
        for thread in random.sample(others, min(len(others), MAX_THREADS - len(followed))):
            if now := _waited(thread):
                followed[thread] = now
        self._threads[group] = followed
        return Counted(mean_wait_us=waited_ns / 1e3 / waits if waits else None)

    def close(self) -> None:
        self._threads.clear()


def suspicion(watch: Watch, reading: GroupReading) -> Alarm | None:
    """An alarm if a service's waits look too long and its own quota is not the cause."""
    if watch.target_us is None or reading.throttled:
        return None
    since = reading.at - reading.seconds
    if reading.mean_wait_us is not None:
        tail_us = reading.mean_wait_us * TAIL_FACTOR
        if tail_us > watch.target_us:
            return Alarm(watch.name, since, reading.at, 1, tail_us, watch.target_us, attributed=False)
    elif (reading.pressure.cpu or 0) > HARMFUL_PRESSURE:
        stalled_us = (reading.pressure.cpu or 0) * reading.seconds * 1e6
        return Alarm(watch.name, since, reading.at, 0, stalled_us, watch.target_us, attributed=False)
    return None
