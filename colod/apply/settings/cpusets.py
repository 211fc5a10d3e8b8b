"""Where a cpuset's CPUs and nodes differ from other settings: they depend on what the host has online."""

from typing import Any

from colod.apply.journal import ValueRecord
from colod.cpulist import format_cpus, parse_cpus
from colod.host.cgroups.tree import Tree
from colod.host.kernel import cpus
from colod.model.layout import Cgroup
from colod.model.settings import CPUSET, CPUSET_MEMS, Setting

SETS: tuple[Setting[Any], ...] = (CPUSET, CPUSET_MEMS)


def everything(setting: Setting[Any], tree: Tree) -> str:
    """No limit, spelled out, because a cgroup with processes cannot go back to the empty set."""
    if tree.v1:
        return tree.read("/", setting.name)
    return format_cpus(cpus.present() if setting is CPUSET else cpus.memory_nodes())


def original(
    setting: Setting[Any], tree: Tree, cgroup: Cgroup, current: str, record: ValueRecord | None
) -> str:
    """What the set was before colod, or what someone else has made it since."""
    whole = everything(setting, tree)
    if cgroup.owned:
        return whole
    if record:
        # v1 takes an offline CPU out of every set by itself.
        seen = [format_cpus(parse_cpus(text) & parse_cpus(whole)) for text in record.ours] if tree.v1 else []
        if current in (*record.ours, *seen):
            return record.original
    return current or (current if tree.v1 else whole)
