"""The `[probes]` table, with the operator's own programs."""

from typing import Annotated

from colod.config import keys
from colod.config.keys import BOOLEAN, FeatureTable, InvalidError, Key, Table, choice
from colod.enums import StrEnum

MAX_PROGRAMS = 32


class BackendName(StrEnum):
    AUTO = "auto"
    LIBBPF = "libbpf"
    BCC = "bcc"
    SCHEDSTAT = "schedstat"


class BucketType(StrEnum):
    EXP2 = "exp2"
    EXP2_ZERO = "exp2zero"
    LINEAR = "linear"


class ProgramMap(Table, frozen=True):
    """What an object does not say about one of its maps. The keys are named as in ebpf_exporter."""

    name: Annotated[str, Key(keys.TEXT, "The map's name in the object.")]
    help: Annotated[str | None, Key(keys.TEXT, "The metric's description.")] = None
    label: Annotated[
        str | None, Key(keys.TEXT, "The label's name, such as \"cgroup\", if the map's key is not a struct.")
    ] = None
    bucket_type: Annotated[BucketType, Key(choice(BucketType), "How a histogram's buckets grow.")] = (
        BucketType.EXP2
    )
    bucket_max: Annotated[
        int | None,
        Key(keys.COUNT.within(1, 63), "The histogram's last bucket. The key after it holds the sum."),
    ] = None
    bucket_multiplier: Annotated[
        float, Key(keys.NUMBER, "The factor that converts the program's unit to the metric's.")
    ] = 1.0

    def __post_init__(self) -> None:
        if self.bucket_multiplier <= 0:
            raise InvalidError("bucket_multiplier", "it is not above 0", "for microseconds, write 0.000001")


class Program(Table, frozen=True):
    object: Annotated[str, Key(keys.PATH, "A compiled eBPF object, whose maps become metrics.")]
    maps: tuple[ProgramMap, ...] = ()


class Probes(FeatureTable, frozen=True):
    backend: Annotated[
        BackendName,
        Key(
            choice(BackendName),
            'How the probes are loaded. "auto" tries libbpf, then bcc. Every choice '
            "falls back to schedstat, which needs no eBPF.",
        ),
    ] = BackendName.AUTO
    counters: Annotated[
        bool, Key(BOOLEAN, "Read cycles per instruction and cache misses, if the CPU counts them.")
    ] = True
    programs: tuple[Program, ...] = ()

    def __post_init__(self) -> None:
        objects = [program.object for program in self.programs]
        if len(objects) > MAX_PROGRAMS:
            raise InvalidError("programs", f"there are {len(objects)}", f"the limit is {MAX_PROGRAMS}")
        if twice := [path for path in objects if objects.count(path) > 1]:
            raise InvalidError("programs", f"{twice[0]} is named twice", "keep one entry")
