"""The ceilings on CPU, disks and links."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.cpu import results as cpu_results
from bench.latency.turns import p99
from bench.scorecard.rows import Part, Row, Section, or_never, row

Trials = list[dict[str, Any]]


def _bench(name: str, *arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-m", f"bench.{name}", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )


def _lines(file: Path) -> Trials:
    return [json.loads(line) for line in file.read_text().splitlines() if line.startswith("{")]


def _cpu() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        _bench("cpu", "--loads", "stacked", "--arms", "weight", "idle", "colod", "loop-only", "--out", folder)
        found = cpu_results.read(Path(folder, "stacked.json"))
    return {
        "tails": {arm: found.p99s(arm) for arm in found.trials},
        "shares": {arm: [trial.batch_share for trial in trials] for arm, trials in found.trials.items()},
        "cuts": found.reactions_ms("loop-only"),
    }


def _disk() -> Trials:
    with tempfile.TemporaryDirectory() as folder:
        _bench("disk", "reads", "--rounds", 9, "--results", folder)
        trials = _lines(Path(folder, "reads.log"))
    return [
        {"arm": each["arm"], "p99_ms": p99(each["steady_ms"]), "cut_ms": each["cut_ms"]}
        | {f"{when}_percent": 100 * each[f"{when}_share"] for when in ("idle", "active")}
        for each in trials
    ]


def _net() -> Trials:
    with tempfile.TemporaryDirectory() as folder:
        _bench("net", "--results", file := Path(folder, "net.jsonl"))
        return _lines(file)


def _bandwidth(what: str, trials: Trials, fixed: str, least_ms: float) -> Iterator[Row]:
    """The target for the tail is 1.5 times that alone, or `least_ms` if that is more."""

    def of(arm: str, key: str) -> list[float]:
        return sorted(or_never(each.get(key) for each in trials if each["arm"] == arm))

    alone = of("alone", "p99_ms")
    rivals = {"fixed cap": of(fixed, "p99_ms")}
    target = "at most", max(least_ms, 1.5 * alone[len(alone) // 2])
    yield row(f"{what}: the service's p99", "{:.3g} ms", of("colod", "p99_ms"), target, rivals)
    for key, words, least in (("idle_percent", "it is idle", 90), ("active_percent", "it is busy", 75)):
        figure, rivals = f"Batch work's share of what is left while {words}", {"fixed cap": of(fixed, key)}
        yield row(figure, "{:.1f}%", of("colod", key), ("at least", least), rivals)
    yield row("From a step in its load to the cut", "{:.0f} ms", of("colod", "cut_ms"), ("at most", 500))


def _rows(results: Mapping[str, Any]) -> Iterator[Row]:
    tails, shares, cuts = (results["ceilings-cpu"][key] for key in ("tails", "shares", "cuts"))
    rivals = {"cpu.idle": tails["idle"], "lowest weight": tails["weight"]}
    yield row(
        "CPU: p99 of a service whose bursts start on one CPU", "{:.3g} ms", tails["colod"], None, rivals
    )
    figure = "Batch work's share of the spare CPU"
    yield row(figure, "{:.0%}", shares["colod"], ("at least", 0.9), {"cpu.idle": shares["idle"]})
    yield row(
        'From such a burst to the cut, with `idle = "off"`', "{:.1f} ms", or_never(cuts), ("at most", 10)
    )
    yield from _bandwidth("An emulated disk", results["ceilings-disk"], "fixed cap", 0)
    for way, words in (("egress", "Sending"), ("ingress", "Receiving")):
        yield from _bandwidth(
            words, [each for each in results["ceilings-net"] if each["way"] == way], "fixed", 1
        )


_PARTS = {"ceilings-cpu": Part(4, _cpu), "ceilings-disk": Part(7, _disk), "ceilings-net": Part(7, _net)}
SECTIONS = [
    Section("ceilings", "Sudden load on a CPU, a disk or a link", _PARTS, _rows, ("cpu", "disk", "net"))
]
