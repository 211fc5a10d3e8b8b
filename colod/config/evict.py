"""The `[evict]` table."""

import shlex
from typing import Annotated

from colod.config.keys import DURATION, MAX_LIST, PATH, PERCENT, FeatureTable, InvalidError, Key, Kind, choice
from colod.enums import StrEnum


class OnStarvation(StrEnum):
    WAIT = "wait"
    FREEZE = "freeze"
    EVICT = "evict"


def _command(raw: object) -> tuple[str, ...]:
    words = shlex.split(raw) if isinstance(raw, str) else raw
    if not isinstance(words, list) or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise ValueError("it is neither text nor a list of texts")
    if len(words) > MAX_LIST:
        raise ValueError(f"it has more than {MAX_LIST} entries")
    return (PATH.parse(words[0]), *words[1:]) if words else ()


COMMAND = Kind(_command, 'a program\'s full path and its arguments, such as ["/usr/bin/logger", "evicted"]')
GRACE = DURATION.within("0s", "1h")
_MARK = PERCENT.within(1, 100)
_WINDOW = DURATION.within("1s", "24h")


class Evict(FeatureTable, frozen=True):
    high_percent: Annotated[float, Key(_MARK, "Eviction starts when this share of memory is in use.")] = 94.0
    low_percent: Annotated[float, Key(_MARK, "Eviction stops when memory use is down to this.")] = 90.0
    critical_percent: Annotated[
        float, Key(_MARK, "From this memory use on, jobs are killed with no grace period.")
    ] = 97.0
    stall_percent: Annotated[
        float, Key(_MARK, "A job is evicted when a service waits for memory this share of the time.")
    ] = 20.0
    stall_window: Annotated[float, Key(_WINDOW, "How long the service's waiting must last first.")] = 20.0
    on_starvation: Annotated[
        OnStarvation, Key(choice(OnStarvation), "What happens to jobs while BE is starved of CPU.")
    ] = OnStarvation.WAIT
    starvation_percent: Annotated[
        float,
        Key(
            PERCENT.within(1, 90),
            "BE is starved while it may use less than this share of the CPU that it wants.",
        ),
    ] = 30.0
    starvation_window: Annotated[
        float, Key(_WINDOW, "How long BE must be starved before `on_starvation` applies.")
    ] = 60.0
    max_freeze: Annotated[float, Key(_WINDOW, "The longest that a starved job stays frozen.")] = 600.0
    grace: Annotated[float, Key(GRACE, "The time between SIGTERM and SIGKILL.")] = 10.0
    hook: Annotated[tuple[str, ...], Key(COMMAND, "A program to run as root before each eviction.")] = ()
    hook_timeout: Annotated[
        float, Key(DURATION.within("100ms", "10min"), "The hook is killed after this long.")
    ] = 5.0

    def __post_init__(self) -> None:
        order = "keep low_percent < high_percent <= critical_percent"
        if self.low_percent >= self.high_percent:
            cause = f"it ({self.low_percent:g}%) must be below high_percent ({self.high_percent:g}%)"
            raise InvalidError("low_percent", cause, order)
        if self.high_percent > self.critical_percent:
            cause = f"it ({self.high_percent:g}%) is above critical_percent ({self.critical_percent:g}%)"
            raise InvalidError("high_percent", cause, order)
