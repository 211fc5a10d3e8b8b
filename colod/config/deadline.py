"""A group's `deadline`."""

import re
from datetime import datetime, time, timedelta

import msgspec

from colod.config.keys import Kind
from colod.config.quantities import AmbiguousError, duration

LONGEST_SECONDS = 366 * 86400


class Deadline(msgspec.Struct, frozen=True):
    """A length of time from a job's start, or the next time that the local clock shows `clock`."""

    seconds: float = 0.0
    clock: time | None = None

    def after(self, start: float) -> float:
        """Both are seconds since the epoch."""
        if self.clock is None:
            return start + self.seconds
        today = datetime.combine(datetime.fromtimestamp(start), self.clock)
        return next(moment for days in range(3) if (moment := (today + timedelta(days)).timestamp()) > start)


def parse(raw: object) -> Deadline:
    if isinstance(raw, time):
        return Deadline(clock=raw)
    text = str(raw).strip().lower()
    if found := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", text):
        return Deadline(clock=time(int(found[1]), int(found[2]), int(found[3] or 0)))
    if re.fullmatch(r"[0-9]{4}-.*", text):
        raise ValueError("a date would soon be in the past for every later job")
    if found := re.fullmatch(r"([01]?[0-9]|2[0-3])(?:\.?([0-5][0-9]))?", text):
        clock = f"{int(found[1]):02}:{found[2] or '00'}"
        raise AmbiguousError("it could be a time of day or a length of time", clock, f"{text}h", f"{text}s")
    if not 1 <= (seconds := duration(raw)) <= LONGEST_SECONDS:
        raise ValueError("it is not between a second and a year")
    return Deadline(seconds)


DEADLINE = Kind(parse, 'a time of day such as "06:00", or a length of time such as "2h"')
