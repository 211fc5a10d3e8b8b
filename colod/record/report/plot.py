"""Draws figures over time as SVG. A gap in the record stays a gap."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from colod.record.history.query import round_step
from colod.record.history.times import Range
from colod.record.report.markup import Markup, tag

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 84, 24, 14, 24
_TIME_LABELS = 8


class Point(NamedTuple):
    at: float
    seconds: float
    value: float | None


class Series(NamedTuple):
    label: str
    colour: str  # a variable of the style sheet
    points: Sequence[Point]
    kind: str = "line"  # or "dashed", or "area"; areas are stacked, and must have the same times


class Mark(NamedTuple):
    at: float
    text: str


class _Axes:
    def __init__(self, span: Range, height: int, levels: list[float], log: bool) -> None:
        self.span, self.height, self.levels = span, height, levels
        self._scale: Callable[[float], float] = math.log10 if log else float

    def x(self, at: float) -> float:
        share = (at - self.span.since) / (self.span.until - self.span.since)
        return round(_LEFT + min(1.0, max(0.0, share)) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(self, value: float) -> float:
        low, high = self._scale(self.levels[0]), self._scale(self.levels[-1])
        share = (self._scale(max(value, self.levels[0])) - low) / (high - low)
        return round(_TOP + (1 - min(1.0, share)) * (self.height - _TOP - _BOTTOM), 1)

    def path(self, run: Sequence[Point]) -> list[str]:
        """Steps: each value holds until the next."""
        ends = [point.at for point in run[1:]] + [run[-1].at + run[-1].seconds]
        return [
            f"{self.x(at):g},{self.y(point.value or 0.0):g}"
            for point, end in zip(run, ends, strict=True)
            for at in (point.at, end)
        ]


def _levels(values: list[float], log: bool, binary: bool) -> list[float]:
    top = max(values, default=0.0) or 1.0
    if log:
        low = math.floor(math.log10(max(1.0, min(values, default=1.0))))
        return [10.0**power for power in range(low, max(low + 1, math.ceil(math.log10(top))) + 1)]
    unit = 2.0 ** math.floor(math.log2(top / 5)) if binary else 10.0 ** math.floor(math.log10(top / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 5 >= top * 0.99)
    return [step * count for count in range(math.ceil(top * 0.99 / step) + 1)]


def _runs(points: Iterable[Point]) -> Iterator[list[Point]]:
    run: list[Point] = []
    for point in points:
        if run and (point.value is None or not 0 <= point.at - run[-1].at <= 1.5 * run[-1].seconds):
            yield run
            run = []
        if point.value is not None:
            run.append(point)
    if run:
        yield run


def _stacked(series: Sequence[Series]) -> list[Series]:
    areas, base = [], None
    for each in series:
        if each.kind == "area":
            below = base or [Point(0, 0, 0.0)] * len(each.points)
            base = [
                point._replace(value=(point.value or 0.0) + (under.value or 0.0))
                for point, under in zip(each.points, below, strict=True)
            ]
            areas.append(each._replace(points=base))
    # Each area reaches down to zero, so the tallest is drawn first.
    return [*reversed(areas), *(each for each in series if each.kind != "area")]


def _grid(axes: _Axes, spell: Callable[[float], str]) -> Iterator[Markup]:
    for level in axes.levels:
        y = axes.y(level)
        yield tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y, class_="grid")
        yield tag("text", spell(level), x=_LEFT - 8, y=y + 4, text_anchor="end")
    since, until = axes.span
    step, zone = round_step((until - since) / _TIME_LABELS), time.localtime(since).tm_gmtoff
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 21600 else "%a %H:%M" if step < 86400 else "%b %d"
    for count in range(math.ceil((since + zone) / step), math.floor((until + zone) / step) + 1):
        at = count * step - zone
        yield tag(
            "text",
            time.strftime(form, time.localtime(at)),
            x=axes.x(at),
            y=axes.height - 6,
            text_anchor="middle",
        )


def plot(
    title: str,
    span: Range,
    series: Sequence[Series],
    spell: Callable[[float], str],
    *,
    marks: tuple[str, Sequence[Mark]] = ("", ()),
    top: float = 0.0,
    log: bool = False,
    binary: bool = False,
    height: int = 200,
) -> Markup:
    """`marks` has a label and the moments to flag. The axis reaches at least `top`."""
    series = [each for each in series if any(point.value for point in each.points)]
    drawn = _stacked(series)
    values = [point.value for each in drawn for point in each.points if point.value]
    axes = _Axes(span, height, _levels(values + [top] * bool(top), log, binary), log)
    shapes = list(_grid(axes, spell))
    for each in drawn:
        for run in _runs(each.points):
            corners, style = axes.path(run), f"--c:var(--{each.colour})"
            if each.kind == "area":
                floor = [f"{corner.partition(',')[0]},{axes.y(0):g}" for corner in (corners[-1], corners[0])]
                corners += floor
            shapes.append(
                tag(
                    "polyline",
                    tag("title", each.label),
                    points=" ".join(corners),
                    class_=each.kind,
                    style=style,
                )
            )
    for mark in marks[1]:
        outline = f"M{axes.x(mark.at):g},{_TOP} l-5,-10 h10 z V{height - _BOTTOM}"
        shapes.append(tag("path", tag("title", mark.text), d=outline, class_="mark"))
    keys = [
        tag("span", tag("i", class_=each.kind, style=f"--c:var(--{each.colour})"), each.label)
        for each in series
    ]
    keys += [tag("span", tag("i", class_="mark"), marks[0])] * bool(marks[1])
    picture = tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", tag("h2", title), *keys), tag("div", picture, class_="scrolls"))
