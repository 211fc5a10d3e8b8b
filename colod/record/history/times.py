"""Reads the times that people give for a range."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from time import tzname
from typing import NamedTuple

from colod.config.quantities import AmbiguousError, duration
from colod.errors import UsageError

_HINT = 'write a time ago such as 2h, or a local time such as 14:30, "yesterday 22:00" or "2026-03-01 14:30"'
_LATEST = 2.5e11  # within what every date function takes
_LONGEST_WAIT = 8 * 366  # days from one 29 February to the next
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_MONTHS = "january february march april may june july august september october november december"
_ISO = re.compile(
    r"(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})[t _](?P<hour>[0-9]{2})(?P<rest>(?::[0-9]{2}){0,2})"
    r"(?:(?<=:..:..)[.,](?P<part>[0-9]+))?(?P<zone>z|[+-][0-9:]+|)"
)
_CLOCK = re.compile(
    r"(?<![^ ])(?:at )?(?P<hour>[0-9]{1,2})(?=:| ?[ap]m)(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?)?"
    r"(?: ?(?P<half>[ap]m))?(?: ?(?P<zone>[+-][0-9]{2}(?::?[0-9]{2})?|z|utc|gmt))?(?![^ ])"
)


class Range(NamedTuple):
    """Seconds since the epoch."""

    since: float
    until: float


def moment(text: str, now: float) -> float:
    """What could be several moments is the latest that is past."""
    words = " ".join(text.lower().replace(", ", " ").split())
    if words == "now":
        return now
    if re.fullmatch(r"@[0-9]+(\.[0-9]+)?|[0-9]{10}(\.[0-9]+)?", words):
        return float(words.removeprefix("@"))
    if iso := _ISO.fullmatch(words):
        whole = _on_calendar(f"{iso['day']} {iso['hour']}{iso['rest'] or ':00'}{iso['zone']}", now)
        if whole is not None:
            return whole + float(f"0.{iso['part'] or 0}")
    if (found := _on_calendar(words, now)) is not None:
        return found
    length = re.sub(r"^an? ", "1 ", re.sub(r"^(now ?)?- ?| ?ago$", "", words))
    if not length[-1:].isalpha():
        raise ValueError("it has no unit")
    return now - duration(length)


def _on_calendar(words: str, now: float) -> float | None:
    """A day, a time of day, or both in either order."""
    words = re.sub(r"\bnoon\b", "12:00", words)
    clock, zone, day = time(), None, words
    if found := _CLOCK.search(words):
        clock, day = _clock(found), f"{words[: found.start()]} {words[found.end() :]}"
        day, _, last = day.strip().rpartition(" ") if not found["zone"] else (day, "", "")
        zone = _zone(found["zone"] or last, now)
        day = day if zone else f"{day} {last}"
    elif not words:
        return None
    moment = None
    for each in _days(" ".join(day.split()), datetime.fromtimestamp(now, zone).date()):
        if (moment := datetime.combine(each, clock, zone).timestamp()) <= now:
            break
    return moment


def _clock(found: re.Match[str]) -> time:
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("am and pm go with the hours from 1 to 12")
        hour = hour % 12 + 12 * (found["half"] == "pm")
    return time(hour, minute, second)


def _zone(word: str, now: float) -> tzinfo | None:
    """An offset, UTC, or a name that this host's own zone has in summer or winter. None for any other word."""
    if word in ("z", "utc", "gmt"):
        return timezone.utc
    if re.fullmatch(r"[+-][0-9:]+", word):
        return datetime.strptime(word.ljust(5, "0"), "%z").tzinfo
    if word.upper() in tzname:
        seasons = (datetime.fromtimestamp(now - days * 86400).astimezone() for days in range(0, 366, 30))
        return next((each.tzinfo for each in seasons if each.tzname() == word.upper()), None)
    return None


def _days(words: str, today: date) -> Iterator[date]:
    """The days that the words can mean, the latest first."""
    past = (today - timedelta(days) for days in range(_LONGEST_WAIT))
    first, _, rest = words.removeprefix("last ").partition(" ")
    if not words:
        yield from past
    elif words in _NAMED_DAYS:
        yield today + timedelta(_NAMED_DAYS[words])
    elif (weekday := _position(first, _WEEKDAYS)) is not None:
        days = _days(rest, today) if rest else past
        yield from (d for d in days if d.isoweekday() == weekday and (d != today or words[:5] != "last "))
    elif found := re.fullmatch(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})", words):
        yield date(*map(int, found.group(1, 3, 4)))
    elif found := re.fullmatch(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4})", words):
        yield _year_last(*map(int, found.group(1, 3, 4)))
    elif found := re.fullmatch(r"(?:([a-z]+) ([0-9]{1,2})|([0-9]{1,2}) ([a-z]+))(?: ([0-9]{4}))?", words):
        month, day = _position(found[1] or found[4], _MONTHS), int(found[2] or found[3])
        if month and found[5]:
            yield date(int(found[5]), month, day)
        elif month:
            yield from (each for each in past if (each.month, each.day) == (month, day))


def _position(word: str, names: str) -> int | None:
    """From 1, for a name or at least its first three letters."""
    return next(
        (n for n, name in enumerate(names.split(), 1) if len(word) > 2 and name.startswith(word)), None
    )


def _year_last(first: int, second: int, year: int) -> date:
    month, day = sorted((first, second))
    if month != day <= 12:
        readings = (f"{year}-{one:02}-{other:02}" for one, other in ((second, first), (first, second)))
        raise AmbiguousError("either the day or the month could come first", *readings)
    return date(year, month, day)


def _flag(name: str, text: str, now: float) -> float:
    cause = f"--{name}: cannot read {text[:80]!r} as a time"
    try:
        if (found := moment(text, now)) < _LATEST:
            return max(0.0, found)
    except AmbiguousError as error:
        raise UsageError(f"{cause}: {error}", error.hint) from None
    except (ValueError, OverflowError, OSError):
        pass
    raise UsageError(cause, _HINT)


def time_range(since: str | None, until: str | None, now: float, usual: float) -> Range:
    """Without `since`, the range is `usual` seconds long."""
    end = now if until is None else _flag("until", until, now)
    start = max(0.0, end - usual) if since is None else _flag("since", since, now)
    if start >= end:
        cause = "--since is not in the past" if until is None else "--since is not before --until"
        raise UsageError(cause, "a time such as 2h counts back from now")
    return Range(start, end)
