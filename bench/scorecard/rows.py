"""What the scorecard is made of: sections, each with the parts that measure it and the rows that follow from them."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

LONGEST_MINUTES = 45
_SIGNS = {"at most": operator.le, "at least": operator.ge, "below": operator.lt}


class Part(NamedTuple):
    minutes: int  # about
    measure: Callable[[], Any]  # what it returns is stored as JSON


class Row(NamedTuple):
    figure: str
    target: str
    colod: str
    rival: str
    interval: str
    met: bool | None  # None without a target


class Section(NamedTuple):
    name: str
    title: str
    parts: Mapping[str, Part]
    rows: Callable[[Mapping[str, Any]], Iterable[Row]]  # is given each part's result, by name
    benches: tuple[str, ...] = ()  # the folders under bench/ that its parts run


def row(
    figure: str,
    form: str,
    values: Sequence[float],
    target: tuple[str, float] | None = None,
    rivals: Mapping[str, Sequence[float]] | None = None,
    best: Callable[..., str] = min,
) -> Row:
    """`values` has one number for each run, and their median is the figure. `best` chooses among the rivals."""

    def show(value: float) -> str:
        return "never" if value == math.inf else form.format(value)

    middle, rival = median(values), ""
    if rivals:
        name = best(rivals, key=lambda name: median(rivals[name]))
        rival = f"{show(median(rivals[name]))} ({name})"
    interval = (
        f"{show(min(values))} to {show(max(values))} in {len(values)} runs" if values[1:] else "one run"
    )
    if target is None:
        return Row(figure, "", show(middle), rival, interval, None)
    sign, bound = target
    return Row(figure, f"{sign} {show(bound)}", show(middle), rival, interval, _SIGNS[sign](middle, bound))


def or_never(times: Iterable[float | None]) -> list[float]:
    """What did not happen within its run counts against the figure."""
    return [math.inf if each is None else each for each in times]


def count(figure: str, found: int, among: str, most: int | None = None, rival: str = "") -> Row:
    """A total over many runs."""
    target = "" if most is None else f"at most {most}" if most else "none"
    return Row(figure, target, str(found), rival, f"in {among}", None if most is None else found <= most)
