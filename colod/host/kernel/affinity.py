"""Keeps threads pinned while the cpuset controller is switched on or off above them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from colod.cpulist import parse_cpus
from colod.host.kernel import cpus, files, process


@contextmanager
def pinning_kept(mount: str = "/sys/fs/cgroup") -> Iterator[None]:
    """Before Linux 6.2, that switch moves every thread to a new cpuset and erases its own affinity."""
    everywhere = cpus.online()
    pinned: dict[int, set[int]] = {}
    for pid in psutil.pids():
        with suppress(OSError):
            for tid in () if process.identify(pid).kernel_thread else process.threads(pid):
                with suppress(OSError):
                    if not (mask := os.sched_getaffinity(tid)) >= everywhere and _is_own(tid, mask, mount):
                        pinned[tid] = mask
    try:
        yield
    finally:
        for tid, mask in pinned.items():
            with suppress(OSError):
                if os.sched_getaffinity(tid) > mask:
                    os.sched_setaffinity(tid, mask)


def _is_own(tid: int, mask: set[int], mount: str) -> bool:
    """A mask that is simply its cpuset's has to go with that cpuset."""
    with suppress(FileNotFoundError):
        path = files.read(f"/proc/{tid}/cpuset").strip()
        allowed = parse_cpus(files.read(f"{mount}{path}/cpuset.cpus.effective"))
        return mask != allowed and mask == os.sched_getaffinity(tid)
    return True
