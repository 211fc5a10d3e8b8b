"""Finds which of an object's maps are metrics, and the labels in their keys, from the object's BTF."""

import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from colod.config.probes import BucketType, Program, ProgramMap
from colod.errors import ColodError
from colod.host.probes.libbpf import BpfObject, MapInfo

MOST_ENTRIES = 65536
GROUP = "group"  # the label that a cgroup's id becomes
_CGROUP_FIELDS = ("cgroup", "cgroup_id")
_INT, _ARRAY, _STRUCT, _ENUM = 1, 3, 4, 6
_PER_CPU = {1: False, 2: False, 5: True, 6: True, 9: False, 10: True}  # hashes, arrays and LRU hashes
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,127}")
_SIGNED = 1 << 24
_SEE_EXAMPLE = "see `colodctl example program`"


class Field(NamedTuple):
    name: str
    start: int
    size: int
    text: bool = False
    signed: bool = False
    names: Mapping[int, str] = {}  # an enum's

    @property
    def is_cgroup(self) -> bool:
        return self.name in _CGROUP_FIELDS

    def number(self, key: bytes) -> int:
        return int.from_bytes(key[self.start : self.start + self.size], sys.byteorder, signed=self.signed)

    def spelled(self, key: bytes) -> str:
        if self.text:
            raw = key[self.start : self.start + self.size].partition(b"\0")[0]
            return raw.decode(errors="backslashreplace")
        return self.names.get(number := self.number(key)) or str(number)


class Shape(NamedTuple):
    info: MapInfo
    config: ProgramMap
    fields: tuple[Field, ...]
    bucket: Field | None
    bounds: tuple[float, ...]

    @property
    def per_cpu(self) -> bool:
        return _PER_CPU[self.info.type]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(GROUP if field.is_cgroup else field.name for field in self.fields)


def shapes(bpf: BpfObject, program: Program) -> list[Shape]:
    """A counter's name ends in `_total`, and a histogram's key in a field `bucket`. Other maps are private."""
    maps, configs, found = bpf.maps(), {each.name: each for each in program.maps}, []
    if absent := configs.keys() - {info.name for info in maps}:
        raise ColodError(f"it has no map {min(absent)}", "correct the name under `maps`")
    for info in maps:
        config = configs.get(info.name) or ProgramMap(info.name)
        members = _members(bpf, info, config)
        if info.name.endswith("_total") or info.name in configs or (members and members[-1][0] == "bucket"):
            try:
                found.append(_shape(bpf, info, config, members))
            except ValueError as error:
                raise ColodError(f"its map {info.name} cannot be a metric: {error}", _SEE_EXAMPLE) from None
    if not found:
        raise ColodError(
            "none of its maps has a name that ends in _total, or a key with a bucket", _SEE_EXAMPLE
        )
    return found


def _members(bpf: BpfObject, info: MapInfo, config: ProgramMap) -> list[tuple[str, int, int]]:
    """The name, type and offset in bits of each part of the key. A bit field's width lies in the top byte."""
    if not info.key_type:
        return []
    header = bpf.type_words(info.key_type, 3)[1]
    if _kind(header) != _STRUCT:
        return [(config.label or "key", info.key_type, 0)]
    words = bpf.type_words(info.key_type, 3 + 3 * _count(header))[3:]
    return [(bpf.type_name(words[at]), words[at + 1], words[at + 2]) for at in range(0, len(words), 3)]


def _shape(bpf: BpfObject, info: MapInfo, config: ProgramMap, members: list[tuple[str, int, int]]) -> Shape:
    if info.type not in _PER_CPU:
        raise ValueError("it is neither a hash nor an array")
    if info.value_size != 8:
        raise ValueError(f"its values have {info.value_size} bytes, and a count has 8")
    if info.entries > MOST_ENTRIES:
        raise ValueError(f"it has {info.entries} entries, and the limit is {MOST_ENTRIES}")
    if not members:
        raise ValueError("its key has no type; declare that with __type(key, ...), and compile with -g")
    fields = [_field(bpf, *member) for member in members if not member[0].startswith(("_", "pad"))]
    bucket = fields.pop() if fields and fields[-1].name == "bucket" else None
    if (bucket is None) != info.name.endswith("_total"):
        raise ValueError("a counter's name ends in _total, and a histogram's key ends in `bucket` instead")
    if bucket and (bucket.text or info.name.endswith(("_bucket", "_count", "_sum"))):
        raise ValueError("its bucket is text, or its name ends as a histogram's own series do")
    if info.entries == 1 and [field.name for field in fields] == ["key"]:
        fields = []
    shape = Shape(info, config, tuple(fields), bucket, _bounds(bucket, config) if bucket else ())
    names = (info.name, *shape.labels)
    if odd := [
        name for name in names if not _NAME.fullmatch(name) or name == "le" or shape.labels.count(name) > 1
    ]:
        raise ValueError(f"Prometheus does not take the name {odd[0]!r} there")
    return shape


def _field(bpf: BpfObject, name: str, type_id: int, bits: int) -> Field:
    _, header, size = bpf.type_words(type_id, 3)
    kind, field = _kind(header), None
    if kind == _INT:
        field = Field(name, bits // 8, size, signed=bool(bpf.type_words(type_id, 4)[3] & _SIGNED))
    elif kind == _ENUM:
        words = bpf.type_words(type_id, 3 + 2 * _count(header))[3:]
        field = Field(
            name, bits // 8, size, names=dict(zip(words[1::2], map(bpf.type_name, words[::2]), strict=True))
        )
    elif kind == _ARRAY:
        element, _, length = bpf.type_words(type_id, 6)[3:]
        _, header, size = bpf.type_words(element, 3)
        field = Field(name, bits // 8, length, text=True) if (_kind(header), size) == (_INT, 1) else None
    if field is None or bits >> 24 or bits % 8:
        raise ValueError(f"the field {name!r} of its key is no whole number, enum or array of char")
    if field.is_cgroup and (field.text or field.size != 8):
        raise ValueError(f"the field {name!r} of its key is no 64-bit id")
    return field


def _bounds(bucket: Field, config: ProgramMap) -> tuple[float, ...]:
    """A guess would be wrong: the key after the last bucket holds the sum."""
    stated = (number for number, name in bucket.names.items() if name.lower().endswith("bucket_max"))
    if not 1 <= (last := config.bucket_max or next(stated, 0)) <= 63:
        raise ValueError("its last bucket is unknown; give its bucket_max under `maps`")
    ends = {
        BucketType.EXP2: (2**key for key in range(last + 1)),
        BucketType.EXP2_ZERO: (2**key // 2 for key in range(last + 1)),
        BucketType.LINEAR: range(last + 1),
    }
    return tuple(end * config.bucket_multiplier for end in ends[config.bucket_type])


def _kind(header: int) -> int:
    return header >> 24 & 0x1F


def _count(header: int) -> int:
    return header & 0xFFFF
