"""Keeps a watcher on each engine that the config calls for. For the reconciler's thread, which it never blocks.

No other engine is asked, since connecting starts one that is socket-activated.
"""

import glob
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

from colod.config import Config
from colod.groups.members.units import is_glob
from colod.host.cgroups.mounts import Cgroups
from colod.host.engines.watcher import View, Watcher
from colod.worker import Worker

MOST_ENGINES = 32
_SEARCH_SECONDS = 4.0


class Fleet:
    def __init__(self, cgroups: Cgroups, changed: Callable[[], None]) -> None:
        self._cgroups = cgroups
        self._changed = changed
        self._watchers: dict[str, Watcher] = {}  # by socket; replaced whole
        self._timeout = 0.0
        self._searcher = Worker("engines")
        self._found: dict[str, list[str]] = {}  # by glob; replaced whole
        self._search_due = 0.0
        self.left_out = 0

    @property
    def views(self) -> list[View]:
        """For any thread."""
        return [watcher.view for watcher in self._watchers.values()]

    def follow(self, config: Config) -> None:
        patterns, timeout = config.engine_sockets(), config.containers.timeout
        globs, found = list(filter(is_glob, patterns)), self._found
        if globs and time.monotonic() >= self._search_due:
            self._search_due = time.monotonic() + _SEARCH_SECONDS
            self._searcher.submit(partial(self._search, globs), "search")
        wanted = dict.fromkeys(pattern for pattern in patterns if pattern not in globs)
        # An engine that takes its socket away when it stops may leave containers running.
        kept = [view.socket for view in self.views if globs and self._is_occupied(view, globs)]
        wanted |= dict.fromkeys([*kept, *(path for pattern in globs for path in found.get(pattern, ()))])
        self.left_out, watchers = max(0, len(wanted) - MOST_ENGINES), {}
        for path in list(wanted)[:MOST_ENGINES]:
            watcher = self._watchers.get(path)
            if watcher is None or timeout != self._timeout:
                known = watcher.view if watcher else View(path)
                watcher = Watcher(known, timeout, config.daemon.rescan, self._cgroups, self._changed)
            watcher.rescan = config.daemon.rescan
            watchers[path] = watcher
        for path, watcher in self._watchers.items():
            if watchers.get(path) is not watcher:
                watcher.stop()
        self._watchers, self._timeout = watchers, timeout

    def _is_occupied(self, view: View, globs: list[str]) -> bool:
        named = any(fnmatchcase(view.socket, pattern) for pattern in globs)
        return named and any(each.path and self._cgroups.primary.has(each.path) for each in view.containers)

    def _search(self, globs: list[str]) -> None:
        """A glob leads through users' folders, where a look can hang."""
        if (found := {pattern: sorted(glob.glob(pattern)) for pattern in globs}) != self._found:
            self._found = found
            self._changed()

    def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.stop()
