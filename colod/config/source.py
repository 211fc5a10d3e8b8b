"""Turns one file's bytes into parsed TOML."""

import json
import re
from pathlib import Path
from typing import Any

import tomli

from colod.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
_UNDECODABLE = "\ufffd"
# A string of each of TOML's four kinds, closed or not; or else a comment, or a space that TOML does not know.
_TOKEN = re.compile(
    r"""
    (?P<string> \"\"\"(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z) | '''.*?(?:'{3,5}|\Z) | "(?:\\.|[^"\\\n])*"? | '[^'\n]*'? )
    | \#[^\n]* | [\u00a0\u202f\ufeff]
    """,
    re.VERBOSE | re.DOTALL,
)


def read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        hint = "check the path; `colodctl example config` prints a config to start from"
        raise ConfigError(f"{file}: {error.strerror}", hint) from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{file}: the file is too large", "the limit is 1 MiB; split it into colod.d/")
    return data


def without_comments(data: bytes) -> str:
    """The text, with each line where it was. Outside strings, a no-break space becomes a plain one."""
    text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), "replace"))
    return _TOKEN.sub(lambda token: token["string"] or " ", text)


def parse(file: Path, data: bytes) -> dict[str, Any]:
    text = without_comments(data)
    lines = [str(number) for number, line in enumerate(text.split("\n"), 1) if _UNDECODABLE in line]
    if lines:
        place = f"line{'s' * (len(lines) > 1)} {', '.join(lines[:20])}"
        encoding = json.detect_encoding(data).upper().removesuffix("-SIG")
        hint = "save the file as UTF-8; `iconv -f WINDOWS-1252 -t UTF-8` converts Latin-1 and Windows text"
        raise ConfigError(f"{file}: {place}: a key or value has a byte that is not valid {encoding}", hint)
    try:
        return tomli.loads(text)
    except (ValueError, RecursionError) as error:
        hint = 'each key may stand once, and text or a number with a unit needs straight quotes: "512MiB"'
        raise ConfigError(f"{file}: not valid TOML: {error}", hint) from None
