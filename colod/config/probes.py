"""The `[probes]` table."""

from typing import Annotated

from colod.config.keys import BOOLEAN, FeatureTable, Key, choice
from colod.enums import StrEnum


class BackendName(StrEnum):
    AUTO = "auto"
    LIBBPF = "libbpf"
    BCC = "bcc"
    SCHEDSTAT = "schedstat"


class Probes(FeatureTable, frozen=True):
    backend: Annotated[
        BackendName,
        Key(choice(BackendName), '"auto" tries libbpf, then bcc. Any choice falls back to schedstat.'),
    ] = BackendName.AUTO
    counters: Annotated[bool, Key(BOOLEAN, "Read CPI and cache misses, where the CPU has counters.")] = True
