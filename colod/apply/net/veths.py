"""Covers jobs in network namespaces of their own, such as containers on a bridge.

A packet still has its socket when it comes out of the veth on the host's side, and loses it once the host
routes it. So a filter on that veth notes its class in the packet, for the filter on the managed link.
It is attached by tcx where the kernel has that, and otherwise to a clsact.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from colod.apply.journal import Journal, LinkRecord
from colod.apply.net import tcx
from colod.apply.net.classifier import Classifier
from colod.core.readings.links import Way
from colod.errors import ColodError
from colod.host.net.links import Changes, routed_links
from colod.model.layout import Job
from colod.model.status import Problem

if TYPE_CHECKING:
    from colod.apply.net.hooks import Hooks
    from colod.apply.net.rtnl import Rtnl


class _Veth(NamedTuple):
    number: int  # its index
    name: str


def _filter_name(prefix: str) -> str:
    return f"{prefix}/veth"


def hooked(journal: Journal) -> list[LinkRecord]:
    """The links that may have a filter or a queue of colod's."""
    return [record for record in journal.all(LinkRecord) if not record.stripped]


def is_veth_hook(record: LinkRecord, prefix: str) -> bool:
    """A filter's handle comes from its name, which tells these from those on managed links."""
    return record.handle == zlib.crc32(_filter_name(prefix).encode()) | 1


class VethHooks:
    """For one thread, since netlink can block."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._rtnl: Rtnl | None = None
        self._changes: Changes | None = None
        self._veths: dict[int, list[_Veth]] = {}  # by the inode of the namespace at their other end
        self._hooked: dict[int, Hooks] = {}  # by index
        self._attached: dict[int, int] = {}  # tcx's descriptors, by index

    def sync(
        self,
        prefix: str,
        jobs: Mapping[Job, int],
        classifier: Classifier,
        managed: Collection[str],
        adds: bool,
    ) -> list[Problem]:
        """`jobs` has a process of each. Unless it `adds`, only veths that have a filter keep one."""
        namespaces = {}
        for job, pid in jobs.items():
            with suppress(OSError):
                namespaces[job] = os.stat(f"/proc/{pid}/ns/net").st_ino
        self._survey({namespace: jobs[job] for job, namespace in namespaces.items()})
        problems, wanted = [], set()
        for job, namespace in namespaces.items():
            veths = [veth for veth in self._veths.get(namespace, ()) if veth.name not in managed]
            wanted |= {veth.number for veth in veths}
            try:
                for veth in veths if adds else ():
                    self._hook(prefix, veth, classifier)
            except ColodError as error:
                problems.append(_uncovered(job, error.message, error.hint or "remove the cause"))
            # A container without a network sends nothing. Of another job, that is not known to last.
            if len(veths) < len(routed_links(jobs[job])) or not (veths or job.container):
                problems.append(_no_veth(job))
        return problems + self.clear(prefix, wanted)

    def clear(self, prefix: str, but: Collection[int] = ()) -> list[Problem]:
        """Also removes the filters that a crashed daemon left."""
        problems = []
        self._hooked = {index: hooks for index, hooks in self._hooked.items() if index in but}
        self._detach(self._attached.keys() - but)
        for record in hooked(self._journal):
            if is_veth_hook(record, prefix) and (record.index not in but or record.index in self._attached):
                from colod.apply.net.hooks import undo

                try:
                    undo(self._socket(), self._journal, record)
                except ColodError as error:
                    problems.append(Problem(error.message, error.hint))
        return problems

    def _survey(self, pids: Mapping[int, int]) -> None:
        """`pids` has a process in each namespace."""
        if not pids:
            self._veths = {}
            return
        self._changes = self._changes or Changes()
        if not self._changes.happened() and pids.keys() <= self._veths.keys():
            return
        self._veths, rtnl = {}, self._socket()
        by_peer = _by_peer(rtnl)  # first, since listing them is what gives their namespaces an ID
        for namespace, pid in pids.items():
            with (
                suppress(ColodError),
                rtnl.doing("identify a network namespace") as ip,
            ):  # the process has ended
                self._veths[namespace] = by_peer.get(ip.get_netnsid(pid=pid)["nsid"], [])
        self._hooked = {index: hooks for index, hooks in self._hooked.items() if hooks.intact()}

    def _hook(self, prefix: str, veth: _Veth, classifier: Classifier) -> None:
        from colod.apply.net.hooks import Hooks

        if veth.number in self._hooked or veth.number in self._attached:
            return
        if (descriptor := tcx.attach_ingress(classifier.programs["veth"], veth.number)) is not None:
            self._attached[veth.number] = descriptor
        else:
            hooks = Hooks(self._socket(), self._journal, _filter_name(prefix), veth.name, veth.number)
            hooks.attach({Way.INGRESS: None}, 0, classifier.programs)
            self._hooked[veth.number] = hooks

    def _detach(self, indexes: Iterable[int]) -> None:
        for index in list(indexes):
            os.close(self._attached.pop(index))

    def _socket(self) -> "Rtnl":
        from colod.apply.net.rtnl import Rtnl

        self._rtnl = self._rtnl or Rtnl()
        return self._rtnl

    def close(self) -> None:
        """The filters on a clsact are left to the journal."""
        self._detach(self._attached)
        parts: Iterable[Rtnl | Changes | None] = (self._rtnl, self._changes)
        for part in filter(None, parts):
            part.close()
        self._rtnl = self._changes = None


def _by_peer(rtnl: "Rtnl") -> dict[int, list[_Veth]]:
    """The host's veths, by the ID of the namespace at their other end."""
    found = defaultdict(list)
    with rtnl.doing("list links") as ip:
        for link in ip.get_links():
            peer = link.get_attr("IFLA_LINK_NETNSID")
            if peer is not None and link.get(("linkinfo", "kind")) == "veth":
                found[peer].append(_Veth(link["index"], link.get_attr("IFLA_IFNAME")))
    return found


def _uncovered(job: Job, why: str, remedy: str) -> Problem:
    return Problem(f"{job.name} of group {job.group} is not covered: {why}", remedy)


def _no_veth(job: Job) -> Problem:
    why = "it has a network namespace of its own, with a way out that is no veth to the host"
    if job.container and job.container.uid:
        return _uncovered(
            job, why, "run it with --network=host; a helper outside it sends a rootless bridge's traffic"
        )
    return _uncovered(job, why, "run it on a bridge network, or in the host's namespace")
