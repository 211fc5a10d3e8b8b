"""The backend for quotas on folders."""

from collections.abc import Sequence
from pathlib import Path

from colod.apply.journal import FolderQuotaRecord, Journal
from colod.apply.kept import KeptBackend
from colod.control.space.actions import FolderQuota
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState
from colod.model.status import Problem


def quota_journal(state_dir: str | Path) -> Journal:
    """A quota stays on its disk through a reboot, so its record has to as well."""
    return Journal(Path(state_dir, "quotas"), lasting=True)


class QuotaBackend(KeptBackend):
    takes = (FolderQuota,)
    records = FolderQuotaRecord

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal)
        self._named: frozenset[str] | None = None  # the folders in the config; None stands for all
        self._too_large: dict[str, float] = {}

    def apply(self, host: HostState, feature: str, desired: Sequence[FolderQuota]) -> None:
        self._follow(host)
        super().apply(host, feature, desired)

    def maintain(self, host: HostState, now: float) -> None:
        if self._unfinished:
            self._follow(host)
            super().maintain(host, now)

    def _follow(self, host: HostState) -> None:
        self._named = frozenset(q.folder for group in host.config.groups.values() for q in group.disk_quotas)

    def sync(self, wanted: Sequence[FolderQuota]) -> list[Problem]:
        from colod.apply.quotas import folders

        problems = []
        sizes: dict[str, int | None] = {
            each.cgroup.path: None for each in self._journal.all(FolderQuotaRecord)
        }
        for folder, size in (sizes | dict(wanted)).items():
            failure = f"cannot {'set' if size else 'lift'} the quota of {folder}"
            try:
                if size:
                    folders.limit(self._journal, folder, size, self._too_large)
                else:
                    folders.lift(self._journal, folder, self._named is not None and folder not in self._named)
            except ColodError as error:
                problems.append(Problem(f"{failure}: {error.message}", error.hint))
            except OSError as error:
                problems.append(Problem(f"{failure}: {error.strerror}"))
        return problems

    @classmethod
    def undo(cls, cgroups: Cgroups, journal: Journal, systemd: Systemd, keep_standing: bool) -> list[str]:
        backend = cls(journal)
        backend._named = None if keep_standing else frozenset()
        return [problem.cause for problem in backend.sync(())] if backend._unfinished else []
