"""Estimates how much page cache a service keeps reading, for kernels with the multi-generational LRU.

There, a page that is used through `read` alone never counts as active, however often that happens.
"""

import os
from contextlib import suppress

from colod.host.kernel import files, process
from colod.host.kernel.boot import uptime

# Cache counts as in use if it could have been read within this many seconds.
_WINDOW = 600.0
_SAMPLED = 32  # processes


def generations_on() -> bool:
    try:
        return bool(int(files.read("/sys/kernel/mm/lru_gen/enabled"), 16) & 1)
    except OSError:
        return False


def reread(pids: list[int]) -> int:
    """In bytes. It errs on the high side, since some reads are of sockets and pipes."""
    every = max(1, -(-len(pids) // _SAMPLED))
    sample = set(sorted(pids)[::every])
    # A parent's figures include those of its children that have ended, so it stands for no other process.
    parents = set(pids).intersection(map(_parent, sample))
    return int(sum(map(_of, parents)) + every * sum(map(_of, sample - parents)))


def _parent(pid: int) -> int | None:
    with suppress(OSError):
        return process.identify(pid).ppid
    return None


def _of(pid: int) -> float:
    with suppress(OSError, KeyError):
        counts = dict(line.split(": ") for line in files.read(f"/proc/{pid}/io").splitlines())
        age = uptime() - process.identify(pid).started / os.sysconf("SC_CLK_TCK")
        # What it writes to a disk, it has mostly read from a socket.
        hits = int(counts["rchar"]) - int(counts["read_bytes"]) - int(counts["write_bytes"])
        return max(0, hits) * _WINDOW / max(age, _WINDOW)
    return 0.0
