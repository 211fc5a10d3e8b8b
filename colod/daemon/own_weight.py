"""Gives the daemon a low CPU weight, so that the services beside it do not wait for it."""

import os
from contextlib import suppress

from colod.host.cgroups.mounts import Cgroups

# By cgroup version: the file, its default, and a fifth of that.
_V1, _V2 = ("cpu.shares", "1024", "205"), ("cpu.weight", "100", "20")


def lower(cgroups: Cgroups) -> None:
    """Only in a service that holds nothing else. That cgroup ends with the daemon, so there is nothing to undo.

    `CPUWeight=` in the unit would turn the cpu controller on for every service, even on a host that only observes.
    """
    if tree := cgroups.tree("cpu"):
        name, default, low = _V1 if tree.v1 else _V2
        with suppress(OSError):
            path = cgroups.locate(os.getpid()).get(tree.key, "")
            if (
                path.endswith(".service")
                and tree.read(path, name) == default
                and tree.pids(path) == [os.getpid()]
            ):
                tree.write(path, name, low)
