"""Asks systemd which timers start the units that groups name, which the cgroups cannot show between runs."""

import time
from collections.abc import Collection
from fnmatch import fnmatchcase

from colod.host.kernel import files
from colod.host.systemd.bus import BusError, Systemd
from colod.model.timers import Timer

# A timer that starts or stops is signalled. Only a new file is not.
_REFRESH_SECONDS = 60.0
_RETRY_SECONDS = 5.0
# systemd puts an underscore before a directory's name if the kernel could want it for a control file.
_CONTROLLERS = frozenset({"blkio", "cpu", "cpuacct", "cpuset", "devices", "io", "memory", "pids"})


def cgroup_path(slice_name: str, unit: str) -> str:
    """Each dash in a slice's name starts a level."""
    words = slice_name.removesuffix(".slice").split("-") if slice_name != "-.slice" else []
    names = [f"{'-'.join(words[: end + 1])}.slice" for end in range(len(words))] + [unit]
    return "".join(f"/{'_' * _is_escaped(name)}{name}" for name in names)


def _is_escaped(name: str) -> bool:
    return name.startswith(("_", ".", "cgroup.")) or name.rpartition(".")[0] in _CONTROLLERS


class Timers:
    """For one thread, but any may call `doubt` and `forget`."""

    def __init__(self, systemd: Systemd) -> None:
        self.problem: str | None = None
        self._systemd = systemd
        self._patterns: Collection[str] = ()
        self._found: tuple[Timer, ...] = ()
        self._due = 0.0
        self._forgotten = False
        # By name and state: starting a timer can make systemd read its files again.
        self._known: dict[tuple[str, bool], Timer | None] = {}
        self._moving: set[str] = set()  # the timers whose service changes its slice after its next run

    def doubt(self) -> None:
        """A timer has changed its state."""
        self._due = 0.0

    def forget(self) -> None:
        """systemd has read every unit file again."""
        self._forgotten, self._due = True, 0.0

    def matching(self, patterns: Collection[str]) -> tuple[Timer, ...]:
        """The timers that these entries of `units` name, or whose service they do."""
        if patterns != self._patterns:
            self._patterns = patterns
            self.forget()
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _REFRESH_SECONDS
            if self._forgotten:
                self._forgotten, self._known = False, {}
            try:
                self._found, self.problem = self._list() if patterns else (), None
                if self._moving:
                    self._due = min(self._due, time.monotonic() + _RETRY_SECONDS)
            except BusError as error:
                self._due, self.problem = time.monotonic() + _RETRY_SECONDS, f"cannot list timers: {error}"
        return self._found

    def _list(self) -> tuple[Timer, ...]:
        (loaded,) = self._systemd.call("ListUnitsByPatterns", "asas", [], ["*.timer"])
        states = dict.fromkeys(self._on_disk(), False) | {row[0]: row[3] == "active" for row in loaded}
        known = {key: found for key, found in self._known.items() if key[0] not in self._moving}
        self._moving = set()
        self._known = {
            key: known[key] if key in known else self._read(*key) for key in sorted(states.items())
        }
        return tuple(filter(None, self._known.values()))

    def _on_disk(self) -> set[str]:
        """A timer may fire the moment it is started, so those that are not loaded yet count too."""
        names = {name for folder in self._systemd.unit_folders() for name in files.names(folder)}
        stems = (pattern.rpartition(".")[0] for pattern in self._patterns if not set(pattern) & set("*?["))
        instances = {f"{stem}.timer" for stem in stems if f"{stem.partition('@')[0]}@.timer" in names}
        found = {name for name in names if name.endswith(".timer")} | instances
        return {name for name in found if not name.endswith("@.timer")}

    def _read(self, name: str, started: bool) -> Timer | None:
        try:
            unit = self._systemd.load(name, "Unit")
        except BusError:
            self._systemd.unit_folders()  # raises unless systemd answers, and it was the name that it refused
            return None
        wanted = (name if pattern.endswith(".timer") else unit for pattern in self._patterns)
        if not any(each == p or fnmatchcase(each, p) for each, p in zip(wanted, self._patterns, strict=True)):
            return None
        if not unit.endswith(".service") or self._systemd.load(unit, "LoadState", "Unit") != "loaded":
            return None
        path = cgroup_path(self._systemd.load(unit, "Slice"), unit)
        if (present := self._systemd.load(unit, "ControlGroup")) and present != path:
            self._moving.add(name)
        return Timer(name, unit, present or path, started)
