"""What the kernel holds something to now, and who asked for each value. It follows the table of settings."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import msgspec

from colod.cpulist import format_cpus
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.model import codecs
from colod.model.layout import is_within, lineage
from colod.model.settings import (
    CPU_IDLE,
    CPU_MAX,
    CPU_WEIGHT,
    CPUSET,
    MEMORY_HIGH,
    MEMORY_MAX,
    PIDS_MAX,
    SETTINGS,
    Setting,
    Want,
)
from colod.text import printable, size_text

# The file that counts what a limit limits, on v2 and on v1.
_USE = {
    MEMORY_MAX: ("memory.current", "memory.usage_in_bytes"),
    MEMORY_HIGH: ("memory.current", "memory.usage_in_bytes"),
    PIDS_MAX: ("pids.current", "pids.current"),
}


class Asker(msgspec.Struct):
    source: str  # a feature, or "standing"
    reason: str
    text: str


class Entry(msgspec.Struct):
    """One setting on one cgroup. Amounts are cores, bytes or counts."""

    setting: str
    cgroup: str
    value: float | None
    text: str
    binds: bool | None  # whether no other cgroup on the way has a tighter one; None if it is not a limit
    used: float | None  # by that whole cgroup
    used_text: str | None
    asked_by: list[Asker]  # the tightest first; none if colod has no part in it


class Reader:
    """For one reply: it reads each file once."""

    def __init__(
        self, cgroups: Cgroups, wanted: Callable[[], list[tuple[str, Want]]], cores_used: Mapping[str, float]
    ) -> None:
        self._cgroups = cgroups
        self._cores_used = cores_used
        self._wants: dict[tuple[Setting[Any], str], list[tuple[str, Want]]] = {}
        self._contents: dict[tuple[str, str], str | None] = {}
        self._wanted = wanted

    def _ask(self, row: Setting[Any]) -> None:
        """Ceilings move, so what is wanted of a setting is taken just before its files are read."""
        self._wants = {}
        for source, want in self._wanted():
            if want.setting.name == row.name:
                self._wants.setdefault((want.setting, want.cgroup.path), []).append((source, want))

    def entries(self, paths: Iterable[str], places: Mapping[str, str] | None = None) -> list[Entry]:
        """Every setting that is off its default, on these cgroups and above. `places` are a process's."""
        found: dict[tuple[str, str], Entry] = {}
        for row in SETTINGS:
            if (tree := self._cgroups.tree(row.controller)) is None:
                continue
            self._ask(row)
            for path in paths if places is None else [places.get(tree.key, "/")]:
                for setting, values in self._along(tree, row, path).items():
                    for entry in self._judged(tree, setting, values):
                        if not (known := found.get((entry.setting, entry.cgroup))) or not known.binds:
                            found[entry.setting, entry.cgroup] = entry
        hard = [entry for entry in found.values() if entry.setting == MEMORY_MAX.name]
        for entry in found.values():
            if entry.setting == MEMORY_HIGH.name and any(_is_under(each, entry) for each in hard):
                entry.binds = False
        return list(found.values())

    def limit(self, rows: Iterable[Setting[Any]], paths: Iterable[str]) -> float | None:
        """The most that these cgroups can have together under these settings; None if one has no limit."""
        binding: dict[str, float] = {}
        for path in paths:
            amounts = [
                (amount, level)
                for row in rows
                if (tree := self._cgroups.tree(row.controller))
                for level, value in self._along(tree, row, path).get(row, {}).items()
                if (amount := len(value) if row is CPUSET else _amount(value)) is not None
            ]
            if not amounts:
                return None
            amount, level = min(amounts)
            binding[level] = amount
        return (
            sum(n for level, n in binding.items() if binding.keys().isdisjoint(lineage(level)[:-1])) or None
        )

    def _along(self, tree: Tree, row: Setting[Any], path: str) -> dict[Setting[Any], dict[str, Any]]:
        """The values that are off their default, outermost first. A row may stand for several devices."""
        found: dict[Setting[Any], dict[str, Any]] = {}
        for level in lineage(path):
            if (content := self._content(tree, row, level)) is None:
                continue
            by_device = row.field is not None and row.key is None
            keys = (line.split()[0] for line in content.split("\n") if line)
            for setting in map(row.at, keys) if by_device else [row]:
                with suppress(ValueError):  # a kernel that spells it in another way
                    value = setting.codec.parse(setting.pick(content, tree.v1), tree.v1)
                    if not self._is_default(tree, setting, level, value):
                        found.setdefault(setting, {})[level] = value
        return found

    def _is_default(self, tree: Tree, setting: Setting[Any], level: str, value: Any) -> bool:
        if setting.patch:
            return value in setting.patch.unset
        if setting is CPU_WEIGHT and self._content(tree, CPU_IDLE, level) == "1":
            return True  # the idle class replaces the weight
        if setting.controller == "cpuset" and tree.v1:  # v1 spells out the parent's set
            parent = self._content(tree, setting, level.rpartition("/")[0] or "/")
            return parent == self._content(tree, setting, level) and (setting, level) not in self._wants
        return _amount(value) == math.inf == _amount(setting.default) or bool(value == setting.default)

    def _content(self, tree: Tree, row: Setting[Any], path: str) -> str | None:
        names = row.files(tree.v1)
        key = " ".join(names), path
        if key not in self._contents:
            try:
                self._contents[key] = " ".join(tree.read(path, name) for name in names) if names else None
            except OSError:
                self._contents[key] = None
        return self._contents[key]

    def _judged(self, tree: Tree, setting: Setting[Any], values: dict[str, Any]) -> Iterator[Entry]:
        is_limit = setting is CPUSET or _amount(setting.default) == math.inf
        # The innermost of equals is the one that is met first, and a set always lies within its parent's.
        tightest = reduce(lambda a, b: setting.codec.tightest(b, a), values.values())
        binding = next((level for level in reversed(values) if values[level] == tightest), list(values)[-1])
        for level, value in values.items():
            used = self._used(tree, setting, level)
            askers = [
                Asker(source, printable(want.reason), _text(setting, want.value))
                for source, want in self._askers(setting, level)
            ]
            yield Entry(
                repr(setting),
                printable(level),
                _amount(value),
                _text(setting, value),
                level == binding if is_limit else None,
                used,
                None if used is None else _text(setting, used),
                askers,
            )

    def _askers(self, setting: Setting[Any], level: str) -> list[tuple[str, Want]]:
        wants = [
            (source, want)
            for source, want in self._wants.get((setting, level), [])
            if want.value != setting.default
        ]
        tightest = reduce(setting.codec.tightest, (want.value for _, want in wants), setting.default)
        return sorted(wants, key=lambda asked: asked[1].value != tightest)

    def _used(self, tree: Tree, setting: Setting[Any], level: str) -> float | None:
        if setting is CPU_MAX:
            return round(self._cores_used[level], 3) if level in self._cores_used else None
        with suppress(OSError, KeyError):
            return int(tree.read(level, _USE[setting][tree.v1]))
        return None


def _is_under(hard: Entry, soft: Entry) -> bool:
    """Whether a hard limit keeps a cgroup from ever reaching its soft one."""
    return is_within(soft.cgroup, hard.cgroup) and (hard.value or 0) <= (soft.value or 0)


def _amount(value: Any) -> float | None:
    if isinstance(value, codecs.Quota):
        return value.cores
    return value if isinstance(value, int | float) else None


def _text(setting: Setting[Any], value: Any) -> str:
    if isinstance(value, frozenset):
        return format_cpus(value)
    if (amount := _amount(value)) is None:
        return printable(str(value))
    if setting is CPU_MAX:
        return f"{amount:.2f} cores"
    if isinstance(setting.codec, codecs.MemoryLimit):
        return size_text(amount)
    if isinstance(setting.codec, codecs.DiskRate):
        return f"{size_text(amount)}/s" if str(setting.field).endswith("bps") else f"{amount:.0f}/s"
    return f"{amount:.10g}"
