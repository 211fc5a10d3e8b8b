"""Numbers with units, as people spell them. Each parser raises ValueError with the cause."""

import math
import re
from collections.abc import Mapping

import msgspec

_QUANTITY = re.compile(r"([+-]?[0-9.,][0-9.,_' ]*(?:e[+-]?[0-9]+)?)\s*(.*)")
_PERCENT = ("%", "percent", "pct")
_LARGEST = 2**62

_CORES = {"m": 1e-3, "mcpu": 1e-3, "millicore": 1e-3, "millicores": 1e-3} | dict.fromkeys(
    ("", "c", "core", "cores", "cpu", "cpus"), 1.0
)
# As in coreutils: K and KiB are 1024, kB is 1000.
_BYTES = dict.fromkeys(("", "b", "byte", "bytes"), 1.0) | {
    letter + suffix: float(base**power)
    for power, letter in enumerate("kmgtp", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {
    name: seconds
    for seconds, names in (
        (1e-6, "us \u00b5s \u03bcs usec microsecond microseconds"),
        (1e-3, "ms msec millisecond milliseconds"),
        (1.0, "s sec secs second seconds"),
        (60.0, "m min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "d day days"),
        (604800.0, "w week weeks"),
    )
    for name in names.split()
}
_BITS = {"": 1.0} | {
    letter + binary + suffix: float((1024 if binary else 1000) ** power * bits)
    for power, letter in enumerate(("", "k", "m", "g", "t"))
    for binary in ("", "i")
    for suffixes, bits in ((("", "b", "bit", "bits"), 1), (("byte", "bytes"), 8))
    for suffix in suffixes
}


class Amount(msgspec.Struct, frozen=True):
    """A fixed quantity, or a percentage of a total that only the host knows."""

    value: float
    percent: bool = False

    def of(self, total: float) -> float:
        return total * self.value / 100 if self.percent else self.value


def _number(digits: str, whole: bool) -> float:
    text = re.sub(r"[_' ]", "", digits)
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text) and not whole:
        raise ValueError(f"{text} could mean {text.replace(',', '')} or {text.replace(',', '.')}")
    if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"[1-9][0-9]{0,2}((\.[0-9]{3}){2,}|(\.[0-9]{3})+,[0-9]+)", text):
        text = text.replace(".", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{digits.strip()!r} is not a number") from None


def _split(raw: object, whole_units: tuple[str, ...] = ()) -> tuple[float, str]:
    """Parts a value into its number and its unit. No fraction of one of `whole_units` makes sense."""
    if isinstance(raw, bool) or not isinstance(raw, int | float | str):
        raise ValueError("it is not a number")
    found = _QUANTITY.fullmatch(" ".join(str(raw).lower().split()))
    if not found:
        raise ValueError("it does not start with a number")
    number = _number(found[1], found[2] in whole_units)
    if not math.isfinite(number) or abs(number) > _LARGEST:
        raise ValueError("it is too large")
    if number < 0:
        raise ValueError("it is negative")
    return number, found[2]


def _scaled(number: float, unit: str, units: Mapping[str, float]) -> float:
    if unit not in units:
        raise ValueError(f"{unit!r} is not a known unit here")
    if (value := number * units[unit]) > _LARGEST:
        raise ValueError("it is too large")
    # A float's last digit is noise, which would make "269.573GB" a byte short.
    whole = float(round(value))
    return whole if math.isclose(value, whole, rel_tol=1e-15) else round(value, 9)


def _amount(raw: object, units: Mapping[str, float], whole_units: tuple[str, ...]) -> Amount:
    number, unit = _split(raw, whole_units)
    if unit not in _PERCENT:
        return Amount(_scaled(number, unit, units))
    if number > 100:
        raise ValueError("it is more than 100%")
    return Amount(number, percent=True)


def number(raw: object) -> float:
    """A plain number that is not negative."""
    return _scaled(*_split(raw), {"": 1})


def count(raw: object) -> int:
    """A whole number that is not negative."""
    value = _scaled(*_split(raw, ("",)), {"": 1, "k": 1000})
    if value != int(value):
        raise ValueError("it is not a whole number")
    return int(value)


def percent(raw: object) -> float:
    """A percentage from 0 to 100."""
    value, unit = _split(raw)
    if not unit and 0 < value < 1:
        raise ValueError(f'it could mean "{value * 100:g}%" or "{value:g}%"')
    if value > 100:
        raise ValueError("it is more than 100")
    return _scaled(value, unit, dict.fromkeys(("", *_PERCENT), 1))


def cores(raw: object) -> float:
    """A number of cores."""
    return _scaled(*_split(raw, ("m",)), _CORES)


def cpu_amount(raw: object) -> Amount:
    """A number of cores, or a percentage of all CPUs."""
    return _amount(raw, _CORES, ("m",))


def size(raw: object) -> int:
    """A number of bytes."""
    return int(_scaled(*_split(raw, ("", "b", "bytes")), _BYTES))


def memory_amount(raw: object) -> Amount:
    """A number of bytes, or a percentage of all memory."""
    return _amount(raw, _BYTES, ("", "b", "bytes"))


def duration(raw: object) -> float:
    """Seconds, from a bare number or from terms such as `1h 30min`."""
    terms = (
        re.split(r"(?<=[a-df-zA-DF-Z])\s*(?=[0-9])|(?<=[eE])\s+(?=[0-9])", raw)
        if isinstance(raw, str)
        else [raw]
    )
    units = _SECONDS if len(terms) > 1 else _SECONDS | {"": 1.0}
    return sum(_scaled(*_split(term), units) for term in terms)


def bit_rate(raw: object) -> int:
    """Bits a second. A capital B before `/s` or `ps` means bytes."""
    if isinstance(raw, str):
        raw = re.sub(r"B(?=/s|ps)", "byte", raw)
    value, unit = _split(raw, ("",))
    return int(_scaled(value, re.sub(r"\s*(/s|/sec|ps)$", "", unit), _BITS))
