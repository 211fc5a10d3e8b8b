"""Works out which config is in force: the files' own, or that with the open window's values."""

import math
import time

from colod.config import Config
from colod.config.convert import overlay
from colod.config.windows import Span, upcoming
from colod.events import Events

# The date or the time zone may have been set meanwhile.
_RECHECK_SECONDS = 60.0


class Windows:
    """For the reconciler's thread, but any may read `span`."""

    def __init__(self, events: Events) -> None:
        self.span: Span | None = None  # of the window whose values are in force
        self._events = events
        self._checked = -math.inf, -math.inf  # nothing opens or closes between these times

    def find(self, base: Config) -> tuple[Config, Span | None]:
        """The config for this moment, and the window that is open."""
        time.tzset()
        span = upcoming(base.windows, now := time.time())
        change = math.inf if span is None else span.end if span.start <= now else span.start
        self._checked = now, min(change, now + _RECHECK_SECONDS)
        if span is None or span.start > now:
            return base, None
        return overlay(base, base.windows[span.window].set)[0] or base, span

    def seconds_left(self) -> float:
        """Until `find` has to be asked again."""
        (since, until), now = self._checked, time.time()
        return max(0.0, until - now) if now >= since else 0.0

    def entered(self, base: Config, span: Span | None) -> None:
        """Notes that what `find` gave is in force."""
        before, self.span = self.span, span
        if before and before != span:
            self._events.record("window.close", f"windows[{before.window}] has closed", window=before.window)
        if span and before != span:
            until = time.strftime("%F %T", time.localtime(span.end))
            message = f"windows[{span.window}] ({base.windows[span.window].start}) is open until {until}"
            self._events.record("window.open", message, window=span.window, until=span.end)
