"""Builds markup in which text can only ever be text."""

import html
from collections.abc import Iterable, Sequence

from colod.text import printable


class Markup(str):
    """Already escaped."""


def _escaped(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(str(value)))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, and is dropped at the end."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{spelled}>{''.join(map(_escaped, children))}</{name}>")


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    body = (tag("tr", *(tag("td", "-" if cell is None else cell) for cell in row)) for row in rows)
    whole = tag("table", tag("tr", *(tag("th", name, scope="col") for name in head)), *body)
    return tag("div", whole, class_="scrolls")
