"""Reads the main config file and its drop-ins."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from colod.config import source
from colod.config.convert import KeyPath, T, convert_usable, overlay
from colod.config.hooks import unusable_hooks
from colod.config.keys import ConflictError, InvalidError
from colod.config.reservations import check_cpus, check_memory
from colod.config.schema import Config, Daemon
from colod.config.windows import check_overlaps
from colod.errors import ConfigError, MistakesError

MAX_DROP_INS = 1000


class Candidate(NamedTuple):
    """A drop-in that is not installed yet, and the name that it would have in `colod.d`."""

    file: Path
    name: str


def load(
    path: str | Path,
    cpus: frozenset[int] | None = None,
    memory: int | None = None,
    check: Callable[[Config], None] | None = None,
    *,
    hooks: bool = False,
    candidate: Candidate | None = None,
) -> Config:
    """Reads a config whole, or raises a ConfigError that holds every mistake.

    Also checks that it fits a host's `cpus` and `memory`, and that its `hooks` can be run.
    `check` may raise InvalidError for anything else that does not fit.
    """
    main = Path(path)
    parsed, unread = _parse_all(files(main, candidate))
    merged: dict[str, Any] = {}
    origins: dict[KeyPath, Path] = {}
    for file, tables in parsed.items():
        _merge(merged, tables, (), file, origins)
    config, mistakes = convert_usable(Config, merged)
    if config is not None:
        mistakes += _misfits(config, cpus, memory, check)
        mistakes += unusable_hooks(config) if hooks else ()
        mistakes += _in_windows(config, cpus, memory, check, hooks, {each.key for each in mistakes})

    errors = list(unread)
    for mistake in mistakes:
        known = (mistake.key[:length] for length in range(len(mistake.key), 0, -1))
        file = next((origins[key] for key in known if key in origins), main)
        if not isinstance(mistake, ConflictError):
            errors.append(_located(file, mistake))
        elif not unread:  # a file that could not be read may settle the conflict
            place = f"{file} with {candidate.file}" if candidate and file != candidate.file else file
            errors.append(_located(place, mistake))
    if candidate and candidate.file in parsed:  # also its values that a later drop-in replaces
        own = convert_usable(Config, parsed[candidate.file])[1]
        errors += (_located(candidate.file, each) for each in own if not isinstance(each, ConflictError))
    if errors or config is None:
        raise MistakesError(errors)
    return config


def _parse_all(paths: Iterable[Path]) -> tuple[dict[Path, dict[str, Any]], list[ConfigError]]:
    parsed, errors = {}, []
    for file in paths:
        try:
            parsed[file] = _parse(file)
        except ConfigError as error:
            errors.append(error)
    return parsed, errors


def _misfits(
    config: Config, cpus: frozenset[int] | None, memory: int | None, check: Callable[[Config], None] | None
) -> Iterator[ConflictError]:
    try:
        if cpus is not None:
            check_cpus(config, cpus)
        if check is not None:  # it may count on the CPUs being there
            check(config)
    except InvalidError as error:
        yield ConflictError(error.key, str(error), error.hint)
    try:
        if memory is not None:
            check_memory(config, memory)
    except InvalidError as error:
        yield ConflictError(error.key, str(error), error.hint)


def _in_windows(
    config: Config,
    cpus: frozenset[int] | None,
    memory: int | None,
    check: Callable[[Config], None] | None,
    hooks: bool,
    known: set[KeyPath],
) -> Iterator[InvalidError]:
    """Checks the config as it is in each window, but for the keys that are `known` to be wrong anyway."""
    for index, window in enumerate(config.windows):
        changed, mistakes = overlay(config, window.set)
        if changed is not None:
            mistakes += _misfits(changed, cpus, memory, check)
            mistakes += unusable_hooks(changed) if hooks else ()
        for each in (each for each in mistakes if each.key not in known):
            yield ConflictError(("windows", f"[{index}]", "set", *each.key), str(each), each.hint)
    try:
        check_overlaps(config.windows, time.time())
    except InvalidError as error:
        yield error


def load_table(table: type[T], file: Path) -> T:
    """Reads a single file with another schema."""
    found, mistakes = convert_usable(table, _parse(file))
    if mistakes or found is None:
        raise MistakesError([_located(file, mistake) for mistake in mistakes])
    return found


def _located(place: Path | str, error: InvalidError) -> ConfigError:
    key = ".".join(error.key).replace(".[", "[")
    return ConfigError(f"{place}: {key}: {error}", error.hint)


def load_daemon(path: str | Path) -> Daemon:
    """The `[daemon]` table alone, from whichever files can be read: a broken config must not block an undo."""
    merged: dict[str, Any] = {}
    with suppress(ConfigError):
        for file in files(Path(path)):
            try:
                _merge(merged, _parse(file), (), file, {})
            except ConfigError:
                _merge(merged, {"daemon": _salvage(file)}, (), file, {})
    return convert_usable(Daemon, merged.get("daemon", {}))[0] or Daemon()


def _salvage(file: Path) -> dict[str, Any]:
    """The lines that say where the journal is, from a file that is not valid as a whole."""
    found: dict[str, Any] = {}
    with suppress(ConfigError):
        text = source.without_comments(source.read(file))
        for line in re.findall(r"(?m)^[ \t]*(?:daemon\.)?((?:socket|prefix|driver)\b.*)", text):
            with suppress(ValueError, RecursionError):
                found |= tomli.loads(line)
    return found


def drop_in_folder(main: Path) -> Path:
    return main.parent / "colod.d"


def is_drop_in(name: str) -> bool:
    return name.lower().endswith(".toml") and not name.startswith(".")


def files(main: Path, candidate: Candidate | None = None) -> list[Path]:
    """The main file, then its drop-ins in the order in which they apply.

    A candidate takes the place that its name gives it. With a name that no drop-in can have, it comes last.
    """
    folder = drop_in_folder(main)
    try:
        found = {name: folder / name for name in os.listdir(folder) if is_drop_in(name)}
    except (FileNotFoundError, NotADirectoryError):
        found = {}
    except OSError as error:
        raise ConfigError(f"{folder}: {error.strerror}", "make the folder readable") from None
    if candidate:
        found[candidate.name] = candidate.file
    if len(found) > MAX_DROP_INS:
        raise ConfigError(f"{folder}: there are {len(found)} drop-ins", f"the limit is {MAX_DROP_INS}")
    return [main, *(found[name] for name in sorted(found, key=lambda name: (not is_drop_in(name), name)))]


def _parse(file: Path) -> dict[str, Any]:
    return source.parse(file, source.read(file))


def _merge(
    base: dict[str, Any], more: dict[str, Any], path: KeyPath, file: Path, origins: dict[KeyPath, Path]
) -> None:
    """Tables merge; lists and values replace, and so does a rule that is written without its list."""
    for name, value in more.items():
        key = (*path, name)
        origins[key] = file
        if isinstance(value, dict) and len(path) < 2:
            if not isinstance(base.get(name), dict):
                base[name] = {}
            _merge(base[name], value, key, file, origins)
        else:
            base[name] = value
