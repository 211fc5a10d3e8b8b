"""The slowdown budget."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from functools import partial
from statistics import mean, median
from typing import Any

from bench.latency import parts, programs
from bench.latency.turns import Turn
from bench.scorecard.rows import Part, Row, Section, count, or_never, row

_OPTIONS = Namespace(learn=40, rounds=21)
_HARMLESS_MINUTES, _HOLD_RUNS, _HOLD_SECONDS = 10, 10, 40
_SERVICES = {"redis": "Redis", "nginx": "nginx", "postgresql": "PostgreSQL", "table": "A lookup table"}


def _compare(name: str) -> dict[str, list[Turn]]:
    programs.build()
    return parts.compare_arms(
        name, *(parts.BURSTS_SCENE if name == "compute" else parts.MIXED_SCENE), _OPTIONS
    )[0]


def _holds() -> dict[str, Any]:
    programs.build()
    share, _, wrong = parts.beside_harmless(_HARMLESS_MINUTES)
    runs = [parts.time_to_hold(parts.HARMLESS[:3], _HOLD_SECONDS) for _ in range(_HOLD_RUNS)]
    return {"share": share, "wrong": wrong + sum(run[2] for run in runs), "times": [run[0] for run in runs]}


def _on_disk(kind: str) -> dict[str, Any]:
    programs.build()
    return parts.on_disk(kind, _OPTIONS)


def _compared(what: str, stored: Mapping[str, list[list[float]]], most: float, least: float) -> Iterator[Row]:
    arms = {arm: [Turn(*turn) for turn in each] for arm, each in stored.items()}
    alone = arms.pop("alone")
    tails = {arm: [a.p99 / b.p99 for a, b in zip(each, alone, strict=True)] for arm, each in arms.items()}
    yield row(f"{what}: p99, against alone", "{:.2f} x", tails.pop("colod"), ("at most", most), tails)
    rival = min(tails, key=lambda arm: median(tails[arm]))
    shares = {arm: [mean(turn.share for turn in arms[arm])] for arm in ("colod", rival)}
    yield row(
        "Batch work's share of the spare CPU", "{:.0%}", shares.pop("colod"), ("at least", least), shares
    )


def _rows(results: Mapping[str, Any]) -> Iterator[Row]:
    for name, words in _SERVICES.items():
        yield from _compared(f"{words} beside mixed jobs", results[f"slowdown-{name}"], 1.4, 0.85)
    yield from _compared("A service with bursts", results["slowdown-compute"], 1.25, 0.8)
    holds = results["slowdown-holds"]
    yield row("Only harmless jobs: share of the spare CPU", "{:.0%}", [holds["share"]], ("at least", 0.95))
    yield count("Harmless jobs held", holds["wrong"], f"{1 + _HOLD_RUNS} runs", 0)
    figure = f"From a harmful job's start to its hold, within {_HOLD_SECONDS} s"
    yield row(figure, "{:.0f} s", or_never(holds["times"]), ("at most", 10))
    for kind in parts.DISKS:
        disk = results[f"slowdown-{kind}-disk"]
        alone = median(disk["tails"]["alone"])
        colod, idle = ([each / alone for each in disk["tails"][arm]] for arm in ("colod", "cpu.idle"))
        figure = f"A service on a {kind} emulated disk: p99, against alone"
        yield row(figure, "{:.2f} x", colod, ("at most", 1.5), {"cpu.idle": idle})
        yield row("Batch work's share of the spare requests", "{:.0%}", [disk["share"]], ("at least", 0.75))


_PARTS = {f"slowdown-{name}": Part(4, partial(_compare, name)) for name in (*_SERVICES, "compute")}
_PARTS["slowdown-holds"] = Part(16, _holds)
_PARTS |= {f"slowdown-{kind}-disk": Part(4, partial(_on_disk, kind)) for kind in parts.DISKS}
SECTIONS = [Section("slowdown", "The slowdown budget", _PARTS, _rows, ("latency",))]
