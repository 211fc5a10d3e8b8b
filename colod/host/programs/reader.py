"""Keeps the objects that the config names loaded. One that has changed on disk is loaded anew."""

import os
import time
from pathlib import Path

from colod.config.probes import Program
from colod.core.readings.programs import Metric, Programs
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.probes.counters import Owners
from colod.host.programs.loaded import Loaded
from colod.host.reader import Reader, Request
from colod.model.status import Problem
from colod.text import printable

_REST_FACTOR = 100
_RETRY_SECONDS = 60.0


class ProgramsReader(Reader[Programs]):
    def __init__(self, cgroups: Cgroups) -> None:
        self._owners = Owners(cgroups)
        self._loaded: dict[tuple[Program, object], Loaded] = {}
        self._refused: dict[tuple[Program, object], tuple[float, Problem]] = {}

    def read(self, request: Request) -> Programs:
        wanted = [(each, _version(each.object)) for each in request.host.config.probes.programs]
        for key in self._loaded.keys() - wanted:
            self._loaded.pop(key).close()
        self._refused = {
            key: each for key, each in self._refused.items() if key in wanted and request.now < each[0]
        }
        for key in wanted:
            if key not in self._loaded and key not in self._refused:
                self._load(key, request.now)
        began, metrics = time.thread_time(), list[Metric]()
        self._owners.follow(request.host)
        for loaded in self._loaded.values():
            metrics += loaded.read(self._owners)
        self.rest_seconds = (time.thread_time() - began) * _REST_FACTOR
        problems = {key[0].object: self._refused[key][1] if key in self._refused else None for key in wanted}
        return Programs(tuple(metrics), problems)

    def _load(self, key: tuple[Program, object], now: float) -> None:
        try:
            self._loaded[key] = Loaded(
                key[0], {name for each in self._loaded.values() for name in each.names}
            )
        except ColodError as error:
            cause = printable(f"{key[0].object} is not loaded: {error.message}")
            self._refused[key] = now + _RETRY_SECONDS, Problem(cause, error.hint)

    def close(self) -> None:
        self._refused = {}
        while self._loaded:
            self._loaded.popitem()[1].close()


def _version(path: str) -> object:
    """Changes with the file, and with who may write it."""
    try:
        found, above = os.stat(path), [each.stat() for each in Path(path).parents]
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns, *((each.st_uid, each.st_mode) for each in above)
