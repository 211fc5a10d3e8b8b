"""resctrl groups of colod's own. It never writes to the default group's schemata, nor into another's group."""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress

from colod.apply.journal import Journal, JournalError, ResctrlRecord
from colod.control.resctrl.controller import Allocation
from colod.core.readings.resctrl import Allotted, ResctrlGroups
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files
from colod.model.layout import Cgroup
from colod.model.schemata import Schemata, difference, format_schemata, parse_schemata
from colod.model.status import KEEPS_TRYING, Problem

_NOT_GROUPS = ("info", "mon_data", "mon_groups")


class OwnGroups:
    """For one thread. Threads inherit their group, so a sweep has only to catch those that came or went."""

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._cgroups = cgroups
        self._journal = journal

    def sync(self, wanted: Mapping[str, Allocation]) -> ResctrlGroups:
        """Makes the groups at these paths, in order, and removes colod's others."""
        problems = [
            Problem(problem)
            for record in self._journal.all(ResctrlRecord)
            if record.cgroup.path not in wanted and (problem := _remove(self._journal, record))
        ]
        outcomes = {}
        for path, allocation in wanted.items():
            try:
                self._make(path)
                outcomes[path] = Allotted(_allot(path, allocation.schemata), *self._fill(path, allocation))
            except ColodError as error:
                problems.append(Problem(error.message, error.hint or KEEPS_TRYING))
            except OSError as error:
                problems.append(Problem(f"cannot keep up {path}: {_cause(path, error)}"))
        return ResctrlGroups(outcomes, tuple(problems))

    def _make(self, path: str) -> None:
        record = ResctrlRecord(Cgroup(path, owned=True), "")
        if os.path.isdir(path):
            if not self._journal.get(ResctrlRecord, path):
                raise ColodError(
                    f"{path} exists, and colod did not make it", "remove it, or change daemon.prefix"
                )
            return
        self._journal.put(record)
        try:
            os.mkdir(path)
        except OSError as error:
            self._journal.drop(record)
            full = error.errno == errno.ENOSPC
            remedy = "remove an unused resctrl group, or give fewer classes a share" if full else KEEPS_TRYING
            raise ColodError(f"cannot make {path}: {_cause(path, error)}", remedy) from None

    def _fill(self, path: str, allocation: Allocation) -> tuple[int, int]:
        if self._journal.sealed:
            raise JournalError("colod is stopping")
        root = os.path.dirname(path)
        # In this order, a thread that is born between the two reads is not taken for one that has left.
        inside = _tasks(path)
        members = {tid for cgroup in allocation.cgroups for tid in self._cgroups.primary.tids(cgroup)}
        foreign = members & self._held_by_others(root) if members - inside else set()
        for tid in inside - members:
            _move(root, tid)
        for tid in members - inside - foreign:
            _move(path, tid)
        return len(members - foreign), len(foreign)

    def _held_by_others(self, root: str) -> set[int]:
        """A move would also take a thread out of a group that only monitors it."""
        groups = [f"{root}/{name}" for name in files.names(root) if name not in _NOT_GROUPS]
        groups += [f"{root}/mon_groups/{name}" for name in files.names(f"{root}/mon_groups")]
        held: set[int] = set()
        for group in groups:
            if not self._journal.get(ResctrlRecord, group):
                with suppress(FileNotFoundError, NotADirectoryError):
                    held |= _tasks(group)
        return held


def _allot(path: str, wanted: Schemata) -> Schemata:
    file = f"{path}/schemata"
    shown = parse_schemata(files.read(file))
    if changes := difference(wanted, shown):
        text = format_schemata(changes)
        try:
            files.write(file, text)
        except OSError as error:
            cause = f"the kernel refused {' '.join(text.split())} in {file}: {_cause(path, error)}"
            raise ColodError(cause, KEEPS_TRYING) from None
        shown = parse_schemata(files.read(file))
        if wrong := difference(wanted, shown):
            raise ColodError(f"{file} did not take {' '.join(format_schemata(wrong).split())}", KEEPS_TRYING)
    return shown


def _tasks(group: str) -> set[int]:
    return set(map(int, files.read(f"{group}/tasks").split()))


def _move(group: str, tid: int) -> None:
    with suppress(ProcessLookupError):
        files.write(f"{group}/tasks", str(tid))


def _cause(path: str, error: OSError) -> str:
    """resctrl explains its last refusal in a file."""
    with suppress(OSError):
        if (status := files.read(f"{os.path.dirname(path)}/info/last_cmd_status").strip()) != "ok":
            return f"{error.strerror} ({status})"
    return str(error.strerror)


def _remove(journal: Journal, record: ResctrlRecord) -> str | None:
    """The kernel hands the group's threads back to the default group."""
    try:
        os.rmdir(record.cgroup.path)
    except FileNotFoundError:
        pass
    except OSError as error:
        return f"cannot remove {record.cgroup.path}: {error.strerror}"
    journal.drop(record)
    return None


def undo_all(journal: Journal) -> list[str]:
    """Returns what could not be undone."""
    return [problem for record in journal.all(ResctrlRecord) if (problem := _remove(journal, record))]
