"""Parses the kernel's I/O counters."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from colod.core.readings.disks import ByDevice, Queue, Rates

_SECTOR = 512


def parse_io_stat(text: str) -> ByDevice:
    """v2's `io.stat`. A line may hold only another policy's figures, or follow a bare key."""
    found = {}
    for line in text.split("\n"):
        head, has, tail = line.partition(" rbytes=")
        if has:
            found[head.rpartition(" ")[2]] = Rates._make(int(w.rpartition("=")[2]) for w in tail.split()[:4])
    return found


def parse_throttle_stats(sizes: str, counts: str) -> ByDevice:
    """v1's `blkio.throttle.io_service_bytes` and `io_serviced`."""
    found: dict[str, list[int]] = {}
    for first, text in ((0, sizes), (2, counts)):
        for words in map(str.split, text.split("\n")):
            if len(words) == 3 and words[1] in ("Read", "Write") and words[2] != "0":
                found.setdefault(words[0], [0, 0, 0, 0])[first + (words[1] == "Write")] = int(words[2])
    return {key: Rates(*numbers) for key, numbers in found.items()}


class DeviceStat(NamedTuple):
    """A line of /proc/diskstats. Requests count when they end."""

    done: Rates  # as they were sent, before any were merged
    requests: tuple[int, int]
    milliseconds: tuple[int, int]
    busy_milliseconds: int
    in_flight: int

    def queue_since(self, before: "DeviceStat", seconds: float) -> Queue:
        if self.requests == before.requests and self.in_flight and before.in_flight:
            return Queue(seconds, seconds, 1.0)  # nothing has ended, so all have waited at least this long
        waits = [
            (self.milliseconds[way] - before.milliseconds[way]) % 2**32 / count / 1000 if count > 0 else None
            for way in (0, 1)
            for count in [self.requests[way] - before.requests[way]]
        ]
        busy = (self.busy_milliseconds - before.busy_milliseconds) % 2**32 / 1000 / seconds
        # Older kernels miss most of the time in which no request starts or ends.
        return Queue(waits[0], waits[1], min(1.0, max(busy, *((wait or 0.0) / seconds for wait in waits))))


def parse_diskstats(text: str, keys: Container[str], paths: Mapping[str, str] = {}) -> dict[str, DeviceStat]:
    """A drive that has no figures of its own, as before Linux 6.2, gets the sum of its `paths`."""
    own: dict[str, list[int]] = {}
    by_path: dict[str, list[list[int]]] = {}
    for line in filter(None, text.split("\n")):
        major, minor, name, rest = line.split(maxsplit=3)
        if (key := paths.get(name, f"{major}:{minor}")) in keys:
            n = [int(word) for word in rest.split()[:10]]
            if name in paths:
                by_path.setdefault(key, []).append(n)
            else:
                own[key] = n
    for key, each in by_path.items():
        if not any(own.get(key, ())):
            *counts, busy = zip(*each, strict=True)
            own[key] = [*map(sum, counts), max(busy)]
    found = {}
    for key, n in own.items():
        done = Rates(n[2] * _SECTOR, n[6] * _SECTOR, n[0] + n[1], n[4] + n[5])
        found[key] = DeviceStat(done, (n[0], n[4]), (n[3], n[7]), n[9], n[8])
    return found
