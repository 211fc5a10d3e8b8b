"""Finds what the machine and its kernel offer."""

import os
from contextlib import suppress

from colod.config import Config
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import cpus, files, memory
from colod.model.layout import Layout, Machine
from colod.model.settings import SETTINGS


def cgroup_support(cgroups: Cgroups) -> Machine:
    """The part that is known before any cgroup is made."""
    controllers = {name: 1 if tree.v1 else 2 for tree in cgroups.trees for name in tree.controllers}
    return Machine(cgroups=cgroups.kind, controllers=controllers)


def describe_machine(config: Config, cgroups: Cgroups, layout: Layout) -> Machine:
    online, info = cpus.online(), memory.meminfo()
    managed = online & (config.node.cpus or online) or online
    top = layout.be or layout.ls
    lacks = frozenset(row.name for row in SETTINGS if cgroups.lacks(row, top.path if top else "/"))
    switches = (row.patch.switch for row in SETTINGS if row.patch and row.name not in lacks)
    return Machine(
        cpus=tuple(sorted(managed)),
        cores=cpus.cores(managed),
        memory=info.total,
        usable_memory=info.usable,
        cgroups=cgroups.kind,
        controllers=cgroup_support(cgroups).controllers,
        lacks=lacks,
        release=os.uname().release,
        switched_off=frozenset(switch for switch in switches if switch and _is_off(switch)),
    )


def _is_off(sysctl: str) -> bool:
    with suppress(OSError):
        return files.read(f"/proc/sys/{sysctl.replace('.', '/')}").strip() == "0"
    return False
