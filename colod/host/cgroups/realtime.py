"""Whether using the cpu controller through systemd would take real-time scheduling from every service.

Under `CONFIG_RT_GROUP_SCHED`, a new cpu cgroup has no real-time budget. As soon as one unit has a CPU property,
systemd makes such a cgroup for each of its siblings, and for those of its slices.
"""

import os
from functools import cache

from colod.host.cgroups.tree import Tree
from colod.host.kernel import files, options

CAUSE = "colod leaves the cpu controller alone, since using it would bar services from real-time scheduling"
REMEDY = (
    "set the sysctl kernel.sched_rt_runtime_us=-1; "
    "or, if no service needs real-time scheduling, run `systemctl set-property system.slice CPUWeight=100`"
)
_HOST_BUDGET = "/proc/sys/kernel/sched_rt_runtime_us"
_BUDGET, _SERVICES = "cpu.rt_runtime_us", "/system.slice"


def is_at_stake(tree: Tree) -> bool:
    """Not if the kernel checks no budgets, or if services have already lost theirs."""
    if not (tree.has("/", _BUDGET) if tree.v1 else _has_budgets()) or int(files.read(_HOST_BUDGET)) < 0:
        return False
    if not tree.v1:
        return "cpu" not in tree.read("/", "cgroup.subtree_control").split()
    try:
        return int(tree.read(_SERVICES, _BUDGET)) != 0 and not tree.children(_SERVICES)
    except FileNotFoundError:
        return True


@cache
def _has_budgets() -> bool:
    """v2 has no file that would show it."""
    built = options.built_in(os.uname().release)
    choices = {word for word in files.read("/proc/cmdline").split() if word.startswith("rt_group_sched=")}
    chosen = "rt_group_sched=1" in choices if choices else "RT_GROUP_SCHED_DEFAULT_DISABLED" not in built
    return "RT_GROUP_SCHED" in built and chosen
