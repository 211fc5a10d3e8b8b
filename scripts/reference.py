"""Rewrites the key reference in docs/configuration.md and man/colod.toml.5 from the schema."""

import re
import sys
import textwrap
from pathlib import Path

from colod.config.reference import Entry, sections, switches

ROOT = Path(__file__).parent.parent
MARK = "The rest is written by scripts/reference.py."
# The manual's name for each form, by the start of its hint. Its section "Spellings" explains them.
FORMS = {
    "true or false": "switch",
    "a time such as": "duration",
    "a percentage": "percent",
    'a size such as "512MiB", "2G" or "5%"': "size or percent",
    "a size": "size",
    "cores such as": "cores",
    "a rate": "rate",
    "bytes a second": "size",
    "a whole number": "integer",
    "a number from 0 to 63": "DSCP",
    "a number": "number",
    "a path": "path",
    "a cgroup path": "cgroup path",
    "a device": "device",
    "a user": "user",
    "a unit": "unit",
    "a CPU list": "CPU list",
    "a count such as": "integer or CPU list",
    "a program's full path": "command",
    "a regular expression": "regex",
    "a time of day": "time of day or duration",
    "a time as for OnCalendar=": "calendar",
    "an IP address": "address",
    "an address such as": "URL",
    "up to 48 letters": "name",
    "text in quotes": "text",
    "a link name": "text",
    "a name without labels": "text",
    "keys such as": "table",
}
# The page that explains each table.
PAGES = {
    "[node]": "capacity",
    "[cpu]": "cpu",
    "[cores]": "cores",
    "[probes]": "cpu",
    "[[probes.programs]]": "programs",
    "[latency]": "latency",
    "[memory]": "memory",
    "[evict]": "eviction",
    "[io]": "disk",
    "[space]": "space",
    "[net]": "network",
    "[burst]": "burst",
    "[resctrl]": "hardware",
    "[vendor]": "hardware",
    "[tuning]": "tuning",
    "[health]": "metrics",
    "[capacity]": "capacity",
    "[load]": "capacity",
    "[history]": "history",
    "[metrics]": "metrics",
    "[groups.NAME]": "groups",
    "[groups.NAME.manager]": "capacity",
    "[containers]": "containers",
}


def short(form: str) -> str:
    """A hint as one of FORMS, with its range. A hint that has no name there stays as it is."""
    if form.startswith("a list, each entry "):
        return f"list: {short(form.removeprefix('a list, each entry '))}"
    if ranged := re.fullmatch(r"(.*), from (\S+) to (\S+)", form):
        name, ends = short(ranged[1]), ranged.group(2, 3)
        low, high = (end.rstrip("%") + "%" for end in ends) if name == "percent" else ends
        return f"{name}, {low}\N{EN DASH}{high}"
    return next(
        (name for start, name in FORMS.items() if form.startswith(start)), form.removeprefix("one of ")
    )


def features() -> list[str]:
    return [section.headers[0] for section in sections() if section.is_feature]


def markdown() -> str:
    def table(entries: list[Entry]) -> list[str]:
        rows = ["", "| Key | Default | Meaning | Form |", "|---|---|---|---|"]
        for name, doc, form, default in entries:
            shown = f"`{default}`" if default not in ("", "required") else default
            rows.append(f"| `{name}` | {shown} | {doc} | {short(form)} |")
        return rows

    tables = ", ".join(f"`{header}`" for header in features())
    lines = [
        "",
        "### Every feature",
        "",
        *textwrap.wrap(f"These tables all have the next two keys: {tables}.", 130),
    ]
    lines += table(switches())
    for headers, entries, _ in sections():
        lines += ["", "### " + ", ".join(f"`{header}`" if header else "Top level" for header in headers)]
        if page := PAGES.get(headers[0]):
            lines += ["", f"See [{page}.md]({page}.md)."]
        lines += table(entries)
    return "\n".join(lines) + "\n"


def roff() -> str:
    def items(entries: list[Entry]) -> list[str]:
        found = []
        for name, doc, form, default in entries:
            note = {"": "", "required": " Required."}.get(default, f" Default: {default}.")
            found += [".TP", f".B {name}", f"\\&{doc} Write {form}.{note}".replace("`", "")]
        return found

    lines = [".SS Every feature", f"These tables all have the next two keys: {', '.join(features())}."]
    lines += items(switches())
    for headers, entries, _ in sections():
        lines += [f".SS {', '.join(headers) or 'Top level'}", *items(entries)]
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    """What each page should hold."""
    wanted = {}
    for name, keys in (("docs/configuration.md", markdown()), ("man/colod.toml.5", roff())):
        head, mark, tail = (ROOT / name).read_text().partition(MARK)
        wanted[ROOT / name] = head + mark + tail.partition("\n")[0] + "\n" + keys
    return wanted


if __name__ == "__main__":
    stale = {path: text for path, text in pages().items() if path.read_text() != text}
    if sys.argv[1:] == ["--check"]:
        sys.exit(f"out of date: {', '.join(map(str, stale))}; run scripts/reference.py" if stale else 0)
    for path, text in stale.items():
        path.write_text(text)
