"""Numbers with units, as people spell them. Each parser raises ValueError with the cause."""

import math
import re
from collections.abc import Mapping

import msgspec

_QUANTITY = re.compile(r"([+-]?[0-9.,][0-9.,_' ]*(?:e[+-]?[0-9]+)?)\s*(.*)", re.IGNORECASE)
_THOUSANDS = re.compile(r"\+?[1-9][0-9]{0,2}([_' ][0-9]{3})+([.,][0-9]+)?")
_BITS_OR_BYTES = r"(.*[0-9]\s*(?i:[kmgt]i?)?)B(PS|Ps|pS|/S(?i:ec)?|\s+(?i:/s|/sec|ps))?"
_PERCENT = ("%", "percent", "pct")
_LARGEST = 2**62
_PAGE = 4096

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
_NEXT_LARGER = {1e-6: "ms", 1e-3: "s", 1.0: "min", 60.0: "h", 3600.0: "d", 86400.0: "w"}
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


class AmbiguousError(ValueError):
    """A value with more than one reading. Each of `readings` is a spelling that has only one."""

    def __init__(self, cause: str, *readings: str) -> None:
        super().__init__(cause)
        self.readings = readings

    @property
    def hint(self) -> str:
        return "write " + " or ".join(f'"{reading}"' for reading in self.readings)


def _number(digits: str, rest: str, whole: bool) -> float:
    """`rest` is what follows the digits, for spelling out the readings."""
    parts = re.split(r"[_' ]+", digits)
    text = "".join(parts)
    if len(parts) > 1 and not _THOUSANDS.fullmatch(digits):
        decimal = [".".join(parts)] if len(parts) == 2 and text.isdigit() else []
        cause = "the number has a gap that does not mark thousands"
        raise AmbiguousError(cause, *(reading + rest for reading in (*decimal, text)))
    if re.fullmatch(r"\+?[1-9][0-9]{0,2},[0-9]{3}", text) and not whole:
        thousands, fraction = text.replace(",", ""), text.replace(",", ".")
        raise AmbiguousError(
            f"{text} could mean {thousands} or {fraction}", thousands + rest, fraction + rest
        )
    if re.fullmatch(r"\+?[1-9][0-9]{0,2}\.[0-9]{3}", text) and whole:
        cause = "the point could mark thousands or decimals"
        raise AmbiguousError(cause, text.replace(".", "") + rest, text.partition(".")[0] + rest)
    if re.fullmatch(r"\+?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"\+?[1-9][0-9]{0,2}((\.[0-9]{3}){2,}|(\.[0-9]{3})+,[0-9]+)", text):
        text = text.replace(".", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{digits!r} is not a number") from None


def _split(raw: object, whole_units: tuple[str, ...] = ()) -> tuple[float, str]:
    """Parts a value into its number and its unit. No fraction of one of `whole_units` makes sense."""
    if isinstance(raw, bool) or not isinstance(raw, int | float | str):
        raise ValueError("it is not a number")
    text = " ".join(str(raw).split())
    if not (found := _QUANTITY.fullmatch(text)):
        raise ValueError("it does not start with a number")
    digits, unit = found[1].rstrip(), found[2].lower()
    number = _number(digits, text[len(digits) :], unit in whole_units)
    if not math.isfinite(number) or abs(number) > _LARGEST:
        raise ValueError("it is too large")
    if number < 0:
        raise ValueError("it is negative")
    return number, unit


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
    value, unit = _split(raw, ("", "b", "bytes"))
    if not unit and 0 < value < _PAGE:
        share = [f"{value * 100 if value < 1 else value:g}%"] if value <= 100 else []
        cause = "as bytes it is less than one page, so add a unit"
        raise AmbiguousError(cause, f"{value:g}MiB", f"{value:g}GiB", *share)
    return _amount(raw, _BYTES, ("", "b", "bytes"))


def duration(raw: object) -> float:
    """Seconds, from a bare number or from terms such as `1h 30min`."""
    if not isinstance(raw, str):
        return _scaled(*_split(raw), {"": 1.0})
    text = " ".join(raw.split())
    terms = re.split(r"(?<=[a-df-zA-DF-Z]) ?(?=[0-9])|(?<=[eE]) (?=[0-9])", text)
    total = 0.0
    for index, term in enumerate(terms):
        try:
            total += _term(term, alone=len(terms) == 1)
        except AmbiguousError as error:
            whole = (" ".join([*terms[:index], each, *terms[index + 1 :]]) for each in error.readings)
            raise AmbiguousError(str(error), *whole) from None
    return total


def _term(term: str, alone: bool) -> float:
    # In a time a space also parts terms, so one before three digits need not mark thousands.
    found = re.fullmatch(r"([0-9]+) ([0-9]+)( ?([^0-9 ]+))", term)
    if found and (larger := _NEXT_LARGER.get(_SECONDS.get(found[4].lower(), 0))):
        first, second, unit = found.group(1, 2, 3)
        raise AmbiguousError(f"{first} has no unit", f"{first}{larger} {second}{unit}", first + second + unit)
    value, unit = _split(term)
    if not unit and not alone:
        raise ValueError(f"{term} has no unit")
    return _scaled(value, unit or "s", _SECONDS)


def bit_rate(raw: object) -> int:
    """Bits a second. A capital B means bytes before `/s` or `ps`, and is refused elsewhere."""
    if isinstance(raw, str):
        if found := re.fullmatch(_BITS_OR_BYTES, raw.strip()):
            raise AmbiguousError("the B could mean bytes or bits", f"{found[1]}B/s", f"{found[1]}bit")
        raw = re.sub(r"B(?=/s|ps)", "byte", raw)
    value, unit = _split(raw, ("",))
    return int(_scaled(value, re.sub(r"\s*(/s|/sec|ps)$", "", unit), _BITS))


def memory_rate(raw: object) -> int:
    """Bits a second. Memory's rates are usually given in bytes, so a prefix alone is refused."""
    if isinstance(raw, str) and (found := re.fullmatch(r"(?i)(.*[0-9]\s*[kmgt]i?)(/s)?", raw.strip())):
        raise AmbiguousError("it could be bytes or bits", f"{found[1]}B/s", f"{found[1]}bit")
    return bit_rate(raw)
