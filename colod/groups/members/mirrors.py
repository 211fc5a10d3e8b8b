"""On cgroup v1, gives another scheduler's jobs the same cgroup in the hierarchies that it does not use.

Its own cgroups stay as they are, with their limits.
"""

import os
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from colod.apply.journal import Journal, MirrorRecord
from colod.config import Config
from colod.errors import ColodError
from colod.groups.members.foreign import Owners, expand, named
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree, is_gone
from colod.model.layout import Cgroup, lineage
from colod.model.settings import MEMORY_MAX, PIDS_MAX


def _copy_limits(tree: Tree, origin: str, path: str) -> None:
    for setting in (each for each in (MEMORY_MAX, PIDS_MAX) if each.controller in tree.controllers):
        (file,) = setting.files(True)
        texts = [tree.read(level, file) for level in lineage(origin)]
        if limits := [int(text) for text in texts if text.isdecimal()]:
            tree.write(path, file, str(min(limits)))


class Mirrors:
    """For the reconciler's thread."""

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._cgroups = cgroups
        self._journal = journal

    def keep(self, config: Config, controllers: frozenset[str], owners: Owners) -> list[str]:
        """Returns what stood in the way."""
        primary, v1 = self._cgroups.primary, [tree for tree in self._cgroups.trees if tree.v1]
        # A cpuset is only ever given to colod's own cgroups.
        wanted = [tree for tree in v1 if tree != primary and tree.controllers & (controllers - {"cpuset"})]
        sources: dict[str, Tree] = {}
        for group, patterns in named(config) if not config.only_observes else ():
            for tree, path in ((t, p) for t in v1 for each in patterns for p in expand(each, t.children)):
                if not (self._is_mirror(tree, path) or owners.claim(os.path.dirname(path), group)):
                    sources.setdefault(path, tree)
        problems = []
        for path, source in sources.items():
            try:
                # The primary goes last, so a process that it shows is in all.
                self._mirror(path, source, [*wanted, primary])
            except (OSError, ColodError) as error:
                problems.append(f"cannot take in {path}: {getattr(error, 'strerror', error)}")
        self.remove(kept={level for path in sources for level in lineage(path)})
        return problems

    def _is_mirror(self, tree: Tree, path: str) -> bool:
        record = self._journal.get(MirrorRecord, path)
        return record is not None and tree.key in record.origin

    def _mirror(self, path: str, source: Tree, wanted: list[Tree]) -> None:
        pids = set(source.pids(path))
        for tree in wanted if pids else ():
            if tree.has(path) and not self._is_mirror(tree, path):
                continue
            for pid in pids.difference(tree.pids(path)):
                try:
                    if not self._cgroups.frozen(pid):
                        self._make(tree, path, self._cgroups.locate(pid).get(tree.key, "/"))
                        tree.attach(path, pid)
                except OSError as error:
                    if not is_gone(error):
                        raise

    def _make(self, tree: Tree, path: str, origin: str) -> None:
        for level in (level for level in lineage(path) if not tree.has(level)):
            record = self._journal.get(MirrorRecord, level) or MirrorRecord(Cgroup(level), "", {})
            self._journal.put(replace(record, origin=record.origin | {tree.key: origin}))
            tree.make(level)
            if level == os.path.dirname(path):
                _copy_limits(tree, origin, level)

    def remove(self, kept: Collection[str] = (), only_empty: bool = False) -> None:
        """Sends the processes back to where they came from. What cannot go yet stays in the journal."""
        for record in sorted(self._journal.all(MirrorRecord), key=lambda r: r.cgroup.path, reverse=True):
            if (path := record.cgroup.path) in kept:
                continue
            trees = [tree for tree in self._cgroups.trees if tree.key in record.origin]
            for tree in trees:
                with suppress(OSError):
                    if not only_empty:
                        self._send_back(tree, path, record.origin[tree.key])
                    os.rmdir(tree.directory(path))
            if not any(tree.has(path) for tree in trees):
                self._journal.drop(record)

    def _send_back(self, tree: Tree, path: str, origin: str) -> None:
        for pid in filter(None, map(int, tree.read(path, "cgroup.procs").split())):
            with suppress(OSError):
                if not tree.frozen(path):
                    tree.attach(origin if tree.has(origin) else "/", pid)
