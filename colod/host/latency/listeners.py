"""Finds services' listeners that were opened outside their cgroups: by systemd, or before a process was moved.

A connection stays in its listener's cgroup, so only its port tells whose it is.
"""

from collections.abc import Sequence

from colod.host.cgroups.tree import Tree
from colod.host.net import sockets
from colod.model.layout import Cgroup, GroupLayout

_PROCESSES, _SOCKETS = 8, 256  # that are looked at, of each job and of each process


class OldListeners:
    """A job is searched when it is new, and then only if the host has a new listener."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._inodes: set[int] = set()
        self._found: dict[Cgroup, list[sockets.Socket]] = {}

    def find(self, services: Sequence[GroupLayout], young: set[Cgroup]) -> dict[tuple[int, ...], str]:
        """The service of each cgroup id and port. Jobs that are `young` may not have their sockets yet."""
        listeners = {each.inode: each for each in sockets.listeners()}
        known = self._found if listeners.keys() <= self._inodes else {}
        self._inodes, self._found = set(listeners), {}
        owners: dict[tuple[int, ...], str] = {}
        for group in services:
            for cgroup in (job.cgroup for job in group.jobs):
                found = (
                    known[cgroup]
                    if cgroup in known and cgroup not in young
                    else self._search(cgroup, listeners)
                )
                self._found[cgroup] = found
                owners |= {
                    (each.cgroup, each.listens_on): group.name for each in found if each.inode in listeners
                }
        return owners

    def _search(self, job: Cgroup, listeners: dict[int, sockets.Socket]) -> list[sockets.Socket]:
        pids = sorted(self._tree.pids(job.path))[:_PROCESSES]
        held = listeners.keys() & {inode for pid in pids for inode in sockets.first_inodes(pid, _SOCKETS)}
        inside = {self._tree.inode(path) for path in self._tree.walk(job.path)} if held else set()
        return [listeners[inode] for inode in held if listeners[inode].cgroup not in inside]
