"""The options that the running kernel was built with."""

import gzip
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def built_in(release: str, root: Path = Path("/")) -> frozenset[str]:
    """Without `CONFIG_`. Empty if the kernel's config is nowhere to be found."""
    for file, unpack in (("proc/config.gz", gzip.decompress), (f"boot/config-{release}", bytes)):
        with suppress(OSError, EOFError):
            lines = os.fsdecode(unpack((root / file).read_bytes())).split()
            return frozenset(line[len("CONFIG_") : -2] for line in lines if line.endswith("=y"))
    return frozenset()
