"""Draws one day under each arm."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from bench.day.report import Day
from bench.day.shape import RESOURCES

_COLOURS = {"alone": "0.5", "unmanaged": "tab:red", "static": "tab:orange", "colod": "tab:blue"}


def _hours(values: Sequence[float]) -> tuple[list[float], Sequence[float]]:
    return [24 * (number + 0.5) / len(values) for number in range(len(values))], values


def draw(days: Sequence[Day], file: Path) -> None:
    from matplotlib.figure import Figure

    kinds = [kind for kind in RESOURCES if any(kind in day["done"] for day in days)]
    lines = ["replies a second", "p99 of each half hour, ms", *["memory in use, %"] * ("table" in kinds)]
    figure = Figure(figsize=(9, 1.9 * len(lines) + 2.2), layout="constrained")
    rows = [[line] * max(1, len(kinds)) for line in lines] + [kinds] * bool(kinds)
    panels = figure.subplot_mosaic(rows, sharex=True)
    for day in days:
        style = {"color": _COLOURS.get(day["arm"]), "linewidth": 1.1, "label": day["arm"]}
        for line, key in zip(lines, ("answers", "p99s_ms", "memory_percent"), strict=False):
            panels[line].plot(*_hours(day[key]), **style)
        for kind, counts in day["done"].items():
            panels[kind].plot(*_hours(list(accumulate(counts))), **style)
    panels[lines[1]].set_yscale("log")
    for name, panel in panels.items():
        panel.set_title(f"{name} jobs finished" if name in kinds else name, fontsize=10, loc="left")
        panel.set(xlim=(0, 24), xticks=range(0, 25, 6), xlabel="hour" if name in kinds else None)
        panel.tick_params(labelbottom=True)
    handles = panels[lines[0]].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(file, dpi=85)
