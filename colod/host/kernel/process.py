"""Facts about processes that can be read without waiting for them.

A process can end at any moment, so every reader may raise OSError.
"""

import os
from typing import NamedTuple

import psutil

from colod.host.kernel.files import read

_PF_KTHREAD = 0x00200000
_HAS_CHILDREN_FILE = os.path.exists("/proc/thread-self/children")


class Process(NamedTuple):
    pid: int
    started: int  # clock ticks since boot; with the PID, this names one process for good
    comm: str
    ppid: int
    kernel_thread: bool
    ended: bool  # a zombie with no live thread

    def is_current(self) -> bool:
        """Whether the PID still belongs to this process."""
        return is_running(self.pid, self.started)


def is_running(pid: int, started: int) -> bool:
    try:
        return identify(pid).started == started
    except OSError:
        return False


def identify(pid: int) -> Process:
    head, _, tail = read(f"/proc/{pid}/stat").rpartition(") ")
    fields = tail.split()
    if len(fields) < 20:
        raise ProcessLookupError(pid)
    kernel_thread = bool(int(fields[6]) & _PF_KTHREAD)
    ended = fields[0] in "ZX" and int(fields[17]) <= 1
    return Process(pid, int(fields[19]), head.partition("(")[2], int(fields[1]), kernel_thread, ended)


def uids(pid: int) -> tuple[int, int]:
    """The real and the effective user."""
    real, effective = read(f"/proc/{pid}/status").partition("\nUid:")[2].split(maxsplit=2)[:2]
    return int(real), int(effective)


def handles(pid: int, sign: int) -> bool:
    """Whether it catches, ignores or blocks the signal."""
    status = read(f"/proc/{pid}/status")
    masks = (
        status.partition(f"\n{name}:")[2].split(maxsplit=1)[0] for name in ("SigCgt", "SigIgn", "SigBlk")
    )
    return any(int(mask, 16) >> (sign - 1) & 1 for mask in masks)


def leader(tid: int) -> int:
    """The process that a thread belongs to."""
    return int(read(f"/proc/{tid}/status").partition("\nTgid:")[2].split(maxsplit=1)[0])


def exe(pid: int) -> str:
    """The program's path, also after an upgrade has replaced the file."""
    return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")


def threads(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def children(pid: int) -> list[int]:
    try:
        if not _HAS_CHILDREN_FILE:
            return [child.pid for child in psutil.Process(pid).children()]
        return [
            int(word) for tid in threads(pid) for word in read(f"/proc/{pid}/task/{tid}/children").split()
        ]
    except (OSError, psutil.Error):
        return []


def in_our_pid_namespace(pid: int) -> bool:
    return os.readlink(f"/proc/{pid}/ns/pid") == os.readlink("/proc/self/ns/pid")


def is_realtime(pid: int) -> bool:
    """Whether any of its threads has a real-time policy."""
    policies = (os.sched_getscheduler(tid) & ~os.SCHED_RESET_ON_FORK for tid in threads(pid))
    return any(policy in (os.SCHED_FIFO, os.SCHED_RR) for policy in policies)
