"""Decides which group's `match` rules claim a process. No I/O: the facts come through `Facts`."""

import hashlib
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Protocol

import msgspec

from colod.config import Config, Group, Qos, Rule
from colod.groups.members.units import is_glob
from colod.model.containers import engine_made

_REGEX_SECONDS = 0.05
_MOST_PROGRAMS = 1024
_CONTAINER = re.compile(
    r"/(docker|libpod|libpod_parent|crio|cri-containerd|nerdctl|lxc|kubepods|machine|systemd-nspawn)([-./@]|$)"
)
_PLAIN_SERVICE = re.compile(r"/(?!systemd-nspawn@|lxc@)[^/]+\.service(?=/|$)")
_ANOTHER_COLOD = re.compile(r"/[^/]+_(be|ls)(\.slice)?/")


class Facts(Protocol):
    """Each may raise OSError when the process is gone, and TimeoutError when it cannot be read now."""

    @property
    def uid(self) -> int: ...
    @property
    def exe(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def cmdline(self) -> str: ...


def digest(group: Group) -> str:
    """Changes when the rules that bring processes into the group do."""
    return hashlib.sha256(msgspec.json.encode((group.match, group.take_from))).hexdigest()[:16]


def in_container(path: str) -> bool:
    return engine_made(path) or bool(_CONTAINER.search(_PLAIN_SERVICE.sub("", path)))


def may_take(group: Group, path: str) -> bool:
    """Whether `match` may take a process out of the cgroup at this path."""
    if in_container(path) or _ANOTHER_COLOD.match(path) or path == "/init.scope":
        return False
    return not services(path) or takes_from(group, path)


def takes_from(group: Group, path: str) -> bool:
    """Whether the cgroup is in a service that the group's `take_from` names."""
    return any(fnmatchcase(name, pattern) for name in services(path) for pattern in group.take_from)


def services(path: str) -> list[str]:
    """Those around a cgroup, outermost first."""
    return [part.removeprefix("_") for part in path.split("/") if part.endswith(".service")]


class Rules:
    def __init__(self, config: Config, uids: Mapping[str, int], real_paths: Mapping[str, str]) -> None:
        """`uids` lacks users that do not exist; `real_paths` gives each `exe` with its links followed."""
        self._groups = [(name, group) for name, group in config.ranked_groups() if group.match]
        self._uids = uids
        self._real_paths = real_paths
        self._names_programs = any(rule.exe for _, group in self._groups for rule in group.match)
        self.reads_cmdline = any(
            r.cmdline for _, group in self._groups for r in (*group.match, *group.exclude)
        )
        self._by_program: dict[tuple[str, str | None], list[tuple[str, Group]]] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def owner(self, facts: Facts, inherited: str | None, allowed: Callable[[Group], bool]) -> str | None:
        """The most protected group that claims the process, by a rule or as the `inherited` one."""
        for name, group in self._candidates(facts, inherited):
            claims = name == inherited or self.any_matches(group.match, facts)
            if not claims or self.any_matches(group.exclude, facts):
                continue
            if name == inherited or allowed(group):
                return name
            if group.qos is not Qos.BE:
                return None  # it may not be moved, but no lesser group gets it
        return None

    def _candidates(self, facts: Facts, inherited: str | None) -> list[tuple[str, Group]]:
        """Leaves out the groups whose rules all name other programs. Many processes share one answer."""
        if not self._names_programs:
            return self._groups
        try:
            return self._for_program(facts.exe, inherited)
        except OSError:
            return self._groups

    def may_claim(self, exe: str) -> bool:
        """Whether any rule could match a process that runs this program."""
        return not self._names_programs or bool(self._for_program(exe, None))

    def _for_program(self, exe: str, inherited: str | None) -> list[tuple[str, Group]]:
        if (found := self._by_program.get((exe, inherited))) is None:
            found = [
                (name, group)
                for name, group in self._groups
                if name == inherited
                or any(r.exe is None or self._is_program(r.exe, exe) for r in group.match)
            ]
            if len(self._by_program) < _MOST_PROGRAMS:
                self._by_program[exe, inherited] = found
        return found

    def _is_program(self, pattern: str, exe: str) -> bool:
        paths = {pattern, self._real_paths[pattern]}
        return exe in paths or any(is_glob(path) and fnmatchcase(exe, path) for path in paths)

    def any_matches(self, rules: tuple[Rule, ...], facts: Facts) -> bool:
        return any(self._matches(rule, facts) for rule in rules)

    def _matches(self, rule: Rule, facts: Facts) -> bool:
        """The cheapest facts are asked for first."""
        if rule.user is not None and self._uids.get(rule.user) != facts.uid:
            return False
        if rule.exe is not None and not self._is_program(rule.exe, facts.exe):
            return False
        if rule.name is not None and facts.name != rule.name and not fnmatchcase(facts.name, rule.name):
            return False
        if rule.cmdline is None:
            return True
        # Unlike `re`, this has a time limit and lets the loop's thread run meanwhile.
        import regex

        return bool(regex.search(rule.cmdline, facts.cmdline, timeout=_REGEX_SECONDS, concurrent=True))
