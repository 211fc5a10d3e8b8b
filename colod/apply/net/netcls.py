"""Cgroups of colod's own in v1's net_cls hierarchy, one for each class. Members come from its root only."""

from contextlib import suppress

from colod.apply.journal import Journal, NetClassRecord
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.model.layout import Cgroup

_EMPTYING_ROUNDS = 10


def make(tree: Tree, journal: Journal, path: str, class_id: int) -> None:
    journal.put(NetClassRecord(Cgroup(path, owned=True), ""))
    tree.make(path)
    if tree.read(path, "net_cls.classid") != str(class_id):
        tree.write(path, "net_cls.classid", str(class_id))


def move(tree: Tree, path: str, pid: int) -> None:
    """The kernel gives the new class to the sockets that the process already has."""
    with suppress(ProcessLookupError):
        tree.attach(path, pid)


def remove(tree: Tree, journal: Journal, record: NetClassRecord) -> bool:
    """Tells whether the cgroup is gone."""
    for _ in range(_EMPTYING_ROUNDS):
        for pid in tree.pids(record.cgroup.path):
            move(tree, "/", pid)
        if tree.remove(record.cgroup.path):
            journal.drop(record)
            return True
    return False


def undo_all(cgroups: Cgroups, journal: Journal) -> list[str]:
    """Returns what could not be undone."""
    tree, problems = cgroups.tree("net_cls"), []
    for record in journal.all(NetClassRecord):
        try:
            if tree is None:
                journal.drop(record)
            elif not remove(tree, journal, record):
                problems.append(f"cannot empty {record.cgroup.path} in the net_cls hierarchy")
        except OSError as error:
            problems.append(f"cannot remove {record.cgroup.path} from net_cls: {error.strerror}")
    return problems
