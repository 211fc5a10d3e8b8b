"""Takes what every source wants of cgroup settings, and keeps the kernel at the tightest of it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from colod.apply.journal import Journal, ValueRecord
from colod.apply.settings import cpusets
from colod.apply.settings.channel import STANDING, Channel
from colod.apply.settings.slices import Slices
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import cpus
from colod.host.turns import Turns
from colod.model.layout import Cgroup
from colod.model.settings import SETTINGS, Setting, Want, named
from colod.worker import Worker

V = TypeVar("V")

# How many values are read back in a second: moving ones, standing ones of top-level cgroups, and any standing ones.
_READS = 160, 3, 5


class Values:
    """Any thread may call this. Settings whose writes can block are written by threads of their own."""

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._parts = cgroups, journal, Slices()
        self._channels: dict[Setting[Any], Channel] = {}  # replaced whole when a device's setting joins
        self._workers: dict[tuple[str, str | None], Worker] = {}  # by file and device; replaced whole too
        # With several nodes, any write to a cpuset waits for pages that are moving between them.
        self._migrating = cpusets.SETS if len(cpus.memory_nodes()) > 1 else ()
        self._open(row for row in SETTINGS if row.field is None or row.key)
        self._open(filter(None, (named(record.name) for record in journal.all(ValueRecord))))
        self._wants: dict[str, dict[Setting[Any], dict[str, Want]]] = {}
        self._lock = threading.Lock()
        self._moving, self._tops, self._standing = (Turns[tuple[Setting[Any], str]](n) for n in _READS)
        self._in_turns: Mapping[str, object] = {}  # the wants that those were made from

    def _open(self, settings: Iterable[Setting[Any]]) -> None:
        if missing := [setting for setting in settings if setting not in self._channels]:
            slow = (s for s in missing if s.blocking or s in self._migrating)
            self._workers = {(s.name, s.key): Worker(s.name) for s in slow} | self._workers
            self._channels = self._channels | {s: Channel(s, *self._parts) for s in missing}

    def want(self, source: str, wants: Iterable[Want]) -> None:
        """Replaces all that a source wants. What nobody wants any more returns to its original."""
        new: dict[Setting[Any], dict[str, Want]] = {}
        for want in wants:
            held = new.setdefault(want.setting, {})
            if rival := held.get(want.cgroup.path):
                want = want if want.setting.codec.tightest(rival.value, want.value) != rival.value else rival
            held[want.cgroup.path] = want
        with self._lock:
            self._open(new)
            old = self._wants.get(source, {})
            self._wants = self._wants | {source: new}
        # Settings that are given up go first, since one of them may be what blocks another.
        involved = (setting for setting in self._channels if setting in new or setting in old)
        for setting in sorted(involved, key=lambda setting: setting in new):
            if new.get(setting) != old.get(setting):
                self._run(
                    setting, source, partial(self._channels[setting].update, source, new.get(setting, {}))
                )

    def verify_some(self, now: float) -> None:
        """One tick's share of reading back. It skips a setting that another thread is busy with."""
        if (wants := self._wants) is not self._in_turns:
            if wants.get(STANDING) is not self._in_turns.get(STANDING):
                self._standing.follow(places := _places(wants[STANDING]))
                self._tops.follow(place for place in places if place[1].count("/") == 1)
            self._moving.follow(place for name in wants.keys() - {STANDING} for place in _places(wants[name]))
            self._in_turns = wants
        due: dict[Setting[Any], set[str]] = {}
        for setting, path in (*self._tops.take(now), *self._moving.take(now), *self._standing.take(now)):
            due.setdefault(setting, set()).add(path)
        for setting, paths in due.items():
            channel = self._channels[setting]
            if not channel.lock.locked():
                self._run(setting, "verify some", partial(channel.verify, paths))

    def verify_all(self, count: bool = True) -> None:
        """Reads everything back, and undoes what the journal holds but nobody wants."""
        for setting, channel in self._channels.items():
            self._run(setting, "verify all", partial(_verify_all, channel, count))

    def retry(self) -> None:
        """Tries again whatever failed."""
        for setting, channel in self._channels.items():
            if paths := list(channel.problems):
                self._run(setting, "retry", partial(channel.verify, paths))

    def flush(self, timeout: float) -> None:
        """Waits, for a time, until the writes that can block are done."""
        for worker in self._workers.values():
            worker.wait(timeout)

    def _run(self, setting: Setting[Any], key: str, work: Callable[[], None]) -> None:
        def locked() -> None:
            with self._channels[setting].lock:
                work()

        off_loop = key.startswith((STANDING, "verify all", "retry"))
        if setting.blocking or (setting in self._migrating and not off_loop):
            self._workers[setting.name, setting.key].submit(locked, (setting, key))
        else:
            locked()

    def wanted(self) -> list[tuple[str, Want]]:
        """All that is wanted now, each with its source."""
        sources = self._wants.items()
        return [(name, want) for name, held in sources for wants in held.values() for want in wants.values()]

    def intact(self, setting: Setting[Any], record: ValueRecord) -> bool:
        return self._channels[setting].intact(record)

    def original(self, setting: Setting[V], path: str) -> V | None:
        """What a setting would be without colod, or None if the cgroup lacks it."""
        found: V | None = (self._channels.get(setting) or Channel(setting, *self._parts)).original(path)
        return found

    def lifting(self, setting: Setting[Any], path: str) -> list[tuple[str, str]]:
        """The files and texts that would take a setting back to its standing value, from any other."""
        tree, value = self._parts[0].tree(setting.controller), self.original(setting, path)
        if tree is None or value is None:
            return []
        if standing := self._wants.get(STANDING, {}).get(setting, {}).get(path):
            value = standing.value if standing.cgroup.owned else setting.codec.tightest(value, standing.value)
        steps = setting.codec.steps("0 0", setting.codec.format(value, tree.v1), tree.v1)
        names = setting.files(tree.v1)
        return [
            (f"{tree.directory(path)}/{names[step.file]}", setting.spell(step.text, tree.v1))
            for step in steps
        ]

    def owe(self, cgroup: Cgroup, setting: Setting[V], value: V) -> None:
        """Takes `value` as the cgroup's own, which a parent's kept out. It is written as far as there is room."""
        with self.lock(setting):
            self._channels[setting].owe(cgroup, value)

    def lock(self, setting: Setting[Any]) -> threading.Lock:
        """While this is held, no other thread writes the setting."""
        return self._channels[setting].lock

    def changed(self, setting: Setting[Any]) -> int:
        """On how many cgroups a value of colod's is in force."""
        return self._channels[setting].changed()

    def problems(self, controllers: Iterable[str] | None = None) -> list[str]:
        """Why wanted values are not in force. A vendor's file does not count against its controller."""
        chosen = (
            s for s in self._channels if controllers is None or (s.controller in controllers and not s.patch)
        )
        return sorted({problem for setting in chosen for problem in self.problems_of(setting)})

    def problems_of(self, setting: Setting[Any]) -> list[str]:
        worker = self._workers.get((setting.name, setting.key))
        failures = [worker.failure] if worker and worker.failure else []
        return failures + sorted(self._channels[setting].problems.copy().values())

    def repairs(self) -> dict[str, int]:
        """How often each setting was found changed by someone else, and put back."""
        counts: Counter[str] = Counter()
        for setting, channel in self._channels.items():
            if channel.repairs or not setting.patch:
                counts[setting.name] += channel.repairs
        return dict(counts)

    def take_drifted(self) -> list[tuple[str, str]]:
        """The setting and the path of each repair since the last call."""
        found = []
        for setting, channel in self._channels.items():
            while channel.drifted:
                found.append((setting.name, channel.drifted.pop()))
        return found


def _places(held: Mapping[Setting[Any], Mapping[str, Want]]) -> list[tuple[Setting[Any], str]]:
    return [(setting, path) for setting, paths in held.items() for path in paths]


def _verify_all(channel: Channel, count: bool) -> None:
    channel.verify(channel.paths(), count)
