"""Asks the kernel where a container is. An engine's PID is only a hint, or it could get any cgroup evicted."""

import os

from msgspec.structs import replace

from colod.host.cgroups.mounts import Cgroups
from colod.model.containers import Container
from colod.model.layout import lineage

# Docker under each cgroup manager, then Podman under each and with --cgroups=split.
_NAMES = ("docker-{}.scope", "{}", "libpod-{}.scope", "libpod-{}", "libpod-payload-{}")
_LONGEST_PATH = 1024


def located(cgroups: Cgroups, container: Container, pid: int) -> Container:
    """The container with its cgroup, or with the reason why it has none that colod may manage."""
    tree, names = cgroups.primary, {name.format(container.id) for name in _NAMES}
    try:
        place = cgroups.locate(pid).get(tree.key, "/")
        path = next((level for level in lineage(place) if os.path.basename(level) in names), None)
        if path is None:
            flaw = "its process is in no cgroup that is named after it"
            if container.uid and tree.v1:
                flaw = "a rootless container has a cgroup only on cgroup v2"
        elif not (path.isascii() and path.isprintable() and len(path) <= _LONGEST_PATH):
            flaw = "the path of its cgroup is not plain text"
        elif container.uid and not _is_users(tree.directory(path), container.uid):
            flaw = f"its cgroup is not one that was delegated to user {container.uid}"
        else:
            return replace(container, path=path)
    except OSError:
        flaw = "the process that its engine names does not exist"
    return replace(container, flaw=flaw)


def _is_users(directory: str, uid: int) -> bool:
    """The owner of both could limit or kill all that is in there anyway."""
    return os.stat(directory).st_uid == uid == os.stat(os.path.dirname(directory)).st_uid
