"""Freezes and thaws jobs. The journal tells colod's freezes from anyone else's.

A container is frozen through its cgroup, so that thawing it needs no engine.
"""

from contextlib import suppress
from typing import NamedTuple

from colod.apply.journal import FreezeRecord, Journal
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.model.layout import Cgroup


class _Switch(NamedTuple):
    file: str
    frozen: str
    thawed: str


_V2 = _Switch("cgroup.freeze", "1", "0")
_V1 = _Switch("freezer.state", "FROZEN", "THAWED")


class Freezer:
    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._cgroups = cgroups
        self._journal = journal

    def _where(self, cgroup: Cgroup) -> tuple[Tree, _Switch] | None:
        """None if the cgroup has no freezer of its own, or is no longer the same cgroup."""
        tree = self._cgroups.unified or self._cgroups.tree("freezer")
        if tree is None or self._cgroups.primary.inode(cgroup.path) != cgroup.inode:
            return None
        switch = _V1 if tree.v1 else _V2
        return (tree, switch) if tree.has(cgroup.path, switch.file) else None

    def can_freeze(self, cgroup: Cgroup) -> bool:
        """False also for a cgroup that is frozen already, since that freeze is not colod's to end."""
        with suppress(OSError):
            if found := self._where(cgroup):
                tree, switch = found
                return tree.read(cgroup.path, switch.file) == switch.thawed
        return False

    def freeze(self, cgroup: Cgroup) -> None:
        if not (self.can_freeze(cgroup) and (found := self._where(cgroup))):
            raise ColodError(f"{cgroup.path} has no freezer, or is frozen already")
        tree, switch = found
        self._journal.put(FreezeRecord(cgroup, ""))
        try:
            tree.write(cgroup.path, switch.file, switch.frozen)
        except OSError as error:
            self.thaw(cgroup)
            raise ColodError(f"cannot freeze {cgroup.path}: {error.strerror}") from None

    def thaw(self, cgroup: Cgroup) -> None:
        """Ends colod's own freeze of this cgroup, if there is one."""
        if record := self._journal.get(FreezeRecord, cgroup.path):
            self.force_thaw(record.cgroup)
            self._journal.drop(record)

    def force_thaw(self, cgroup: Cgroup) -> None:
        """Ends anyone's freeze. On v1, a frozen process does not die even of SIGKILL."""
        with suppress(OSError):
            if found := self._where(cgroup):
                tree, switch = found
                tree.write(cgroup.path, switch.file, switch.thawed)

    def thawing(self, cgroup: Cgroup) -> list[tuple[str, str]]:
        """The file and the text that would thaw it."""
        if (found := self._where(cgroup)) is None:
            return []
        tree, switch = found
        return [(f"{tree.directory(cgroup.path)}/{switch.file}", switch.thawed)]

    def thaw_all(self) -> None:
        for record in self._journal.all(FreezeRecord):
            self.thaw(record.cgroup)
