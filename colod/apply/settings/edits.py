"""Lets an admin's edit of a unit file take effect where one of colod's runtime drop-ins would hide it."""

import os
import time
from contextlib import suppress
from pathlib import Path

from colod.apply.journal import Journal, PropertyRecord
from colod.host.systemd.bus import Systemd
from colod.model.settings import UINT64_MAX

# The properties that systemd still reads under an older name.
_OLD_NAMES = {"MemoryMax": "MemoryLimit", "CPUWeight": "CPUShares", "IOWeight": "BlockIOWeight"}


class Edits:
    """For the reconciler's thread."""

    def __init__(self, systemd: Systemd, journal: Journal) -> None:
        self._systemd = systemd
        self._journal = journal
        self._looked_at = time.time()

    def uncover(self) -> None:
        """Call it after systemd has reloaded, and set the properties again afterwards.

        Only systemd can say what a unit's files amount to. So it reads them once more, without colod's drop-ins.
        """
        now, by_unit = time.time(), dict[str, list[PropertyRecord]]()
        for record in self._journal.all(PropertyRecord):
            if record.drop_in and not record.cgroup.owned:
                by_unit.setdefault(record.cgroup.unit or "", []).append(record)
        hiding = [record for unit, records in by_unit.items() for record in self._hiding(unit, records)]
        self._looked_at = now
        for record in hiding:
            Path(record.drop_in or "").unlink(missing_ok=True)
        if hiding:
            self._systemd.call("Reload", "")

    def _hiding(self, unit: str, records: list[PropertyRecord]) -> list[PropertyRecord]:
        """Those whose directive an edited file has, or may have had."""
        paths = [
            self._systemd.load(unit, "FragmentPath", "Unit"),
            *self._systemd.load(unit, "DropInPaths", "Unit"),
        ]
        edited = []
        for path in paths:
            with suppress(OSError):
                if "/system.control/" not in path and os.stat(path).st_ctime >= self._looked_at:
                    edited.append(Path(path).read_text(errors="replace"))
        return [record for record in records if any(_may_set(text, record) for text in edited)]


def _may_set(text: str, record: PropertyRecord) -> bool:
    directive = Path(record.drop_in or "").stem.removeprefix("50-")
    was_set = record.signature == "t" and record.original not in (0, UINT64_MAX)
    return was_set or directive in text or _OLD_NAMES.get(directive, directive) in text
