"""Prometheus's text format. Its client library would add several megabytes to the daemon for these few lines."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from colod.text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"'})

Samples = Iterable[tuple[Mapping[str, object], float | None]]


class Family(NamedTuple):
    name: str  # one that ends in _total is a counter, and any other a gauge
    help: str
    read: Callable[[Any], Samples]
    is_histogram: bool = False  # each sample then has a label "", with the ending of its series' name

    @property
    def type(self) -> str:
        if self.is_histogram:
            return "histogram"
        return "counter" if self.name.endswith("_total") else "gauge"


def render(families: Sequence[Family], source: object) -> bytes:
    """A figure that is unknown has no sample."""
    lines = []
    for family in families:
        described = printable(family.help).replace("\\", "\\\\")
        lines += [f"# HELP {family.name} {described}", f"# TYPE {family.name} {family.type}"]
        for labels, value in family.read(source):
            if value is not None:
                pairs = ",".join(
                    f'{k}="{printable(str(v)).translate(_ESCAPES)}"' for k, v in labels.items() if k
                )
                name = f"{family.name}{labels.get('', '')}"
                lines.append(f"{name}{{{pairs}}} {value:.15g}" if pairs else f"{name} {value:.15g}")
    return "\n".join([*lines, ""]).encode()
