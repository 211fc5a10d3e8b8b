"""Reads the main config file and its drop-ins."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli

from colod.config.convert import KeyPath, T, convert
from colod.config.keys import InvalidError
from colod.config.reservations import check_cpus, check_memory
from colod.config.schema import Config, Daemon
from colod.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
MAX_DROP_INS = 1000
# Each line up to its first quote. Text that was pasted from a web page has no-break spaces there.
_UNQUOTED = re.compile(r"^[^\"'\n]*", re.MULTILINE)


def load(
    path: str | Path,
    cpus: frozenset[int] | None = None,
    memory: int | None = None,
    check: Callable[[Config], None] | None = None,
) -> Config:
    """Reads a config whole, or raises ConfigError. Also checks that it fits a host's `cpus` and `memory`.

    `check` may raise InvalidError for anything else that does not fit.
    """
    merged: dict[str, Any] = {}
    origins: dict[KeyPath, Path] = {}
    for file in files(Path(path)):
        _merge(merged, _parse(file), (), file, origins)
    try:
        config = convert(Config, merged)
        if cpus is not None:
            check_cpus(config, cpus)
        if memory is not None:
            check_memory(config, memory)
        if check is not None:
            check(config)
    except InvalidError as error:
        known = (error.key[:length] for length in range(len(error.key), 0, -1))
        file = next((origins[key] for key in known if key in origins), Path(path))
        raise _located(file, error) from None
    return config


def load_table(table: type[T], file: Path) -> T:
    """Reads a single file with another schema."""
    try:
        return convert(table, _parse(file))
    except InvalidError as error:
        raise _located(file, error) from None


def _located(file: Path, error: InvalidError) -> ConfigError:
    key = ".".join(error.key).replace(".[", "[")
    return ConfigError(f"{file}: {key}: {error}", error.hint)


def load_daemon(path: str | Path) -> Daemon:
    """The `[daemon]` table alone, from whichever files can be read: a broken config must not block an undo."""
    merged: dict[str, Any] = {}
    with suppress(ConfigError):
        for file in files(Path(path)):
            try:
                _merge(merged, _parse(file), (), file, {})
            except ConfigError:
                _merge(merged, {"daemon": _salvage(file)}, (), file, {})
    table, values = merged.get("daemon"), {}
    for name, value in table.items() if isinstance(table, dict) else ():
        with suppress(InvalidError):
            convert(Daemon, {name: value})
            values[name] = value
    return convert(Daemon, values)


def _salvage(file: Path) -> dict[str, Any]:
    """The lines that say where the journal is, from a file that is not valid as a whole."""
    found: dict[str, Any] = {}
    with suppress(ConfigError):
        for line in re.findall(r"(?m)^[ \t]*(?:daemon\.)?((?:socket|prefix|driver)\b.*)", _text(file)):
            with suppress(ValueError, RecursionError):
                found |= tomli.loads(line)
    return found


def files(main: Path) -> list[Path]:
    """The main file, then its drop-ins in the order in which they apply."""
    folder = main.parent / "colod.d"
    try:
        names = sorted(n for n in os.listdir(folder) if n.lower().endswith(".toml") and not n.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        names = []
    except OSError as error:
        raise ConfigError(f"{folder}: {error.strerror}", "make the folder readable") from None
    if len(names) > MAX_DROP_INS:
        raise ConfigError(f"{folder}: there are {len(names)} drop-ins", f"the limit is {MAX_DROP_INS}")
    return [main, *(folder / name for name in names)]


def _text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"{file}: {error.strerror}", "`colodctl example config` prints one to start from"
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{file}: the file is too large", "the limit is 1 MiB; split it into colod.d/")
    text = _decoded(data).replace("\r\n", "\n").replace("\r", "\n")
    return _UNQUOTED.sub(lambda part: part[0].replace("\u00a0", " "), text)


def _parse(file: Path) -> dict[str, Any]:
    try:
        return tomli.loads(_text(file))
    except (ValueError, RecursionError) as error:
        hint = 'each key may stand once, and text or a number with a unit needs straight quotes: "512MiB"'
        raise ConfigError(f"{file}: not valid TOML: {error}", hint) from None


def _decoded(data: bytes) -> str:
    """Any Unicode form, or else Windows-1252. A statistical guess would misread short UTF-8 files."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _merge(
    base: dict[str, Any], more: dict[str, Any], path: KeyPath, file: Path, origins: dict[KeyPath, Path]
) -> None:
    """Tables merge; lists and values replace, and so does a rule that is written without its list."""
    for name, value in more.items():
        origins[*path, name] = file
        if isinstance(value, dict) and len(path) < 2:
            if not isinstance(base.get(name), dict):
                base[name] = {}
            _merge(base[name], value, (*path, name), file, origins)
        else:
            base[name] = value
