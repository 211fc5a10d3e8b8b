"""Signals the processes of a cgroup, and never the new owner of a PID."""

import ctypes
import os
import signal
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress

from colod.host.cgroups.mounts import Cgroups
from colod.model.layout import Cgroup

_OPEN_AT_ONCE = 256
_SYS_PROCESS_MRELEASE = 448  # the same on every architecture but Alpha and MIPS


def _send(pid: int, pidfd: int | None, sign: int) -> None:
    if pidfd is not None:
        with suppress(PermissionError):  # a filter may forbid just this call
            return signal.pidfd_send_signal(pidfd, sign)
    return os.kill(pid, sign)


class Signals:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._libc = ctypes.CDLL(None)

    def members(self, cgroup: Cgroup, within: str | None = None) -> list[int]:
        """None, if the path now belongs to a later run of the unit."""
        primary = self._cgroups.primary
        pids = primary.pids(within or cgroup.path)
        return pids if primary.inode(cgroup.path) == cgroup.inode else []

    def kill(self, cgroup: Cgroup) -> list[int]:
        """Without `cgroup.kill`, a process that forks meanwhile can leave a child; then call this again."""
        pids, unified = self.members(cgroup), self._cgroups.unified
        if pids and unified:
            with suppress(OSError):
                unified.write(cgroup.path, "cgroup.kill", "1")
                return pids
        return self.send(cgroup, [signal.SIGKILL])

    def hasten(self, cgroup: Cgroup) -> None:
        """Frees the memory of dying processes, which under BE's CPU ceiling would be slow to do it themselves.

        The kernel refuses this for a process that is not dying, and before Linux 5.15 for any.
        """
        for _, pidfd in self._pinned(cgroup):
            if pidfd is not None:
                self._libc.syscall(_SYS_PROCESS_MRELEASE, pidfd, 0)

    def send(self, cgroup: Cgroup, signs: Sequence[int], only: Collection[int] | None = None) -> list[int]:
        """Returns who got the first signal."""
        reached = []
        for pid, pidfd in self._pinned(cgroup):
            if only is not None and pid not in only:
                continue
            with suppress(ProcessLookupError):
                for sign in signs:
                    _send(pid, pidfd, sign)
                    if sign == signs[0]:
                        reached.append(pid)
        return reached

    def _pinned(self, cgroup: Cgroup) -> Iterator[tuple[int, int | None]]:
        """Each member with a pidfd that was opened before its membership was confirmed. None if there can be none."""
        pids = self.members(cgroup)
        for start in range(0, len(pids), _OPEN_AT_ONCE):
            with ExitStack() as stack:
                opened: dict[int, int | None] = {}
                for pid in pids[start : start + _OPEN_AT_ONCE]:
                    try:
                        opened[pid] = pidfd = os.pidfd_open(pid)
                        stack.callback(os.close, pidfd)
                    except ProcessLookupError:
                        continue
                    except (OSError, AttributeError):  # the kernel, systemd's filter or Python is too old
                        opened[pid] = None
                still = set(self.members(cgroup))
                yield from ((pid, pidfd) for pid, pidfd in opened.items() if pid in still)
