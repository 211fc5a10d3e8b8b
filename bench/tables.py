"""Markdown tables, for the benchmarks' reports."""

from collections.abc import Iterable, Mapping, Sequence


def markdown(rows: Iterable[Sequence[object]]) -> str:
    """The first row is the head. A table with no other row is left out."""
    head, *body = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join([head, "|---" * (head.count("|") - 1) + "|", *body]) if body else ""


def of_results(results: Sequence[Mapping[str, object]]) -> str:
    """A column for each key."""
    rows = ([f"{each:.3g}" if isinstance(each, float) else each for each in row.values()] for row in results)
    return markdown([list(results[0]), *rows])
