"""Keeps the forecast's histograms across restarts."""

from functools import partial
from pathlib import Path

import msgspec

from colod.apply.backend import Backend
from colod.control.capacity.controller import SaveForecast
from colod.control.capacity.forecast import NOTHING, Peaks
from colod.events import Events
from colod.model.layout import HostState
from colod.model.status import Problem
from colod.storage import read_or_set_aside, replace_file
from colod.worker import Worker

_CLOSE_SECONDS = 2.0


class ForecastStore(Backend):
    """Without a folder, nothing is kept."""

    takes = (SaveForecast,)

    def __init__(self, folder: Path | None, events: Events) -> None:
        self._problem: str | None = None
        self._file = folder / "forecast.json" if folder else None
        self._events = events
        self._writer = Worker("forecast")

    def load(self) -> Peaks:
        try:
            return (self._file and read_or_set_aside(self._file, Peaks)) or NOTHING
        except ValueError as error:
            self._events.record("forecast.reset", f"{error}, and the forecast starts anew", level="warning")
            return NOTHING

    def do(self, host: HostState, action: SaveForecast) -> None:
        if self._file:
            self._writer.submit(partial(self._write, self._file, action.peaks), "save")

    def problems(self, feature: str) -> list[Problem]:
        cause = f"a restart would lose the forecast: {self._problem}"
        return [Problem(cause, "make daemon.state_dir writable")] if self._problem else []

    def close(self) -> None:
        self._writer.wait(_CLOSE_SECONDS)

    def _write(self, file: Path, peaks: Peaks) -> None:
        try:
            replace_file(file, msgspec.json.encode(peaks), durable=True)
            self._problem = None
        except OSError as error:
            self._problem = f"cannot write {file}: {error.strerror}"
