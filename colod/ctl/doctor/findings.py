"""What a check comes to, and how that is shown."""

from collections import Counter
from typing import NamedTuple

from colod.ctl.terminal import BOLD, DIM, GREEN, RED, YELLOW, Line, Span, hanging
from colod.enums import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    NOTE = "note"  # nothing to mend, or nothing that can be told
    GAP = "gap"  # colod runs, but does less
    CONFLICT = "conflict"
    FAIL = "fail"  # colod does not start


class Finding(NamedTuple):
    area: str  # a feature, or "host", "config", "daemon" or "managers"
    check: str
    verdict: Verdict
    text: str
    remedy: str | None = None


_STYLES = {
    Verdict.OK: GREEN,
    Verdict.NOTE: DIM,
    Verdict.GAP: YELLOW,
    Verdict.CONFLICT: YELLOW,
    Verdict.FAIL: RED,
}


def judged(area: str, check: str, present: bool | None, what: str, loss: str, remedy: str) -> Finding:
    """For something that a host has or lacks. `loss` is what goes without it."""
    if present is None:
        return Finding(area, check, Verdict.NOTE, f"cannot tell from here whether there is {what}")
    if present:
        return Finding(area, check, Verdict.OK, what)
    return Finding(area, check, Verdict.GAP, f"no {what}, so {loss}", remedy)


def lines(findings: list[Finding], width: int | None) -> list[Line]:
    found: list[Line] = []
    for area in dict.fromkeys(finding.area for finding in findings):
        found.append([Span(area, BOLD)])
        for finding in (each for each in findings if each.area == area):
            found += hanging([Span(f"  {finding.verdict:<9}", _STYLES[finding.verdict])], finding.text, width)
            if finding.remedy:
                found += hanging([Span(" " * 11), Span("remedy: ", BOLD)], finding.remedy, width)
    counts = Counter(finding.verdict for finding in findings)
    return [
        *found,
        [],
        [
            Span(
                f"Failures: {counts[Verdict.FAIL]}. Conflicts: {counts[Verdict.CONFLICT]}. Gaps: {counts[Verdict.GAP]}."
            )
        ],
    ]
