"""Keeps the affinity that threads have chosen for themselves while their cpusets change.

Before Linux 6.2, each change of a cpuset, each move between two, and CPU hotplug erases it. A thread counts
as pinned if its mask is not simply all that its cpuset allows.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from colod.apply.journal import Journal, JournalError, PinsRecord
from colod.cpulist import format_cpus, parse_cpus
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import cpus, files, process
from colod.host.systemd.bus import Systemd, booted
from colod.model.layout import Cgroup, is_within

# BE's pins have a record of their own, since its cpuset changes far more often than any other.
BATCH = "be"


class Allowed:
    """What each cpuset allows, as read once."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._tree = cgroups.tree("cpuset")
        self.online = cpus.online()
        self._found = {"/": self.online}

    def in_cgroup(self, path: str) -> frozenset[int]:
        if path not in self._found and self._tree:
            name = "cpuset.effective_cpus" if self._tree.v1 else "cpuset.cpus.effective"
            try:
                self._found[path] = parse_cpus(self._tree.read(path, name)) & self.online
            except OSError:
                self._found[path] = self.in_cgroup(os.path.dirname(path))
        return self._found.get(path, self.online)

    def place(self, tid: int) -> str:
        return self._cgroups.locate(tid).get(self._tree.key, "/") if self._tree else "/"

    def to_thread(self, tid: int) -> frozenset[int]:
        return self.in_cgroup(self.place(tid))


class _Pin(NamedTuple):
    started: int
    wish: frozenset[int]
    mask: frozenset[int]  # as last seen


class Pins:
    """Call `note` before a change and `settle` after it. The journal holds the wishes in between, and after."""

    def __init__(self, cgroups: Cgroups, journal: Journal, systemd: Systemd | None, name: str = "") -> None:
        self._name = name
        self._cgroups = cgroups
        self._journal = journal
        self._systemd = systemd
        self._record = journal.get(PinsRecord, "/", name)
        self._pins: dict[int, _Pin] | None = None
        self._disturbed = False
        self.problem: str | None = None

    @property
    def noted(self) -> bool:
        return self._pins is not None

    def note_again(self) -> None:
        """For undoing: does nothing unless pins are being kept."""
        if self._record:
            self.note(self._record.scope, self._record.without)

    def note(self, scope: str, without: str, change: bool = True) -> None:
        """Looks at the threads under `scope`, but not under `without`, if that is given.

        With no `change` ahead, it only learns the pins that hotplug could erase.
        """
        tree, record = self._cgroups.tree("cpuset"), self._record
        self._disturbed |= change
        if self.noted or tree is None:
            return
        scope = "/" if record and record.scope == "/" else scope
        known = {
            tid: _Pin(started, parse_cpus(wish), parse_cpus(mask))
            for tid, (started, wish, mask) in (record.pins.items() if record else ())
        }
        allowed, pins, new = Allowed(self._cgroups), {}, []
        disturbed = record is not None and (
            not record.settled or record.online != self._bounds(allowed, scope)
        )
        for path in (path for path in tree.walk(scope) if not (without and is_within(path, without))):
            tids = []
            with suppress(OSError):
                tids = tree.read(path, "tasks" if tree.v1 else "cgroup.threads").split()
            for tid in filter(None, map(int, tids)):
                with suppress(OSError):
                    mask, everywhere, pin = _mask(tid), allowed.in_cgroup(path), known.get(tid)
                    if (mask == everywhere and not pin) or (found := process.identify(tid)).kernel_thread:
                        continue
                    if pin and pin.started == found.started and _stands(pin, mask, everywhere, disturbed):
                        pins[tid] = pin._replace(mask=mask)
                    elif mask != everywhere:
                        new.append((found, mask))
        for found, mask in sorted(new, key=lambda item: (item[0].started, item[0].pid)):
            pins[found.pid] = _Pin(found.started, _inherited(found, mask, pins), mask)
        self._pins = pins
        self._disturbed |= disturbed
        self._store(scope, without, self._bounds(allowed, scope), settled=False)

    def settle(self, last: bool = False) -> None:
        """Gives each thread as much of its wish as its cpuset allows. After the `last` call, all is forgotten."""
        pins, record, disturbed, self._disturbed = self._pins, self._record, self._disturbed, False
        if pins is None or record is None:
            return
        if self._systemd and booted():
            self._systemd.ping()  # it changes cpusets after it has replied
        allowed = Allowed(self._cgroups)
        for tid, pin in list(pins.items()):
            try:
                if process.identify(tid).started != pin.started:
                    raise ProcessLookupError(tid)
                mask, everywhere = _mask(tid), allowed.to_thread(tid)
                if _stands(pin, mask, everywhere, disturbed):
                    pins[tid] = pin._replace(mask=_grant(tid, pin.wish, mask, everywhere))
                else:
                    pins[tid] = _Pin(pin.started, mask, mask)  # it has chosen anew
            except OSError:
                del pins[tid]
        if last:
            self._journal.drop(record)
            self._record = self.problem = None
        else:
            bounds = self._bounds(allowed, record.scope) if self._name == BATCH else record.online
            self._store(record.scope, record.without, bounds, settled=True)
        self._pins = None

    def _bounds(self, allowed: Allowed, scope: str) -> str:
        """If these CPUs differ from one look to the next, the kernel has reset the masks in between."""
        return format_cpus(allowed.in_cgroup(scope) if self._name == BATCH else allowed.online)

    def _store(self, scope: str, without: str, online: str, settled: bool) -> None:
        pins = {
            t: (p.started, format_cpus(p.wish), format_cpus(p.mask)) for t, p in (self._pins or {}).items()
        }
        self._record, self.problem = (
            PinsRecord(Cgroup("/"), self._name, scope, without, online, settled, pins),
            None,
        )
        try:
            self._journal.put(self._record)
        except JournalError as error:
            self.problem = str(error)


@contextmanager
def pins_carried(cgroups: Cgroups, pid: int, without: str) -> Iterator[None]:
    """Keeps one process's pins while it is moved to another cgroup, unless it comes from under `without`."""
    allowed, wishes = Allowed(cgroups), {}
    with suppress(OSError):
        for tid in process.threads(pid):
            with suppress(OSError):
                if (mask := _mask(tid)) != allowed.online:
                    place = allowed.place(tid)
                    if mask != allowed.in_cgroup(place) and not is_within(place, without):
                        wishes[tid] = mask
    yield
    for tid, wish in wishes.items():
        with suppress(OSError):
            if (mask := _mask(tid)) != wish and mask == allowed.to_thread(tid):
                _grant(tid, wish, mask, mask)


def _stands(pin: _Pin, mask: frozenset[int], everywhere: frozenset[int], disturbed: bool) -> bool:
    """Whether the thread still has that wish. Only after a disturbance is a wide mask the kernel's doing."""
    return mask == pin.mask or (disturbed and mask in (everywhere, pin.wish & everywhere))


def _grant(
    tid: int, wish: frozenset[int], mask: frozenset[int], everywhere: frozenset[int]
) -> frozenset[int]:
    if wish & everywhere and mask != wish & everywhere:
        os.sched_setaffinity(tid, wish)
        return _mask(tid)
    return mask


def _inherited(found: process.Process, mask: frozenset[int], pins: dict[int, _Pin]) -> frozenset[int]:
    """A thread that was born with a mask which a reservation had narrowed has the wish behind that mask."""
    with suppress(OSError, IndexError):
        leader = int(files.read(f"/proc/{found.pid}/status").partition("\nTgid:")[2].split(maxsplit=1)[0])
        for parent in filter(None, (pins.get(leader), pins.get(found.ppid))):
            if parent.mask == mask:
                return parent.wish
    return mask


def _mask(tid: int) -> frozenset[int]:
    return frozenset(os.sched_getaffinity(tid))
