"""`oom_score_adj` on each process: the order in which the kernel kills."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from colod.apply.journal import Journal, JournalError, ScoreRecord
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import capabilities, files
from colod.host.turns import Turns
from colod.model.layout import Cgroup, lineage
from colod.model.standing import SERVICE_SCORE

_SWEEPS_IN_TURN = 8


class OomScores:
    """Children inherit the score, so a cgroup is swept when it is new, and after that only in turns.

    A score that an admin or the work itself has chosen stands.
    """

    def __init__(self, cgroups: Cgroups, journal: Journal) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._wanted: dict[Cgroup, int] = {}
        self._turns = Turns[Cgroup]()
        self._new: list[Cgroup] = []
        self._seen: dict[Cgroup, set[int]] = {}
        self._problems: dict[Cgroup, str] = {}

    @property
    def problems(self) -> list[str]:
        return list(self._problems.values())

    def sync(self, wanted: Iterable[tuple[Cgroup, int]]) -> None:
        """Sweeps the wanted cgroups, and gives the processes of all others their score back."""
        before, self._wanted = self._wanted, dict(wanted)
        for record in self._journal.all(ScoreRecord):
            if self._wanted.get(record.cgroup) != record.score:
                self.restore(record)
        fresh = [cgroup for cgroup, score in self._wanted.items() if before.get(cgroup) != score]
        self._seen = {c: seen for c, seen in self._seen.items() if self._wanted.get(c) == before.get(c)}
        self._turns.follow(self._wanted)
        # A job that is still being gathered gains processes in its first moments, so it is swept twice.
        in_turn, self._new = self._new + self._turns.next(_SWEEPS_IN_TURN), fresh
        problems = {}
        for cgroup in {*fresh, *in_turn, *self._problems} & self._wanted.keys():
            try:
                self._sweep(cgroup, self._wanted[cgroup])
            except JournalError as error:
                problems[cgroup] = str(error)
            except PermissionError:
                problems[cgroup] = f"{cgroup.path}: setting oom_score_adj needs CAP_SYS_RESOURCE"
        self._problems = problems

    def _sweep(self, cgroup: Cgroup, score: int) -> None:
        pids = set(self._cgroups.primary.pids(cgroup.path))
        found = {pid: old for pid in pids - self._seen.get(cgroup, set()) if (old := _score(pid)) is not None}
        due = {pid: old for pid, old in found.items() if _is_replaced(old, score, cgroup)}
        record = self._journal.get(ScoreRecord, cgroup.path)
        if due:
            usual = record.usual if record else Counter(due.values()).most_common(1)[0][0]
            known = record.originals if record else {pid: old for pid, old in found.items() if old == score}
            originals = {pid: old for pid, old in (known | due).items() if pid in pids and old != usual}
            self._journal.put(ScoreRecord(cgroup, "", score, usual, originals))
        for pid in due:
            with suppress(FileNotFoundError, ProcessLookupError):
                _write(pid, score, sets_floor=score < 0)
        # A child forked before its parent was changed shows up as unseen in the next sweep.
        self._seen[cgroup] = pids

    def restore(self, record: ScoreRecord) -> None:
        if self._cgroups.primary.inode(record.cgroup.path) == record.cgroup.inode:
            for pid in self._cgroups.primary.pids(record.cgroup.path):
                _give_back(pid, record)
        self._journal.drop(record)

    def release(self, pid: int, path: str) -> None:
        """Gives back the score of one process that is leaving the cgroup at `path`."""
        for level in lineage(path):
            if record := self._journal.get(ScoreRecord, level):
                _give_back(pid, record)
                self._seen.get(record.cgroup, set()).discard(pid)


def _is_replaced(old: int, score: int, cgroup: Cgroup) -> bool:
    """A process that was moved into BE may have its score from a user's systemd, or from a service's class."""
    inherited = score > 0 and cgroup.owned and (0 < old < score or old == SERVICE_SCORE)
    return old == 0 or inherited


def _write(pid: int, score: int, sets_floor: bool) -> None:
    """A write with CAP_SYS_RESOURCE also becomes the lowest score that the process and its children can choose."""
    file = f"/proc/{pid}/oom_score_adj"
    with suppress(PermissionError):  # the score is below that floor
        if not sets_floor:
            with capabilities.without(capabilities.SYS_RESOURCE):
                return files.write(file, str(score))
    return files.write(file, str(score))


def _give_back(pid: int, record: ScoreRecord) -> None:
    if _score(pid) == record.score:
        with suppress(OSError):
            _write(pid, record.originals.get(pid, record.usual), sets_floor=record.score < 0)


def _score(pid: int) -> int | None:
    try:
        return int(files.read(f"/proc/{pid}/oom_score_adj"))
    except OSError:
        return None
