"""Draws the first day of each arm over time."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bench.day.report import Day, answers, by_arm, percentile, waits

_COLOURS = {"alone": "0.5", "unmanaged": "tab:red", "static": "tab:orange", "colod": "tab:blue"}
_SLICES = 48


def _p99s(day: Day) -> list[float]:
    slices = defaultdict(list)
    for due, took in zip(day["due"], waits(day), strict=True):
        slices[min(_SLICES - 1, int(due / day["seconds"] * _SLICES))].append(took)
    return [percentile(slices[number] or [0], 99) for number in range(_SLICES)]


def draw(days: Sequence[Day], file: Path) -> None:
    from matplotlib.figure import Figure

    kinds, seconds = list(days[0]["done"]), days[0]["seconds"]
    lines = ["replies a second", "p99 of each half hour, ms", "CPU in use, %"]
    lines += ["memory in use, %"] * ("memory" in kinds)
    figure = Figure(figsize=(9, 1.9 * len(lines) + 2.2), layout="constrained")
    panels = figure.subplot_mosaic([*([line] * len(kinds) for line in lines), kinds], sharex=True)
    hours = [24 * (second + 0.5) / seconds for second in range(seconds)]
    for arm, (day, *_) in by_arm(days).items():
        style = {"color": _COLOURS.get(arm, "tab:green"), "linewidth": 1.1, "label": arm}
        panels[lines[0]].plot(hours, answers(day), **style)
        panels[lines[1]].semilogy([24 * (n + 0.5) / _SLICES for n in range(_SLICES)], _p99s(day), **style)
        panels[lines[2]].plot(hours, [100 * share for share in day["cpu_busy"]], **style)
        if "memory" in kinds:
            panels[lines[3]].plot(hours, day["memory_percent"], **style)
        for kind in kinds:
            done = sorted(day["done"][kind])
            panels[kind].plot([24 * at / seconds for at in done], range(1, len(done) + 1), **style)
    for name, panel in panels.items():
        panel.set_title(f"{name} jobs finished" if name in kinds else name, fontsize=10, loc="left")
        panel.set(xlim=(0, 24), xticks=range(0, 25, 6), xlabel="hour" if name in kinds else None)
        panel.tick_params(labelbottom=True)
    handles = panels[lines[0]].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(file, dpi=85)
