"""Reads the flags for a job's retries, deadline and promotion."""

import re
import time
from typing import Any

from colod.config import deadline, keys
from colod.config.groups import MAX_RETRIES
from colod.config.keys import Kind
from colod.config.quantities import AmbiguousError
from colod.errors import UsageError
from colod.record.history.times import moment


def _deadline(raw: object) -> float:
    text, now = re.sub(r"^(in |\+)", "", str(raw).strip().lower()), time.time()
    try:
        return deadline.parse(text).after(now)
    except AmbiguousError:
        raise
    except ValueError:
        found = moment(text, now)
    if found <= now and re.fullmatch(r"(at )?([0-9:]+ ?[ap]m|noon|[0-9:]+ \S+)", text):
        found = moment(text, now + 86400)  # a time of day is the next, not the last
    elif found <= now and re.match(r"mon|tue|wed|thu|fri|sat|sun", text) and not re.search(r"[-/.]", text):
        found = moment(text, now + 7 * 86400)
    if found <= now:
        raise ValueError(f"that is in the past, at {time.strftime('%F %T', time.localtime(found))}")
    if found > now + deadline.LONGEST_SECONDS:
        raise ValueError("it is more than a year away")
    return found


_KINDS = {
    "retry": keys.COUNT.within(0, MAX_RETRIES),
    "deadline": Kind(_deadline, 'a time such as 06:00, 2h or "tomorrow 06:00"'),
    "for": keys.DURATION.within("0s", "366d"),
}


def read(flag: str, text: str) -> Any:
    try:
        return _KINDS[flag].parse(text)
    except (ValueError, OverflowError, OSError) as error:
        hint = error.hint if isinstance(error, AmbiguousError) else f"write {_KINDS[flag].hint}"
        raise UsageError(f"--{flag}: cannot use {text[:80]!r}: {error}", hint) from None
