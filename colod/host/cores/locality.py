"""Finds on which nodes a group's pages lie, and on which its threads run."""

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files
from colod.host.kernel import memory
from colod.model.layout import GroupLayout
from colod.model.layout import HostState

_LINE = re.compile(r"^(?:hierarchical_)?(anon|file|shmem)(?:=\d+)?((?: N\d+=\d+)+)", re.MULTILINE)
_THREADS_ASKED = 8
_PROCESSOR = 36  # the field of /proc/TID/stat, counted from the one after the name


class Pages(NamedTuple):
    """Bytes, by node."""

    anonymous: dict[int, int]  # with shared memory
    cache: dict[int, int]


class Locality(NamedTuple):
    nodes: frozenset[int]  # where the group runs
    by_node: dict[int, int] | None  # its bytes; None if it has no memory account of its own


def parse_pages(text: str, v1: bool) -> Pages:
    """v1 counts pages, and repeats each line with the cgroups below counted in; the last one stands."""
    unit = memory.PAGE if v1 else 1
    lines = {
        kind: {int(node): int(count) * unit for node, count in re.findall(r"N(\d+)=(\d+)", counts)}
        for kind, counts in _LINE.findall(text)
    }
    shared = lines.get("shmem", {})  # v2 counts it with the files
    return Pages(
        {node: size + shared.get(node, 0) for node, size in lines.get("anon", {}).items()},
        {node: size - shared.get(node, 0) for node, size in lines.get("file", {}).items()},
    )


def read_pages(cgroups: Cgroups, path: str) -> Pages | None:
    tree = cgroups.tree("memory")
    try:
        return parse_pages(tree.read(path, "memory.numa_stat"), tree.v1) if tree else None
    except OSError:
        return None


def survey(cgroups: Cgroups, host: HostState, group: GroupLayout) -> Locality:
    """Reading a thread's state can block, so this never runs on the loop."""
    inside = len(group.jobs) > len(group.in_place)
    paths = [cgroup.path for cgroup in (group.cgroups if inside else group.in_place)]
    accounts = [read_pages(cgroups, path) for path in paths]
    by_node: Counter[int] = Counter()
    for pages in filter(None, accounts):
        by_node.update(pages.anonymous)
        by_node.update(pages.cache)
    reservation = host.cores.reserved.get(group.name)
    nodes = reservation.nodes if reservation and reservation.cpus and not group.in_place else _running_on(cgroups, host, paths)
    return Locality(nodes, None if None in accounts else dict(sorted(by_node.items())))


def _running_on(cgroups: Cgroups, host: HostState, paths: list[str]) -> frozenset[int]:
    tids, found = [tid for path in paths for tid in cgroups.primary.tids(path)], set()
    for tid in tids[:: -(-len(tids) // _THREADS_ASKED) or 1]:
        with suppress(OSError, IndexError):
            found.add(int(files.read(f"/proc/{tid}/task/{tid}/stat").rpartition(") ")[2].split()[_PROCESSOR]))
    return frozenset(core.node for core in host.cores.topology.cores if not found.isdisjoint(core.cpus))
