"""Lists every key of the schema, so that the manual cannot drift from it."""

import json
from collections.abc import Iterator
from typing import NamedTuple, get_args, get_origin

import msgspec

from colod.config import keys
from colod.config.convert import declared
from colod.config.keys import FeatureTable, Key, Kind, Table
from colod.config.quantities import Amount
from colod.config.schema import Config

# Largest first.
_TIME_UNITS: dict[str, float] = {"d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
_SIZE_UNITS: dict[str, float] = {"GiB": 1 << 30, "MiB": 1 << 20}


class Entry(NamedTuple):
    name: str
    doc: str
    form: str
    default: str  # as in TOML; "required"; or empty if the key is simply unset


class Section(NamedTuple):
    headers: list[str]  # as in TOML; several if those tables have the same keys
    entries: list[Entry]
    is_feature: bool  # it also has the `switches`, which `entries` leaves out


def switches() -> list[Entry]:
    """The keys that every feature's table has."""
    return list(_entries(FeatureTable))


def sections() -> list[Section]:
    found: dict[type[Table], Section] = {}
    for header, table in _tables(Config, ""):
        is_feature = issubclass(table, FeatureTable)
        entries = [entry for entry in _entries(table) if not (is_feature and entry in switches())]
        found.setdefault(table, Section([], entries, is_feature)).headers.append(header)
    return list(found.values())


def _tables(table: type[Table], header: str) -> Iterator[tuple[str, type[Table]]]:
    yield header, table
    for field in msgspec.structs.fields(table):
        declaration, path = declared(table)[field.name], f"{header.strip('[]')}.{field.name}".lstrip(".")
        if get_origin(declaration) is dict:
            yield from _tables(get_args(declaration)[1], f"[{path}.NAME]")
        elif get_origin(declaration) is tuple:
            yield from _tables(get_args(declaration)[0], f"[[{path}]]")
        elif not isinstance(declaration, Key):
            yield from _tables(declaration, f"[{path}]")


def _entries(table: type[Table]) -> Iterator[Entry]:
    for field in msgspec.structs.fields(table):
        if isinstance(key := declared(table)[field.name], Key):
            default = "required" if field.required else _spelled(field.default, key.kind)
            yield Entry(field.name, key.doc, key.kind.hint, default)


def _spelled(value: object, kind: Kind) -> str:
    if isinstance(value, Amount):
        return f'"{value.value:g}%"' if value.percent else _spelled(value.value, kind)
    if isinstance(value, int | float):
        for measure, units in ((keys.DURATION, _TIME_UNITS), (keys.SIZE, _SIZE_UNITS)):
            for unit, amount in units.items() if kind.hint.startswith(measure.hint) else ():
                if (count := round(value / amount, 9)) >= 1 and count == int(count):
                    return f'"{int(count)}{unit}"'
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None or value == () or value is msgspec.NODEFAULT else json.dumps(value)
