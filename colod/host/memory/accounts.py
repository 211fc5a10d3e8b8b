"""Reads one cgroup's memory account, on v2 or v1."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.host.kernel import memory
from colod.host.kernel.held import Held
from colod.model.layout import is_copy, lineage
from colod.model.settings import MEMORY_HIGH, MEMORY_MAX

_V2_STAT = re.compile(
    r"\n(anon|file|kernel|sock|shmem|file_mapped|(?:in)?active_file|slab_reclaimable|workingset_\w+) (\d+)"
)
_V1_STAT = re.compile(r"\ntotal_(\w+) (\d+)")
_V1_NAMES = {"rss": "anon", "mapped_file": "file_mapped"}
_UNITS_CHECKED = 16
_NEAR = 0.95


class Account(NamedTuple):
    """In bytes; the last three are running totals."""

    used: int
    cache: int
    cold: int
    hot: int
    private: int  # what ends with its processes; files in tmpfs do not
    unnamed: int  # what `memory.stat` does not account for, such as huge pages
    refaulted: int
    thrashed: int
    stalled: float | None  # seconds


def _stat(tree: Tree, path: str, held: Held) -> dict[str, int]:
    found = (_V1_STAT if tree.v1 else _V2_STAT).findall(
        f"\n{held.text(f'{tree.directory(path)}/memory.stat')}"
    )
    return {_V1_NAMES.get(name, name): int(value) for name, value in found}


def _private(stat: dict[str, int]) -> int:
    return stat["anon"] + min(stat.get("shmem", 0), stat.get("file_mapped", 0))


def read_private(cgroups: Cgroups, path: str, held: Held) -> int | None:
    """Just that figure of its account."""
    tree = cgroups.tree("memory")
    return _private(stat) if tree and (stat := _stat(tree, path, held)) else None


def read_account(cgroups: Cgroups, path: str, held: Held) -> Account | None:
    """None if the cgroup has no account of its own."""
    tree, unified = cgroups.tree("memory"), cgroups.unified
    if tree is None:
        return None
    used = held.read(f"{tree.directory(path)}/{'memory.usage_in_bytes' if tree.v1 else 'memory.current'}")
    if not (used and (stat := _stat(tree, path, held))):
        return None
    files, mapped = stat["active_file"] + stat["inactive_file"], stat.get("file_mapped", 0)
    mapped_shmem = min(stat.get("shmem", 0), mapped)
    # Older kernels count no refaults by kind, and older v1 counts only major faults.
    refaults = stat.get("workingset_refault_file", stat.get("workingset_refault", stat.get("pgmajfault", 0)))
    thrash = stat.get("workingset_activate_file", stat.get("workingset_activate", 0))
    swapped_in = stat.get("workingset_refault_anon", 0)
    return Account(
        used=int(used),
        cache=files + stat.get("slab_reclaimable", 0),
        cold=stat["inactive_file"],
        # Mapped pages stay on the inactive list, however much they are used, until reclaim looks at them.
        hot=min(files, max(stat["active_file"], mapped - mapped_shmem)),
        private=_private(stat),
        unnamed=max(0, int(used) - sum(stat.get(name, 0) for name in ("anon", "file", "kernel", "sock"))),
        refaulted=(refaults + swapped_in) * memory.PAGE,
        thrashed=(thrash + swapped_in) * memory.PAGE,
        stalled=memory.stalled_seconds(held, f"{unified.directory(path)}/memory.pressure")
        if unified
        else None,
    )


def read_swapped(cgroups: Cgroups, path: str, held: Held) -> int:
    tree = cgroups.tree("memory")
    if tree and tree.v1:
        return _stat(tree, path, held).get("swap", 0)
    return int(held.read(f"{tree.directory(path)}/memory.swap.current") or 0) if tree else 0


def at_own_limit(cgroups: Cgroups, path: str) -> bool:
    """Whether the cgroup, a slice around it or a unit in it has filled a limit that someone gave it.

    More room on the node would not help it.
    """
    tree = cgroups.tree("memory")
    if tree is None:
        return False
    names = [name for setting in (MEMORY_MAX, MEMORY_HIGH) for name in setting.files(tree.v1)]
    for level in (*lineage(path), *islice(_units_in(tree, path), _UNITS_CHECKED)):
        with suppress(OSError):
            used = int(tree.read(level, "memory.usage_in_bytes" if tree.v1 else "memory.current"))
            if any(used >= MEMORY_MAX.codec.parse(tree.read(level, name), tree.v1) * _NEAR for name in names):
                return True
    return False


def _units_in(tree: Tree, path: str) -> Iterator[str]:
    for child in (f"{path}/{name}" for name in tree.children(path)):
        yield child
        yield from _units_in(tree, child) if is_copy(child) else ()
