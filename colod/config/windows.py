"""The `[[windows]]` tables, and the times at which each is open."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from heapq import merge
from itertools import islice
from typing import Annotated, Any, NamedTuple

from colod.config import keys
from colod.config.keys import InvalidError, Key, Kind, Table

MAX_WINDOWS = 32
# Overlaps are looked for in so many openings of each window.
_OPENINGS_CHECKED = 400
_DAYLIGHT_SAVING = timedelta(hours=2)  # no clock is set by more
# These say what the host runs, rather than how.
_FIXED = ("version", "daemon", "windows", "containers", "history", "metrics")
_FIXED_OF_GROUPS = ("qos", "units", "match", "exclude", "take_from", "containers", "manager", "allow_users")


def _starts(calendar: str, after: datetime) -> Iterator[datetime]:
    """`after` is on the local clock. So are the results, unless the calendar names a zone."""
    from oncalendar import BaseIterator, parse_tz  # Only configs with a window pay for this import.

    head, _, last = calendar.rpartition(" ")
    zone = parse_tz(last) if head else None
    starts = (
        BaseIterator(head, after.astimezone(zone).replace(tzinfo=None))
        if zone
        else BaseIterator(calendar, after)
    )
    return (start.replace(tzinfo=zone) for start in starts)


def _calendar(raw: object) -> str:
    from oncalendar import OnCalendarError

    calendar = " ".join(keys.text(str(raw)).split())
    try:
        if next(_starts(calendar, datetime(2000, 1, 1)), None) is None:
            raise ValueError("there is no such time")
    except (OnCalendarError, OSError) as error:
        raise ValueError(str(error).lower()) from None
    return calendar


def _settings(raw: object) -> dict[str, Any]:
    if not isinstance(raw, dict) or not raw:
        raise ValueError("it sets nothing")
    named = raw["groups"] if isinstance(raw.get("groups"), dict) else {}
    groups = [each for each in named.values() if isinstance(each, dict)]
    fixed = [key for key in _FIXED if key in raw] + [
        k for k in _FIXED_OF_GROUPS for each in groups if k in each
    ]
    if fixed:
        raise ValueError(f"a window cannot change {fixed[0]}")
    for name, table in raw.items():
        # Or `colodctl observe` would not stop colod from acting.
        if isinstance(table, dict) and "observe" in table and not keys.BOOLEAN.parse(table["observe"]):
            raise ValueError(f"a window can make {name} observe, but cannot make it act")
    return raw


class Span(NamedTuple):
    """One opening of a window, in seconds since the epoch."""

    start: float
    end: float
    window: int


class Window(Table, frozen=True):
    start: Annotated[
        str,
        Key(
            Kind(_calendar, 'a time as for OnCalendar=, such as "Mon..Fri 22:00"'),
            'When the window opens, such as "Mon..Fri 22:00".',
        ),
    ]
    length: Annotated[
        float, Key(keys.DURATION.within("1s", "31d"), "How long it stays open, by the local clock.")
    ]
    set: Annotated[
        dict[str, Any],
        Key(
            Kind(_settings, 'keys such as { latency.max_slowdown = "30%" }'),
            "The keys and values that apply while it is open.",
        ),
    ]


def _spans(window: Window, index: int, now: float) -> Iterator[Span]:
    """From the one that is open, or else the next."""
    length = timedelta(seconds=window.length)
    for start in _starts(window.start, datetime.fromtimestamp(now) - length - _DAYLIGHT_SAVING):
        begins, ends = start.timestamp(), (start + length).timestamp()
        # In the hour that spring skips, the clock never shows the start, and may pass the end with it.
        if (ends := ends if ends > begins else begins + window.length) > now:
            yield Span(begins, ends, index)


def upcoming(windows: Sequence[Window], now: float) -> Span | None:
    """The window that is open, or else the next to open."""
    firsts = (next(_spans(window, index, now), None) for index, window in enumerate(windows))
    return min(filter(None, firsts), default=None)


def _local(moment: datetime) -> datetime:
    return moment.astimezone().replace(tzinfo=None) if moment.tzinfo else moment


def check_overlaps(windows: Sequence[Window], now: float) -> None:
    """Compares by the clock's face, on which windows that follow each other do so in every season."""

    def on_clock(index: int) -> Iterator[tuple[datetime, datetime, int]]:
        length, today = timedelta(seconds=windows[index].length), datetime.fromtimestamp(now)
        for start in islice(_starts(windows[index].start, today - length), _OPENINGS_CHECKED):
            yield _local(start), _local(start + length), index

    def clash(first: int, second: int, when: datetime) -> InvalidError:
        other = "it has" if first == second else f"windows[{first}] has"
        cause = f"it opens on {when:%a %F at %T}, before {other} closed"
        return InvalidError(
            ("windows", f"[{second}]", "start"), cause, "shorten or move one; windows cannot overlap"
        )

    openings = [list(on_clock(index)) for index in range(len(windows))]
    last: tuple[datetime, datetime, int] | None = None
    for opening in merge(*openings):
        if last and opening[0] < last[1]:
            raise clash(last[2], opening[2], opening[0])
        last = opening
    # A rare window, such as one night's maintenance, may lie beyond the last of a frequent one's.
    for index, own in enumerate(openings):
        if len(own) == _OPENINGS_CHECKED:
            later = [each for others in openings for each in others if each[0] > own[-1][0]]
            for start, end, other in sorted(later)[:_OPENINGS_CHECKED]:
                length = timedelta(seconds=windows[index].length)
                near = next(_starts(windows[index].start, start - length), None)
                if near and _local(near) < end:
                    raise clash(index, other, start)
