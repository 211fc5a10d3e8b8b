"""Remembers where groups were placed, so that a restart or a reboot puts them in the same place."""

from pathlib import Path

import msgspec
import structlog

from colod.control.cores.placement import Choice
from colod.storage import replace_file

FORMAT_VERSION = 1

log = structlog.get_logger()


class _Header(msgspec.Struct):
    version: int


class _File(_Header):
    groups: dict[str, Choice]


class Store:
    def __init__(self, state_dir: Path) -> None:
        self.choices: dict[str, Choice] = {}
        self.problem: str | None = None
        self._file = state_dir / "placement.json"
        self._newer = False
        try:
            data = self._file.read_bytes()
            self._newer = msgspec.json.decode(data, type=_Header).version > FORMAT_VERSION
            if not self._newer:
                self.choices = msgspec.json.decode(data, type=_File).groups
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            log.warning(
                "cannot read the stored placement; placing anew", file=str(self._file), cause=str(error)
            )
        self._stored = self.choices

    def save(self) -> None:
        """Writes `choices` if they have changed. A file from a newer colod is left for that."""
        self.problem = None
        if self.choices == self._stored:
            return
        if self._newer:
            self.problem = f"{self._file} is from a newer colod, so a restart may move groups"
            return
        try:
            replace_file(self._file, msgspec.json.encode(_File(FORMAT_VERSION, self.choices)))
            self._stored = self.choices
        except OSError as error:
            self.problem = f"cannot write {self._file} ({error.strerror}), so a restart may move groups"
