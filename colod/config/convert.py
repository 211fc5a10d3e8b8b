"""Fills the schema from parsed TOML, and says which keys are wrong when it cannot."""

import difflib
import re
import reprlib
from functools import cache
from typing import Any, TypeGuard, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from colod.config.keys import MAX_LIST, NAME, ConflictError, InvalidError, Key, Kind, Table
from colod.config.quantities import AmbiguousError

KeyPath = tuple[str, ...]
T = TypeVar("T", bound=Table)


@cache
def declared(table: type[Table]) -> dict[str, Any]:
    """Each key of a table: its `Key` if it holds a value, else the type of the tables under it."""
    hints = get_type_hints(table, include_extras=True)
    return {name: getattr(hints[name], "__metadata__", [hints[name]])[0] for name in table.__struct_fields__}


def convert(table: type[T], raw: object) -> T:
    """Builds a table, or raises InvalidError for its first mistake."""
    found, mistakes = convert_usable(table, raw)
    if mistakes or found is None:
        raise mistakes[0]
    return found


def convert_usable(table: type[T], raw: object) -> tuple[T | None, list[InvalidError]]:
    """The table without the keys that are wrong, if it can do without them; and every mistake, with its path."""
    mistakes: list[InvalidError] = []
    return _table(table, raw, (), mistakes), mistakes


def overlay(base: T, raw: object) -> tuple[T | None, list[InvalidError]]:
    """The same, for keys that replace some of those in `base`. They can add no named table."""
    mistakes: list[InvalidError] = []
    return _table(type(base), raw, (), mistakes, base), mistakes


def _table(
    table: type[T], raw: object, path: KeyPath, mistakes: list[InvalidError], base: T | None = None
) -> T | None:
    if not _is_table(raw, path, mistakes):
        return None
    fields, values, wrong = declared(table), msgspec.structs.asdict(base) if base else {}, set()
    for name, value in raw.items():
        if name not in fields:
            near = difflib.get_close_matches(name.lower(), fields, n=1)
            hint = f"did you mean {near[0]}?" if near else f"the keys here are {', '.join(fields)}"
            mistakes.append(InvalidError((*path, name), "unknown key", hint))
            wrong.update(near)
        elif (converted := _value(fields[name], value, (*path, name), mistakes, values.get(name))) is None:
            wrong.add(name)
        else:
            values[name] = converted
    if missing := [field for field in _required(table) if field not in values]:
        mistakes += (
            ConflictError((*path, field), "this key is required", f"write {fields[field].kind.hint}")
            for field in missing
            if field not in wrong
        )
        return None
    return _checked(table, values, wrong, path, mistakes)


def _checked(
    table: type[T], values: dict[str, Any], wrong: set[str], path: KeyPath, mistakes: list[InvalidError]
) -> T | None:
    """Runs the checks across keys. Each key that they refuse is left out, so that the next can show.

    A conflict that names a `wrong` key is not reported: it is with that key's default, which nobody wrote.
    """
    while True:
        try:
            return table(**values)
        except InvalidError as error:
            if wrong.isdisjoint(re.findall(r"\w+", f"{error.key[:1]} {error} {error.hint}")):
                mistakes.append(ConflictError(path + error.key, str(error), error.hint))
            if not error.key or error.key[0] not in values or error.key[0] in _required(table):
                return None
            del values[error.key[0]]
            wrong.add(error.key[0])


@cache
def _required(table: type[Table]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(table) if field.required]


def _value(declaration: Any, raw: object, path: KeyPath, mistakes: list[InvalidError], base: Any) -> Any:
    """None if nothing of it can be used."""
    if get_origin(declaration) is dict:
        return _named_tables(get_args(declaration)[1], raw, path, mistakes, base)
    if get_origin(declaration) is tuple:
        return _listed_tables(get_args(declaration)[0], raw, path, mistakes)
    if not isinstance(declaration, Key):
        return _table(declaration, raw, path, mistakes, base)
    try:
        return _parse(declaration.kind, raw, path)
    except InvalidError as error:
        mistakes.append(error)
        return None


def _named_tables(
    table: type[T], raw: object, path: KeyPath, mistakes: list[InvalidError], base: dict[str, T] | None
) -> dict[str, T]:
    found = dict(base or {})
    for name, value in raw.items() if _is_table(raw, path, mistakes) else ():
        try:
            _check_name(name, (*path, name))
        except InvalidError as error:
            mistakes.append(error)
        if base is not None and name not in base:
            mistakes.append(
                InvalidError((*path, name), "there is no such table", f"choose from {', '.join(base)}")
            )
        elif (entry := _table(table, value, (*path, name), mistakes, found.get(name))) is not None:
            found[name] = entry
    return found


def _listed_tables(table: type[T], raw: object, path: KeyPath, mistakes: list[InvalidError]) -> tuple[T, ...]:
    entries, found = raw if isinstance(raw, list) else [raw], []
    if len(entries) > MAX_LIST:
        mistakes.append(InvalidError(path, f"it has {len(entries)} entries", f"the limit is {MAX_LIST}"))
        return ()
    for index, value in enumerate(entries):
        before = len(mistakes)
        entry = _table(table, value, (*path, f"[{index}]"), mistakes)
        if entry is not None and len(mistakes) == before:  # a part of a rule would mean something else
            found.append(entry)
    return tuple(found)


def _check_name(name: str, path: KeyPath) -> None:
    if _parse(NAME, name, path) != name:
        raise InvalidError(path, "the name has spaces around it", f"write {NAME.hint}")


def _parse(kind: Kind, raw: object, path: KeyPath) -> Any:
    try:
        return kind.parse(raw)
    except (ValueError, RecursionError) as error:
        hint = error.hint if isinstance(error, AmbiguousError) else f"write {kind.hint}"
        raise InvalidError(path, f"cannot use {_shown(raw)}: {error}", hint) from None


def _shown(raw: object) -> str:
    try:
        return reprlib.repr(raw)
    except ValueError:  # TOML's hexadecimal numbers can be longer than Python will print
        return "a number of thousands of digits"


def _is_table(raw: object, path: KeyPath, mistakes: list[InvalidError]) -> TypeGuard[dict[str, object]]:
    if not isinstance(raw, dict):
        hint = "write [a.header] or { key = value }"
        mistakes.append(InvalidError(path, f"{_shown(raw)} is not a table", hint))
    return isinstance(raw, dict)
