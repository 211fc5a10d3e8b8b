"""The daemon's own cost."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from bench.cost import native, ticks
from bench.cost.scene import SCENES
from bench.results import from_guest
from bench.scorecard.rows import Part, Row, Section, row

# Long enough for ten rescans, one of which is thorough.
_REST_SECONDS = 300
_TARGETS = {"small": (0.5, 60), "large": (2, 80)}


def _at_rest(results: Mapping[str, Any]) -> Iterator[Row]:
    for name, (percent, megabytes) in _TARGETS.items():
        found = results[f"cost-{name}"]
        figure = f"CPU at {found['groups']} groups and {found['processes']:,} processes, of one core"
        yield row(figure, "{:.2f}%", [found["percent of a core"]], ("at most", percent))
        yield row("Its memory", "{:.1f} MB", [found["MB"]])
        yield row("Its peak of memory", "{:.1f} MB", [found["peak MB"]], ("at most", megabytes))
    yield row(
        "The start of `colodctl run`, at 50 groups", "{:.0f} ms", [results["cost-small"]["colodctl run ms"]]
    )


def _overhead(results: Mapping[str, Any]) -> Iterator[Row]:
    tails = [running["p99 ms"] / stopped["p99 ms"] for stopped, running in results["overhead-tail"]]
    yield row("Redis's p99 with the daemon running, against stopped", "{:.2f} x", tails, ("at most", 1.05))
    loops = {each["arm"]: each["times_the_cpu_loop"] for each in results["overhead-loops"]}
    ratio = loops["with all four"] / loops["CPU loop and probes"]
    yield row("All loops against the CPU loop alone, in a guest", "{:.2f} x", [ratio], ("at most", 1.5))
    (units,) = results["overhead-units"]
    figure = f"Ready with {units['units']} units in place, in a guest"
    yield row(figure, "{:.0f} s", [units["seconds_to_ready"]], ("at most", 20))


_AT_REST = {
    f"cost-{name}": Part(6, partial(native.steady, scene, _REST_SECONDS)) for name, scene in SCENES.items()
}
_OVERHEAD = {
    "overhead-tail": Part(5, lambda: [ticks.measure(90) for _ in range(3)]),
    "overhead-loops": Part(10, partial(from_guest, "v2", "bench.cost.guest", "60")),
    "overhead-units": Part(3, partial(from_guest, "v2", "bench.cost.units")),
}
SECTIONS = [
    Section("cost", "colod's own cost at rest", _AT_REST, _at_rest, ("cost",)),
    Section("overhead", "What its loops and its start add", _OVERHEAD, _overhead, ("cost",)),
]
