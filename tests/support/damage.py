"""Strategies that turn valid input into what a torn write, a bad disk or a careless program leaves."""

import json
import re

from hypothesis import strategies as st

# What parsers stumble over: depth, length, range, and bytes that are no text.
_NASTY = (
    *(
        b"[" * 3000,
        b'{"a":' * 3000,
        b'"z":' + b"[" * 3000,
        b"9" * 5000,
        b"9" * 20,
        b"1e999",
        b"nan",
        b"-1",
        b"0",
    ),
    *(
        b"\xff",
        b"\x00",
        b"\xed\xa0\x80",
        b"\\ud800",
        b"\\u0000",
        b"%00",
        b"\xe2\x80\xa8",
        b"\xc2\xb2",
        b"\x1b",
    ),
    *(b"", b"\n", b"\r\n", b" ", b'"', b"\\", b",", b":", b"-", b"null", b"{}", b"[]"),
)
_PIECES = st.sampled_from(_NASTY) | st.binary(max_size=4)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged(draw, *samples):
    """One of the samples, with a few of its words or marks replaced or added to, and perhaps cut short."""
    parts = re.findall(rb"\w+|\W", draw(st.sampled_from(samples)))
    edits = st.tuples(st.sampled_from(range(len(parts))), _PIECES, st.booleans())
    for at, piece, replaces in draw(st.lists(edits, min_size=1, max_size=3)):
        parts[at] = piece + (b"" if replaces else parts[at])
    return b"".join(parts[: draw(st.sampled_from([None] * len(parts) * 4 + list(range(len(parts)))))])


@st.composite
def _reshaped(draw, value):
    if not (isinstance(value, dict | list) and value) or draw(st.integers(0, 5)) == 5:
        return draw(_VALUES)
    changed = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 5)) == 5:
        del changed[key]
    else:
        changed[key] = draw(_reshaped(value[key]))
    return changed


def damaged_json(*samples):
    """Damaged bytes, or valid JSON of which one part is missing or has another value."""
    reshaped = st.sampled_from(samples).map(json.loads).flatmap(_reshaped)
    too_deep = st.sampled_from([each.replace(b"{", b'{"z":' + b"[" * 3000, 1) for each in samples])
    return damaged(*samples) | reshaped.map(lambda value: json.dumps(value).encode()) | too_deep
