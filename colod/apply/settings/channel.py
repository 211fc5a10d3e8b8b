"""Keeps one setting, on every cgroup, at the value that is wanted of it."""

import errno
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

from colod.apply.journal import Journal, JournalError, ValueRecord
from colod.apply.settings import cpusets
from colod.apply.settings.slices import Slices
from colod.apply.tasks.pins import BATCH, Pins
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree, is_gone
from colod.model.codecs import NestedCodec, Step
from colod.model.layout import Cgroup, lineage
from colod.model.settings import CPU_IDLE, CPU_WEIGHT, CPUSET, Setting, Want

STANDING = "standing"
# Between choosing a change and writing it, the journal is written.
_JOURNAL_SECONDS = 0.003


@dataclass
class _Change:
    """One cgroup's way from the text it has to the text it should have."""

    cgroup: Cgroup
    inode: int
    original: str
    current: str
    target: str
    standing: str | None
    finished: bool  # nothing is wanted any more, and the target is the original


def _differs(a: Want, b: Want) -> bool:
    return a[:3] != b[:3] or a.replaces != b.replaces


def _is_idle(tree: Tree, path: str) -> bool:
    return tree.has(path, CPU_IDLE.name) and tree.read(path, CPU_IDLE.name) == "1"


class Channel:
    """Callers hold `lock`. Each setting has its own, so a slow write never delays another setting."""

    def __init__(self, setting: Setting[Any], cgroups: Cgroups, journal: Journal, slices: Slices) -> None:
        self._slices = slices
        self.setting = setting
        self.lock = threading.Lock()
        self.problems: dict[str, str] = {}  # by path
        self.repairs = 0
        self.drifted: set[str] = set()
        self.shown: dict[str, str] = {}  # what the kernel showed when each wanted value was last read back
        self._cgroups = cgroups
        self._journal = journal
        self._codec = setting.codec
        self._pins = Pins(cgroups, journal, None, BATCH) if setting is CPUSET else None
        self._name = repr(setting)
        self._wants: dict[str, dict[str, Want]] = {}  # by source, then path
        # Cgroups that are off their original value, or may be, though nothing is wanted of them.
        self._held = {r.cgroup.path: r.cgroup for r in journal.all(ValueRecord) if r.name == self._name}

    def paths(self) -> list[str]:
        return list(set(self._held).union(*self._wants.values()))

    def intact(self, record: ValueRecord) -> bool:
        """Whether nobody else has changed the value since colod wrote it."""
        tree = self._cgroups.tree(self.setting.controller)
        text = self._peek(tree, record.cgroup.path) if tree else None
        return bool(tree and text is not None and self._codec.is_among(text, record.ours, tree.v1))

    def original(self, path: str) -> Any:
        """What the setting would be without colod, or None if the cgroup lacks it. It needs no lock."""
        tree = self._cgroups.tree(self.setting.controller)
        before = self._journal.get(ValueRecord, path, self._name)
        if tree is None or (text := self._peek(tree, path)) is None:
            return None
        # Another thread may have made or undone a change meanwhile.
        for record in (self._journal.get(ValueRecord, path, self._name), before):
            if (
                record
                and self._codec.is_among(text, record.ours, tree.v1)
                and record.inode == tree.inode(path)
            ):
                return self._codec.parse(record.original, tree.v1)
        return self._codec.parse(text, tree.v1)

    def owe(self, cgroup: Cgroup, value: Any) -> None:
        tree, path = self._cgroups.tree(self.setting.controller), cgroup.path
        if tree is None or (current := self._peek(tree, path)) is None:
            return
        original = self._codec.format(value, tree.v1)
        try:
            self._remember(_Change(cgroup, tree.inode(path), original, current, original, None, False), [])
        except JournalError as error:
            self._fail(path, error)
        else:
            self.settle([path], count=False)

    def changed(self) -> int:
        return sum(path in self._held for path in list(self.shown))

    def update(self, source: str, wants: dict[str, Want]) -> None:
        """Replaces all that a source wants."""
        old, self._wants[source] = self._wants.get(source, {}), wants
        changed = [path for path, want in wants.items() if path not in old or _differs(old[path], want)]
        dropped = {path: want.cgroup for path, want in old.items() if path not in wants}
        self._held |= dropped
        self.settle([*changed, *dropped])

    def verify(self, paths: Iterable[str], count: bool = True) -> None:
        """Repairs values that someone else has changed, and tries again those that failed."""
        tree = self._cgroups.tree(self.setting.controller)
        wrong = [p for p in paths if not tree or p not in self.shown or self._peek(tree, p) != self.shown[p]]
        self.settle(wrong, count)

    def settle(self, paths: list[str], count: bool = True) -> None:
        if not paths:
            return
        tree = self._cgroups.tree(self.setting.controller)
        if tree is None or not self.setting.files(tree.v1):
            for path in paths:
                self._fail(path, FileNotFoundError(errno.ENOENT, ""))
        elif not (tree.v1 and isinstance(self._codec, NestedCodec)):
            for change in self._in_turn(tree, self._plan(tree, paths, count)):
                self._commit(tree, change, change.target)
        elif refused := self._settle_nested(tree, self._codec, paths, count):
            # A descendant's own value may be in the way. It is narrowed too, until there is room again.
            for path in refused:
                self._held |= {p: Cgroup(p) for p in tree.walk(path) if p != path and p not in self._held}
            self._settle_nested(tree, self._codec, paths, count=False)
        if self._pins:
            self._pins.settle()

    def _in_turn(self, tree: Tree, changes: list[_Change]) -> Iterator[_Change]:
        """Cuts that have to be timed come last, each when its moment is nearest, so they wait together."""
        timed = {c.cgroup.path: c for c in changes if self._is_timed(tree, c, c.target)}
        yield from (change for change in changes if change.cgroup.path not in timed)
        while timed:
            yield timed.pop(
                min(timed, key=lambda p: self._slices.until_end(p, self.setting.key, _JOURNAL_SECONDS))
            )

    def _is_timed(self, tree: Tree, change: _Change, text: str) -> bool:
        setting, parse = self.setting, self._codec.parse
        return setting.sliced and parse(text, tree.v1) < parse(change.current, tree.v1) < setting.default

    def _settle_nested(self, tree: Tree, codec: NestedCodec[Any], paths: list[str], count: bool) -> list[str]:
        """Parents grow first and shrink last. Returns the paths that the kernel refused."""
        tops = set(paths)
        below = [path for path in self._held if not tops.isdisjoint(lineage(path))]
        changes = self._plan(tree, [*paths, *below], count)
        targets: dict[str, str | None] = {}
        for change in changes:
            value = codec.parse(change.target, True)
            # The root's cpuset holds what is online.
            for ancestor in ["/"] * (self.setting in cpusets.SETS) + lineage(change.cgroup.path)[:-1]:
                if ancestor not in targets:
                    targets[ancestor] = self._peek(tree, ancestor)
                if bound := targets[ancestor]:
                    value = codec.inside(value, codec.parse(bound, True))
            change.target = targets[change.cgroup.path] = codec.format(value, True)
            change.finished &= change.target == change.original
        for change in changes:
            both = codec.covering(codec.parse(change.current, True), codec.parse(change.target, True))
            if (wide := codec.format(both, True)) != change.current:
                self._commit(tree, change, wide)
        return [c.cgroup.path for c in reversed(changes) if not self._commit(tree, c, c.target)]

    def _plan(self, tree: Tree, paths: list[str], count: bool) -> list[_Change]:
        """Parents come before their children."""
        changes = []
        for path in sorted(set(paths)):
            try:
                if change := self._change(tree, path, count):
                    changes.append(change)
            except OSError as error:
                self._fail(path, error)
        return changes

    def _change(self, tree: Tree, path: str, count: bool) -> _Change | None:
        wants = {source: held[path] for source, held in self._wants.items() if path in held}
        cgroup = next((want.cgroup for want in wants.values()), None) or self._held.get(path)
        if cgroup is None:
            return None
        if self.setting is CPU_WEIGHT and _is_idle(tree, path) and all(w.overrides for w in wants.values()):
            # An idle cgroup takes no weight, and has the default when it stops being idle.
            self.shown.pop(path, None)
            self._forget(path)
            return None
        current, inode = self._read(tree, path), tree.inode(path)
        record = self._journal.get(ValueRecord, path, self._name)
        if self.setting in cpusets.SETS:
            original = cpusets.original(self.setting, tree, cgroup, current, record)
        elif record and record.inode == inode and self._codec.is_among(current, record.ours, tree.v1):
            original = record.original
        elif cgroup.owned and not all(want.replaces for want in wants.values()):
            original = self._default(tree, path)
        else:
            # Not changed by colod yet, or changed by someone else since.
            original = current if record and record.inode == inode else self._uninherited(path, current)
        wants = {
            source: want
            for source, want in wants.items()
            if not want.replaces or self._codec.parse(original, tree.v1) in want.replaces
        }
        if self.shown.pop(path, current) != current and count and wants:
            self.repairs += 1
            self.drifted.add(path)
        overridden = any(want.overrides for want in wants.values())
        values = [want.value for source, want in wants.items() if not (overridden and source == STANDING)]
        replaced = any(want.replaces for want in wants.values())
        if not (cgroup.owned or replaced or overridden) and original != self._default(tree, path):
            values.insert(0, self._codec.parse(original, tree.v1))
        target = self._codec.format(reduce(self._codec.tightest, values), tree.v1) if wants else original
        stays = STANDING in wants and cgroup.owned and cgroup.be
        standing = self._codec.format(wants[STANDING].value, tree.v1) if stays else None
        finished = not wants or (target == original and not (overridden and standing))
        return _Change(cgroup, inode, original, current, target, standing, finished)

    def _uninherited(self, path: str, current: str) -> str:
        """A value that a cgroup has from colod's on its parent is not the cgroup's own."""
        if self.setting.patch and self.setting.patch.inherited:
            parent = self._journal.get(ValueRecord, os.path.dirname(path), self._name)
            if parent and parent.ours[-1] == current:
                return parent.original
        return current

    def _default(self, tree: Tree, path: str) -> str:
        if self.setting in cpusets.SETS:
            return cpusets.everything(self.setting, tree)
        return self._codec.format(self.setting.default, tree.v1)

    def _commit(self, tree: Tree, change: _Change, text: str) -> bool:
        """Journals, writes and reads back. Tells whether the kernel took the value."""
        path, names = change.cgroup.path, self.setting.files(tree.v1)
        steps = self._codec.steps(change.current, text, tree.v1) if text != change.current else []
        done = change.finished and text == change.target
        try:
            if not done:
                self._remember(change, steps)
            elif len(steps) > 1:
                # After a kill, a value halfway back would pass for an admin's. But nothing may block the way back.
                with suppress(JournalError):
                    self._remember(change, steps)
            for step in steps:
                self._write(tree, change, names[step.file], step.text)
            if steps:
                change.current = self._read(tree, path)
        except (OSError, JournalError) as error:
            if done and self.setting.patch and self.setting.patch.one_way:
                self._forget(path)
            else:
                self._fail(path, error, text)
            return False
        if change.current != text:
            self.problems[path] = f"{path}: {self._name} reads {change.current}, not {text}"
            return False
        if done:
            self._forget(path)
        self.problems.pop(path, None)
        if not done or self._wanted(path):
            self.shown[path] = text
        return True

    def _remember(self, change: _Change, steps: list[Step]) -> None:
        ours = (change.current, *(step.result for step in steps))
        if change.standing not in (None, *ours):  # the guard may write that
            ours = (str(change.standing), *ours)
        self._journal.put(
            ValueRecord(change.cgroup, self._name, change.inode, change.original, ours, change.standing)
        )
        self._held[change.cgroup.path] = change.cgroup

    def _write(self, tree: Tree, change: _Change, name: str, text: str) -> None:
        path, setting = change.cgroup.path, self.setting
        if self._is_timed(tree, change, text):
            self._slices.await_end(path, setting.key)
        if self._pins and change.cgroup.be and change.cgroup.owned:
            self._pins.note(lineage(path)[0], "")
        tree.write(path, name, setting.spell(text, tree.v1))
        if setting.sliced:
            self._slices.restart(path, setting.key)

    def _wanted(self, path: str) -> bool:
        return any(path in held for held in self._wants.values())

    def _forget(self, path: str) -> None:
        self._held.pop(path, None)
        self.problems.pop(path, None)
        if record := self._journal.get(ValueRecord, path, self._name):
            self._journal.drop(record)

    def _fail(self, path: str, error: OSError | JournalError, text: str = "") -> None:
        self.shown.pop(path, None)
        name = self._name
        if isinstance(error, JournalError):
            self.problems[path] = str(error)
        elif not is_gone(error):
            self.problems[path] = f"{path}: the kernel refused {name} {text}: {error.strerror}"
        else:
            self._forget(path)  # the value went with its file
            # A vendor's file is set where it exists, and a job is often not under its controller.
            if self._wanted(path) and self._cgroups.primary.has(path) and not self.setting.patch:
                self.problems[path] = f"{path} has no {name}: is the {self.setting.controller} controller on?"

    def _read(self, tree: Tree, path: str) -> str:
        content = " ".join([tree.read(path, name) for name in self.setting.files(tree.v1)])
        return self.setting.pick(content, tree.v1)

    def _peek(self, tree: Tree, path: str) -> str | None:
        try:
            return self._read(tree, path)
        except OSError:
            return None
