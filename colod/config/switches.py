"""Sets features' `observe` keys in the files that decide them, and leaves every other byte as it is."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from colod.config import source
from colod.config.convert import declared
from colod.config.keys import FeatureTable
from colod.config.reader import drop_in_folder, files
from colod.config.schema import Config
from colod.errors import ConfigError

# For the keys that no file sets. It comes early, so that a drop-in that sets one later on decides.
_OWN_DROP_IN = "00-observe.toml"
_HEAD = "# `colodctl observe` and `colodctl enforce` keep here the switches that no other file sets.\n"
# With no `observe` of their own, these observe whenever the others do.
FOLLOWERS = ("latency", "space", "tuning")
_VALUE = re.compile(r"""(observe["']?\s*=\s*)("[^"]*"|'[^']*'|\w+)""")


def features() -> list[str]:
    tables = declared(Config).items()
    return [name for name, table in tables if isinstance(table, type) and issubclass(table, FeatureTable)]


def is_set(main: Path, feature: str) -> bool:
    """Whether any file has a feature's `observe` key."""
    tables = (source.parse(file, source.read(file)).get(feature) for file in files(main))
    return any(isinstance(table, dict) and "observe" in table for table in tables)


def edits(main: Path, observe: Mapping[str, bool]) -> dict[Path, bytes]:
    """The new content of each file that has to change, in the order in which `observe` first needs it."""
    contents = {file: source.read(file) for file in files(main)}
    parsed = {file: source.parse(file, data) for file, data in contents.items()}
    changed: dict[Path, bytes] = {}
    for feature, value in observe.items():
        tables = ((file, parsed[file].get(feature)) for file in reversed(parsed))
        setters = (file for file, table in tables if isinstance(table, dict) and "observe" in table)
        file = next(setters, drop_in_folder(main) / _OWN_DROP_IN)
        data = changed.get(file, contents.get(file, _HEAD.encode()))
        changed[file] = _switched(file, data, feature, json.dumps(value))
    return changed


def _switched(file: Path, data: bytes, feature: str, value: str) -> bytes:
    """Tries each place that looks like the key, until the parser finds that just this key has changed."""
    wanted: dict[str, Any] = source.parse(file, data)
    wanted.setdefault(feature, {})["observe"] = json.loads(value)
    encoding = json.detect_encoding(data)
    with suppress(UnicodeError):
        text = data.decode(encoding, "surrogateescape")
        drafts = [text[: found.end(1)] + value + text[found.end() :] for found in _VALUE.finditer(text)]
        for draft in (*drafts, f"{text}\n[{feature}]\nobserve = {value}\n"):
            with suppress(ConfigError):
                if source.parse(file, result := draft.encode(encoding, "surrogateescape")) == wanted:
                    return result
    hint = f"write `observe = {value}` under [{feature}] yourself"
    raise ConfigError(f"{file}: cannot set {feature}.observe without changing something else", hint)
