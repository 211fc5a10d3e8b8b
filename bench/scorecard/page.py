"""Writes the page from the stored results."""

from collections.abc import Iterable, Mapping

from bench.scorecard.rows import Row, Section
from bench.scorecard.store import Stored
from bench.tables import markdown

_HEAD = """# Scorecard

These are colod's measured figures. `scripts/bench scorecard` measures them and writes this page.
[Benchmarks](benchmarks.md) describes each method and each rival, and says where a setting differs from the default.

A figure is the median of its runs, and its interval is their range. "Alone" is the service with no batch work.
An emulated guest runs Python over ten times slower than a real host, so its times show behaviour and not speed.
"""
_COLUMNS = "Figure", "Target", "colod", "Best rival", "Interval"


def _cells(row: Row) -> tuple[str, ...]:
    return row.figure, row.target, row.colod + ", **missed**" * (row.met is False), row.rival, row.interval


def section(which: Section, stored: Mapping[str, Stored]) -> str:
    title, command = f"## {which.title}\n\n", f"`scripts/bench scorecard {which.name}`"
    if not stored.keys() >= which.parts.keys():
        return f"{title}These figures have not been measured yet. {command} does that.\n"
    own = {name: stored[name] for name in which.parts}
    table = markdown([_COLUMNS, *map(_cells, which.rows({name: each.result for name, each in own.items()}))])
    # Commits that differ only in their docs measured the same code.
    codes = {each.code: each.commit for each in own.values()}
    machines = " and ".join(dict.fromkeys(each.machine for each in own.values()))
    return f"{title}{table}\n\nFrom {command}, at commit {' and '.join(codes.values())}, on {machines}.\n"


def whole(sections: Iterable[Section], stored: Mapping[str, Stored]) -> str:
    return "\n".join([_HEAD, *(section(each, stored) for each in sections)])
