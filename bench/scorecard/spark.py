"""Spark on YARN."""

from collections.abc import Iterator, Mapping

from bench.scorecard.rows import Part, Row, Section, row
from bench.spark.rounds import measure

_ROUNDS = 3


def _measure() -> list[list[float]]:
    return [[measure(with_colod)[0] for with_colod in (False, True)] for _ in range(_ROUNDS)]


def _rows(results: Mapping[str, list[list[float]]]) -> Iterator[Row]:
    fixed, colod = zip(*results["spark"], strict=True)
    yield row(
        "An application on two nodes, one with a busy service",
        "{:.0f} s",
        colod,
        None,
        {"fixed sizes": fixed},
    )


SECTIONS = [Section("spark", "Spark on YARN", {"spark": Part(14, _measure)}, _rows, ("spark",))]
