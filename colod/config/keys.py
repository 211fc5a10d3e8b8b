"""The kinds of value a config key can hold.

A key is declared once, as `Annotated[type, Key(kind, doc)]`; its default is the field's default.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from colod.config import quantities
from colod.cpulist import parse_cpus
from colod.enums import StrEnum

MAX_LIST = 1000


@dataclass(frozen=True)
class Kind:
    """How to read a value, and what to tell someone who wrote it wrongly."""

    parse: Callable[[object], Any]
    hint: str

    def within(self, low: object, high: object) -> "Kind":
        """The same kind, limited to a range whose ends are spelled as in the config."""
        least, most = self.parse(low), self.parse(high)

        def parse(raw: object) -> Any:
            if not least <= (value := self.parse(raw)) <= most:
                raise ValueError("it is out of range")
            return value

        return Kind(parse, f"{self.hint}, from {low} to {high}")


@dataclass(frozen=True)
class Key:
    kind: Kind
    doc: str


class InvalidError(ValueError):
    """Raised by a table whose keys do not fit together. `key` is the path, within it, of the one to change."""

    def __init__(self, key: str | tuple[str, ...], cause: str, hint: str) -> None:
        super().__init__(cause)
        self.key = (key,) if isinstance(key, str) else key
        self.hint = hint


class ConflictError(InvalidError):
    """A mistake that is in no single value, so another file can cause it or settle it."""


class Table(msgspec.Struct, frozen=True):
    """A TOML table. Checks across keys go in `__post_init__`, and raise an InvalidError that names each key."""


def text(raw: object) -> str:
    if not isinstance(raw, str) or not raw.strip():
        raise ValueError("it is not text" if raw != "" else "it is empty")
    if "\0" in raw or len(raw) > 4096:
        raise ValueError("it holds a NUL or is longer than 4096 characters")
    return raw.strip()


def _boolean(raw: object) -> bool:
    word = str(raw).strip().lower()
    if word in ("true", "yes", "y", "on", "1", "enabled"):
        return True
    if word in ("false", "no", "n", "off", "0", "disabled"):
        return False
    raise ValueError("it is neither true nor false")


def _path(raw: object) -> str:
    if not (path := text(raw)).startswith("/"):
        raise ValueError("it is not an absolute path")
    return path.rstrip("/") or "/"


def _cpus(raw: object) -> frozenset[int]:
    cpus = parse_cpus(",".join(map(str, raw)) if isinstance(raw, list) else str(raw))
    if not cpus:
        raise ValueError("it names no CPU")
    return cpus


def _unit(raw: object) -> str:
    pattern = text(raw)
    if not re.fullmatch(r"[A-Za-z0-9:_.\\@*?\[\]!-]{1,255}", pattern):
        raise ValueError(f"{pattern!r} has a character that no unit name has")
    if not re.fullmatch(r"([^\[\]]|\[[^\[\]]+\])*", pattern):
        raise ValueError(f"{pattern!r} has an unpaired bracket")
    stem, _, suffix = pattern.rpartition(".")
    if stem and suffix.lower() in ("timer", "socket", "target", "path", "mount"):
        raise ValueError(f"{pattern!r} runs no work of its own; name the service that it starts")
    if stem and suffix.lower() in ("service", "scope", "slice", "*"):
        return f"{stem}.{suffix.lower()}"
    return f"{pattern}.service"


def _unit_or_timer(raw: object) -> str:
    stem, _, suffix = text(raw).rpartition(".")
    if stem and suffix.lower() == "timer":
        return _unit(f"{stem}.service").removesuffix("service") + "timer"
    return _unit(raw)


def _user(raw: object) -> str:
    user = str(raw) if type(raw) is int else text(raw)
    if not re.fullmatch(r"[^\s:/*-][^\s:/*]{0,255}", user):
        raise ValueError(f"{user!r} is neither a user name nor a number")
    return user


def safe_name(raw: object) -> str:
    """A name that can stand in a cgroup path, a unit name and a metric label."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,47}", name := text(raw)):
        raise ValueError("it is not a safe name")
    return name


def choice(options: type[StrEnum]) -> Kind:
    """One member of an enumeration, in any letter case and with any separator."""

    def fold(word: object) -> str:
        return re.sub(r"[\s_-]", "", str(word).lower())

    def parse(raw: object) -> StrEnum:
        for option in options:
            if fold(option) == fold(raw):
                return option
        raise ValueError("it is not one of the choices")

    return Kind(parse, "one of " + ", ".join(f'"{option}"' for option in options))


def words(item: Kind) -> Kind:
    """A list of words. One string may hold several, parted by commas, semicolons or spaces."""

    def parse(raw: object) -> tuple[Any, ...]:
        found: list[object] = []
        for entry in raw if isinstance(raw, list) else [raw]:
            found += filter(None, re.split(r"[,;\s]+", entry)) if isinstance(entry, str) else [entry]
        if len(found) > MAX_LIST:
            raise ValueError(f"it has more than {MAX_LIST} entries")
        return tuple(dict.fromkeys(map(item.parse, found)))

    return Kind(parse, f"a list, each entry {item.hint}")


BOOLEAN = Kind(_boolean, "true or false")
TEXT = Kind(text, "text in quotes")
PATH = Kind(_path, "a path that starts with /")
NAME = Kind(safe_name, "up to 48 letters, digits, '_', '.' and '-', starting with a letter or digit")
USER = Kind(_user, "a user name or number")
UNIT = Kind(_unit, 'a unit name or glob such as "app@*.service"')
UNIT_OR_TIMER = Kind(_unit_or_timer, UNIT.hint)
CPUS = Kind(_cpus, 'a CPU list such as "0-3,8"')
NUMBER = Kind(quantities.number, "a number")
COUNT = Kind(quantities.count, "a whole number")
PERCENT = Kind(quantities.percent, 'a percentage such as 65 or "65%"')
CPU_AMOUNT = Kind(quantities.cpu_amount, 'cores such as 0.5, "500m" or "10%"')
SIZE = Kind(quantities.size, 'a size such as "512MiB" or "2G"')
MEMORY_AMOUNT = Kind(quantities.memory_amount, 'a size such as "512MiB", "2G" or "5%"')
DURATION = Kind(quantities.duration, 'a time such as "200ms", "30s" or "1h 30min"')
BIT_RATE = Kind(quantities.bit_rate, 'a rate such as "10Gbit" or "125MB/s"')


class FeatureTable(Table, frozen=True):
    """The two switches that every feature has."""

    enabled: Annotated[bool, Key(BOOLEAN, "Whether the feature runs. When off, it changes nothing.")] = True
    observe: Annotated[bool, Key(BOOLEAN, "Report what the feature would do, without doing it.")] = False

    @property
    def acts(self) -> bool:
        return self.enabled and not self.observe
