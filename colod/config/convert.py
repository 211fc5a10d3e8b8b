"""Fills the schema from parsed TOML, and says which key is wrong when it cannot."""

import difflib
import reprlib
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from colod.config.keys import MAX_LIST, NAME, InvalidError, Key, Kind, Table

KeyPath = tuple[str, ...]
T = TypeVar("T", bound=Table)


@cache
def declared(table: type[Table]) -> dict[str, Any]:
    """Each key of a table: its `Key` if it holds a value, else the type of the tables under it."""
    hints = get_type_hints(table, include_extras=True)
    return {name: getattr(hints[name], "__metadata__", [hints[name]])[0] for name in table.__struct_fields__}


def convert(table: type[T], raw: object, path: KeyPath = ()) -> T:
    """Builds a table. The InvalidError that it raises holds the whole path of the key."""
    fields = declared(table)
    values = {}
    for name, value in _mapping(raw, path).items():
        if name not in fields:
            near = difflib.get_close_matches(name.lower(), fields, n=1)
            hint = f"did you mean {near[0]}?" if near else f"the keys here are {', '.join(fields)}"
            raise InvalidError((*path, name), "unknown key", hint)
        values[name] = _value(fields[name], value, (*path, name))
    for field in _required(table):
        if field not in values:
            raise InvalidError((*path, field), "this key is required", f"write {fields[field].kind.hint}")
    try:
        return table(**values)
    except InvalidError as error:
        raise InvalidError(path + error.key, str(error), error.hint) from None


@cache
def _required(table: type[Table]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(table) if field.required]


def _value(declaration: Any, raw: object, path: KeyPath) -> Any:
    if isinstance(declaration, Key):
        return _parse(declaration.kind, raw, path)
    if get_origin(declaration) is dict:
        table = get_args(declaration)[1]
        return {
            _name(name, (*path, name)): convert(table, value, (*path, name))
            for name, value in _mapping(raw, path).items()
        }
    if get_origin(declaration) is tuple:
        entries = raw if isinstance(raw, list) else [raw]
        if len(entries) > MAX_LIST:
            raise InvalidError(path, f"it has {len(entries)} entries", f"the limit is {MAX_LIST}")
        table = get_args(declaration)[0]
        return tuple(convert(table, entry, (*path, f"[{index}]")) for index, entry in enumerate(entries))
    return convert(declaration, raw, path)


def _name(name: str, path: KeyPath) -> str:
    if _parse(NAME, name, path) != name:
        raise InvalidError(path, "the name has spaces around it", f"write {NAME.hint}")
    return name


def _parse(kind: Kind, raw: object, path: KeyPath) -> Any:
    try:
        return kind.parse(raw)
    except (ValueError, RecursionError) as error:
        raise InvalidError(path, f"cannot use {_shown(raw)}: {error}", f"write {kind.hint}") from None


def _shown(raw: object) -> str:
    try:
        return reprlib.repr(raw)
    except ValueError:  # TOML's hexadecimal numbers can be longer than Python will print
        return "a number of thousands of digits"


def _mapping(raw: object, path: KeyPath) -> dict[str, object]:
    if not isinstance(raw, dict):
        raise InvalidError(path, f"{_shown(raw)} is not a table", "write [a.header] or { key = value }")
    return raw
