"""Makes sure that the classifier can tell whose a socket is, and says where it cannot."""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from colod.apply.journal import Journal, NetClassRecord
from colod.apply.net import netcls
from colod.apply.net.classifier import CLASS_BASE
from colod.control.net.kinds import Kind, classified
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.host.net import sockets
from colod.host.probes.maps import Table
from colod.model.layout import Cgroup, HostState, Job, JobKind
from colod.model.settings import NET_CLASS, Want
from colod.model.status import Problem

# For this long, a new job may still gain processes that were forked before the move.
_SETTLING_SECONDS = 3.0


def _elsewhere(job: Job, pids: Collection[int]) -> int | None:
    """One of the job's processes, if it has a network namespace of its own."""
    looked_at = [min(pids)] if job.container and pids else pids
    return min(pids) if pids and all(map(sockets.is_elsewhere, looked_at)) else None


def _shared(job: Job) -> Problem:
    return Problem(
        f"{job.name} of group {job.group} is not covered: it shares a socket with a process outside it",
        "have its parent close the socket, or not pass it on",
    )


def _taken(job: Job, place: str) -> Problem:
    cause = f"{job.name} of group {job.group} is not covered: it is in the net_cls cgroup {place}"
    return Problem(cause, "take it out of that cgroup")


class _Move(NamedTuple):
    job: Job
    inside: set[int]  # the job's processes
    pid: int
    home: str
    inodes: set[int]  # the process's sockets


class _Findings(NamedTuple):
    adopted: dict[tuple[int, ...], Kind]
    problems: list[Problem]


class Adopter:
    """For v2, where a socket stays in the cgroup that it was opened in, as do those that a listener accepts.

    A job's older sockets are named to the classifier one by one. A job that has none is left alone for good.
    """

    def __init__(self, tree: Tree, table: Table) -> None:
        self.elsewhere: dict[Job, int] = {}  # a process of each job in another network namespace
        self._tree = tree
        self._table = table
        self._sharing = sockets.Sharing()
        self._first_seen: dict[Cgroup, float] = {}
        self._clean: set[Cgroup] = set()

    def sync(self, host: HostState) -> list[Problem]:
        now = time.monotonic()
        jobs = [(job, kind) for group, kind in classified(host) for job in group.jobs]
        self._first_seen = {job.cgroup: self._first_seen.get(job.cgroup, now) for job, _ in jobs}
        self._clean &= self._first_seen.keys()
        adopted: dict[tuple[int, ...], Kind] = {}
        problems, self.elsewhere = [], {}
        for job, kind in jobs:
            if job.cgroup in self._clean:
                continue
            pids = self._tree.pids(job.cgroup.path)
            if pid := _elsewhere(job, pids):
                self.elsewhere[job] = pid
                continue
            found = self._examine(job, kind, pids)
            adopted |= found.adopted
            problems += found.problems
            if pids and not any(found) and now - self._first_seen[job.cgroup] >= _SETTLING_SECONDS:
                self._clean.add(job.cgroup)
        self._sharing.forget_unasked()
        self._table.replace(adopted)
        return problems

    def _examine(self, job: Job, kind: Kind, pids: list[int]) -> _Findings:
        held = {pid: sockets.held(pid) for pid in pids}
        types = {inode: each for of_one in held.values() for inode, each in of_one.items()}
        known = [each for pair in set(types.values()) for each in sockets.dump(*pair, types)]
        inside = {self._tree.inode(path) for path in self._tree.walk(job.cgroup.path)}
        older = {each.inode: each for each in known if each.inode in types and each.cgroup not in inside}
        shared = self._sharing.shared(dict.fromkeys(older, held))
        rivals = {(each.cgroup, each.listens_on) for each in known if each.inode not in types}
        shared |= {inode for inode, each in older.items() if (each.cgroup, each.listens_on) in rivals}
        adopted: dict[tuple[int, ...], Kind] = {
            (each.cgroup, each.listens_on) if each.listens_on else (each.cookie, 0): kind
            for inode, each in older.items()
            if inode not in shared
        }
        return _Findings(adopted, [_shared(job)] if shared else [])


class Sweeper:
    """For hosts with v1 alone: keeps each process in the net_cls cgroup of its kind. Children inherit it.

    A container's processes stay where its engine put them, and their cgroup is to get the class: see `wants`.
    """

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self.elsewhere: dict[Job, int] = {}  # a process of each job in another network namespace
        self.wants: list[Want] = []
        self._cgroups = cgroups
        self._journal = journal
        self._sharing = sockets.Sharing()

    def sync(self, host: HostState) -> list[Problem]:
        tree = self._cgroups.tree("net_cls")
        if tree is None:
            return [Problem("BE's packets cannot be told apart without cgroup v2 or net_cls", "mount either")]
        homes = {kind: f"/{host.config.daemon.prefix}_net-{kind.name.lower()}" for kind in Kind}
        # Read before the jobs, so that a child that is born in between does not look as if it had left.
        placed = {pid: home for home in homes.values() for pid in tree.pids(home)}
        jobs: dict[Kind, list[Job]] = defaultdict(list)
        for group, kind in classified(host):
            jobs[kind] += [
                *group.jobs,
                *(Job(c.unit or "", group.name, JobKind.UNIT, c) for c in group.manager),
            ]
        problems, moves, self.elsewhere, self.wants = [], [], {}, []
        for kind, of_kind in jobs.items():
            netcls.make(tree, self._journal, homes[kind], CLASS_BASE + kind)
            for job in of_kind:
                pids = set(self._cgroups.primary.pids(job.cgroup.path))
                if away := _elsewhere(job, pids):
                    self.elsewhere[job] = away
                if job.container:
                    problems += self._classify(tree, job, kind, pids)
                    continue
                for pid in pids:
                    if placed.pop(pid, None) == homes[kind]:
                        continue
                    if (place := self._place(tree, pid)) in ("/", *homes.values()):
                        moves.append(_Move(job, pids, pid, homes[kind], set(sockets.held(pid))))
                    else:
                        problems.append(_taken(job, place))
        # A move gives the class to a shared socket too, and so to the other process's traffic.
        shared = self._sharing.shared({inode: move.inside for move in moves for inode in move.inodes})
        self._sharing.forget_unasked()
        for move in moves:
            if move.inodes & shared:
                problems.append(_shared(move.job))
            else:
                netcls.move(tree, move.home, move.pid)
        for pid in placed:
            netcls.move(tree, "/", pid)
        for record in self._journal.all(NetClassRecord):
            if record.cgroup.path not in (homes[kind] for kind in jobs):
                netcls.remove(tree, self._journal, record)
        return list(dict.fromkeys(problems))

    def _classify(self, tree: Tree, job: Job, kind: Kind, pids: set[int]) -> list[Problem]:
        """A cgroup has its parent's class only from when it was made, so each below the container's gets it."""
        if pids and not tree.populated(job.cgroup.path):
            cause = f"{job.name} of group {job.group} is not covered: it has no net_cls cgroup of its own"
            return [Problem(cause, "mount net_cls before its engine starts")]
        for path in tree.walk(job.cgroup.path):
            with suppress(OSError):
                if (now := int(tree.read(path, NET_CLASS.name))) and now - CLASS_BASE not in list(Kind):
                    cause = (
                        f"{job.name} of group {job.group} is not covered: it has the net_cls class {now:#x}"
                    )
                    return [Problem(cause, "leave that at 0")]
                self.wants.append(
                    Want(Cgroup(path), NET_CLASS, CLASS_BASE + kind, "its packets' class", (0,))
                )
        return []

    def _place(self, tree: Tree, pid: int) -> str:
        try:
            return self._cgroups.locate(pid).get(tree.key, "/")
        except OSError:
            return "/"
