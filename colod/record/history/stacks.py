"""Reads where in the kernel a service's threads are blocked."""

import re
import time
from collections import Counter
from contextlib import suppress
from itertools import islice

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files
from colod.model.layout import GroupLayout
from colod.record.history.records import Stack
from colod.text import printable

_MOST_THREADS, _MOST_STACKS, _MOST_FRAMES = 1024, 8, 32
_LOOKS, _GAP_SECONDS = 5, 0.02  # a thread that stalls again and again is not blocked at every moment
_FRAME = re.compile(r"\] (\S+?)\+0x")


def blocked(cgroups: Cgroups, group: GroupLayout) -> list[Stack]:
    """Threads of one name that wait in the same place count as one stack, and the commonest comes first."""
    threads = (tid for cgroup in group.occupied for tid in cgroups.primary.tids(cgroup.path))
    tids, found = list(islice(threads, _MOST_THREADS)), Counter[tuple[str, tuple[str, ...]]]()
    for _ in range(_LOOKS):
        for tid in tids:
            with suppress(OSError):
                if "\nState:\tD" in (status := files.read(f"/proc/{tid}/status")):
                    frames = tuple(_FRAME.findall(files.read(f"/proc/{tid}/stack"))[:_MOST_FRAMES])
                    found[status.partition("\n")[0].removeprefix("Name:\t"), frames] += bool(frames)
        if found := +found:
            break
        time.sleep(_GAP_SECONDS)
    return [
        Stack(printable(name), count, frames) for (name, frames), count in found.most_common(_MOST_STACKS)
    ]
