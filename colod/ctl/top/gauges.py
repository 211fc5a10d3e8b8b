"""BE's use of each resource against its ceiling, as bars."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from colod.control.net.plan import rate_text
from colod.ctl.terminal import BOLD, CYAN, DIM, GREEN, YELLOW, Line, Span, clipped
from colod.text import size_text

Reply = dict[str, Any]

LEGEND = [
    Span("#", YELLOW),
    Span(" BE  ", DIM),
    Span("|", BOLD),
    Span(" its ceiling  ", DIM),
    Span("=", GREEN),
    Span(" other work", DIM),
]
_LABEL, _WORDS = 9, 42
_SHORTEST, _LONGEST = 8, 60


class Gauge(NamedTuple):
    label: str
    total: float | None
    be: float | None
    others: float | None
    ceiling: float | None
    spell: Callable[[float], str]
    applied: bool


def gauges(sample: Reply) -> Iterator[Gauge]:
    features, capacity = sample["status"]["features"], sample["capacity"]

    def acts(name: str) -> bool:
        return bool(features[name]["state"] != "observing" and not sample["status"]["dry_run"])

    for name, spell in (("cpu", lambda cores: f"{cores:.2f} cores"), ("memory", size_text)):
        part, feature = capacity[name], features[name]
        ceiling = feature.get("ceiling") or feature.get("backstop")
        yield Gauge(name, part["total"], part["be_used"], part["others_now"], ceiling, spell, acts(name))
    for disk in features["io"].get("disks", ()):
        be, others = (disk[who]["read_iops"] + disk[who]["write_iops"] for who in ("be", "others"))
        # Its ceiling is a share of the disk's peak. In requests, that is what BE's present mix would get.
        ceiling = sum(
            disk[f"ceiling_{way}_iops"] or 0 for way in ("read", "write") if disk["be"][f"{way}_iops"]
        )
        total = max(be, ceiling) + others
        yield Gauge(disk["name"], total, be, others, ceiling or None, lambda n: f"{n:.0f} IOPS", acts("io"))
    for link in features["net"].get("links", ()):
        for way, word in (("egress", "out"), ("ingress", "in")):
            if side := link[way]:
                figures = side["rate"], side["be_used"], side["others_used"], side["ceiling"]
                label = f"{clipped(link['name'], _LABEL - 5)} {word}"
                yield Gauge(label, *figures, rate_text, acts("net"))


def line(gauge: Gauge, width: int) -> Line:
    length = min(_LONGEST, max(_SHORTEST, width - _LABEL - _WORDS - 3))
    used = "-" if gauge.be is None else gauge.spell(gauge.be)
    if gauge.ceiling is None:
        words = [Span(f"{used}, no ceiling")]
    elif gauge.applied:
        words = [Span(f"{used} of {gauge.spell(gauge.ceiling)}")]
    else:
        words = [Span(f"{used} of {gauge.spell(gauge.ceiling)}"), Span(" (observed)", CYAN)]
    label = Span(clipped(gauge.label, _LABEL - 1).ljust(_LABEL), BOLD)
    return [label, Span("["), *_bar(gauge, length), Span("] "), *words]


def _bar(gauge: Gauge, length: int) -> list[Span]:
    def share(amount: float | None) -> int:
        return min(length, max(0, round(length * amount / gauge.total))) if amount and gauge.total else 0

    be = share(gauge.be)
    others = min(share(gauge.others), length - be)
    marks = [Span("#", YELLOW)] * be + [Span(" ")] * (length - be - others) + [Span("=", GREEN)] * others
    if gauge.ceiling is not None:
        marks[min(share(gauge.ceiling), length - 1)] = Span("|", BOLD)
    return marks
