"""Finds on which nodes a group's pages lie, and on which its threads run."""

import re
from collections import Counter
from contextlib import suppress

from colod.core.readings.cores import Locality, Pages
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files, memory
from colod.host.reader import Reader, Request
from colod.host.turns import Turns
from colod.model.layout import GroupLayout, HostState

_LINE = re.compile(r"^(?:hierarchical_)?(anon|file|file_mapped|shmem)(?:=\d+)?((?: N\d+=\d+)+)", re.MULTILINE)
_THREADS_ASKED = 8
_GROUPS_READ = 4  # each time: new ones, and others in turn
_PROCESSOR = 36  # the field of /proc/TID/stat, counted from the one after the name


def parse_pages(text: str, v1: bool) -> Pages:
    """v1 counts pages, and repeats each line with the cgroups below counted in; the last one stands."""
    unit = memory.PAGE if v1 else 1
    lines = {
        kind: {int(node): int(count) * unit for node, count in re.findall(r"N(\d+)=(\d+)", counts)}
        for kind, counts in _LINE.findall(text)
    }
    shared = lines.get("shmem", {})  # v2 counts it with the files
    anonymous = {node: size + shared.get(node, 0) for node, size in lines.get("anon", {}).items()}
    cache = {node: size - shared.get(node, 0) for node, size in lines.get("file", {}).items()}
    return Pages(anonymous, cache, lines.get("file_mapped", cache))


def read_pages(cgroups: Cgroups, path: str) -> Pages | None:
    tree = cgroups.tree("memory")
    try:
        return parse_pages(tree.read(path, "memory.numa_stat"), tree.v1) if tree else None
    except OSError:
        return None


class BePagesReader(Reader[Pages]):
    """The kernel walks all of BE's cgroups for this read."""

    rest_seconds = 1.0

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups

    def read(self, request: Request) -> Pages:
        top, nodes = request.host.layout.be, request.snapshot.nodes or {}
        # Without an account of its own, any of a node's pages may be BE's.
        return (top and read_pages(self._cgroups, top.path)) or Pages(
            {n: m.anonymous for n, m in nodes.items()}, {}, {}
        )


class LocalityReader(Reader[dict[str, Locality]]):
    blocks = True  # reading a thread's state can
    rest_seconds = 1.0

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._turns = Turns[str](_GROUPS_READ)

    def read(self, request: Request) -> dict[str, Locality]:
        groups = {name: group for name, group in request.host.layout.groups.items() if group.jobs}
        known = {name: place for name, place in (request.snapshot.locality or {}).items() if name in groups}
        self._turns.follow(known)
        due = [name for name in groups if name not in known][:_GROUPS_READ] + self._turns.take(request.now)
        return known | {name: _survey(self._cgroups, request.host, groups[name]) for name in due}


def _survey(cgroups: Cgroups, host: HostState, group: GroupLayout) -> Locality:
    paths = [cgroup.path for cgroup in group.occupied]
    accounts = [read_pages(cgroups, path) for path in paths]
    by_node: Counter[int] = Counter()
    for pages in filter(None, accounts):
        by_node.update(pages.anonymous)
        by_node.update(pages.cache)
    reservation = host.cores.reserved.get(group.name)
    nodes = (
        reservation.nodes
        if reservation and reservation.cpus and not group.in_place
        else _running_on(cgroups, host, paths)
    )
    return Locality(nodes, None if None in accounts else dict(sorted(by_node.items())))


def _running_on(cgroups: Cgroups, host: HostState, paths: list[str]) -> frozenset[int]:
    tids, found = [tid for path in paths for tid in cgroups.primary.tids(path)], set()
    for tid in tids[:: -(-len(tids) // _THREADS_ASKED) or 1]:
        with suppress(OSError, IndexError):
            found.add(int(files.read(f"/proc/{tid}/task/{tid}/stat").rpartition(") ")[2].split()[_PROCESSOR]))
    return frozenset(core.node for core in host.cores.topology.cores if not found.isdisjoint(core.cpus))
