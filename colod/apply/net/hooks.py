"""Hooks the classifier and BE's queues onto a link, and takes them off again.

A queue is complete before a filter sends to it, and outlives that filter, so neither drops traffic.
The kernel itself stops a link for a few milliseconds to add or remove a clsact qdisc, and drops what is sent
meanwhile. So a clsact stays, also after a stop, until `colod --restore --all`.
"""

import errno
import os
import socket
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import msgspec
import psutil

from colod.apply.journal import Journal, LinkRecord
from colod.apply.net import tc
from colod.apply.net.queue import Queue, remove_queue
from colod.apply.net.rtnl import Rtnl
from colod.errors import ColodError
from colod.model.layout import Cgroup

_CLSACT = 0xFFFF_FFF1
_PARENTS = {"egress": 0xFFFF_FFF3, "ingress": 0xFFFF_FFF2}
# Last, because a match ends the chain: other programs' filters must have had their say by then.
_PRIORITY = 65000
_INFO = _PRIORITY << 16 | socket.htons(0x0003)  # every protocol
_NAME_LENGTH = 15


class Hooks:
    """What colod has put on one link. For one thread; failures are ColodErrors."""

    def __init__(self, rtnl: Rtnl, journal: Journal, prefix: str, name: str, index: int) -> None:
        self.queues: dict[str, Queue] = {}
        self._rtnl = rtnl
        self._journal = journal
        self._prefix = prefix
        self._ways: list[str] = []
        self._record = _bare_record(prefix, name, index)

    def attach(self, rates: Mapping[str, int | None], mtu: int, programs: Mapping[str, int]) -> None:
        """Adds a filter for each direction in `rates`, with a queue if the link's rate is given."""
        rtnl, record = self._rtnl, self._record
        ours = self.clear()
        _forget_gone(self._journal)
        holder = _clsact_holder(rtnl, record.index)
        if holder not in (None, "clsact"):
            raise ColodError(
                f"{record.link} has an {holder} qdisc, which leaves no place for egress filters",
                "have its owner use a clsact qdisc, which takes the same filters",
            )
        names = {way: _device_name(self._prefix, way, record.index) for way, rate in rates.items() if rate}
        if taken := next((name for name in names.values() if rtnl.link(name)), None):
            raise ColodError(f"a link named {taken} exists already", "remove it, or change daemon.prefix")
        self._journal.put(
            msgspec.structs.replace(record, clsact=ours or not holder, devices=(*names.values(),))
        )
        for way, name in names.items():
            self.queues[way] = Queue(rtnl, name, rates[way] or 0, mtu, programs["lane"])
        with rtnl.doing(f"add a filter to {record.link}") as ip:
            if holder is None:
                ip.tc("add", "clsact", record.index)
            for way in rates:
                queue = self.queues.get(way)
                action = queue and {
                    "kind": "mirred",
                    "direction": "egress",
                    "action": "redirect",
                    "ifindex": queue.index,
                }
                options = {"fd": programs[way], "name": self._prefix, "action": action, "info": _INFO}
                ip.tc("add-filter", "bpf", record.index, record.handle, parent=_PARENTS[way], **options)
                self._ways.append(way)

    def intact(self) -> bool:
        return all(_has_filter(self._record, way) for way in self._ways) and all(
            queue.intact() for queue in self.queues.values()
        )

    def carried(self) -> dict[str, int]:
        """The bytes so far in each direction, by the link's own count."""
        link = tc.link_state(self._record.index)
        return {"egress": link.sent, "ingress": link.received}

    def clear(self) -> bool:
        """Removes all of colod's from the link but the clsact, and tells whether that is colod's."""
        record = self._journal.get(LinkRecord, "/", self._record.name)
        if record:
            undo(self._rtnl, self._journal, record)
        return record is not None and record.clsact


def _bare_record(prefix: str, name: str, index: int) -> LinkRecord:
    handle = zlib.crc32(prefix.encode()) | 1
    return LinkRecord(Cgroup("/"), f"{_namespace()}/{index}", _namespace(), index, name, handle)


def _device_name(prefix: str, way: str, index: int) -> str:
    suffix = f"-{way[0]}{index}"
    return prefix[: _NAME_LENGTH - len(suffix)] + suffix


def possible_records(prefix: str) -> Iterator[LinkRecord]:
    """For each link, all that colod may have put on it but the clsact, which could be anyone's."""
    for index, name in socket.if_nameindex():
        devices = tuple(_device_name(prefix, way, index) for way in _PARENTS)
        yield msgspec.structs.replace(_bare_record(prefix, name, index), devices=devices)


def has_clsact(rtnl: Rtnl, index: int) -> bool:
    return _clsact_holder(rtnl, index) == "clsact"


def is_for(record: LinkRecord, indexes: Collection[int]) -> bool:
    return record.index in indexes and record.namespace == _namespace()


def undo(rtnl: Rtnl, journal: Journal, record: LinkRecord, keep_clsact: bool = True) -> None:
    """Removes whatever part of a record's changes is there. A clsact that others have come to use stays."""
    if record.namespace != _namespace():
        if _is_inhabited(record.namespace):
            cause = f"{record.link} was changed in another network namespace"
            raise ColodError(cause, "run `colod --restore` in that one")
        journal.drop(record)
        return
    _strip(rtnl, record)
    if record.clsact and has_clsact(rtnl, record.index):
        if keep_clsact:
            journal.put(msgspec.structs.replace(record, devices=(), stripped=True))
            return
        with rtnl.doing(f"remove the clsact from {record.link}", errno.ENODEV) as ip:
            if not any(tc.filters(record.index, parent) for parent in _PARENTS.values()):
                ip.tc("del", "clsact", record.index)
    journal.drop(record)


def _forget_gone(journal: Journal) -> None:
    """A clsact goes with its link, as a container's does."""
    if stripped := [record for record in journal.all(LinkRecord) if record.stripped]:
        present = {index for index, _ in socket.if_nameindex()}
        for record in stripped:
            if record.namespace == _namespace() and record.index not in present:
                journal.drop(record)


def _strip(rtnl: Rtnl, record: LinkRecord) -> None:
    """Removes a record's filters, and then its devices."""
    with rtnl.doing(f"remove the filters from {record.link}", errno.ENODEV) as ip:
        for way, parent in _PARENTS.items():
            if _has_filter(record, way):
                ip.tc("del-filter", index=record.index, handle=record.handle, parent=parent, info=_INFO)
    for name in record.devices:
        remove_queue(rtnl, name)


def undo_all(journal: Journal, keep_clsact: bool = True) -> list[str]:
    """Returns what could not be undone."""
    rtnl, problems = Rtnl(), []
    for record in journal.all(LinkRecord):
        try:
            if not (keep_clsact and record.stripped):
                undo(rtnl, journal, record, keep_clsact)
        except ColodError as error:
            problems.append(str(error))
    rtnl.close()
    return problems


def _clsact_holder(rtnl: Rtnl, index: int) -> str | None:
    """The kind of qdisc that takes clsact's place."""
    return next((qdisc.get("kind") for qdisc in rtnl.qdiscs(index) if qdisc["parent"] == _CLSACT), None)


def _has_filter(record: LinkRecord, way: str) -> bool:
    return (record.handle, _INFO) in tc.filters(record.index, _PARENTS[way])


def _namespace(pid: int | str = "self") -> int:
    return os.stat(f"/proc/{pid}/ns/net").st_ino


def _is_inhabited(namespace: int) -> bool:
    for pid in psutil.pids():
        with suppress(OSError):
            if _namespace(pid) == namespace:
                return True
    return False
