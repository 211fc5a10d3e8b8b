"""The `[health]` table."""

from typing import Annotated

from colod.config.keys import BOOLEAN, DURATION, Key, Table


class Health(Table, frozen=True):
    enabled: Annotated[bool, Key(BOOLEAN, "Whether the kernel's health figures are collected.")] = True
    ebpf: Annotated[
        bool, Key(BOOLEAN, "Also count slow disk requests, hung tasks and soft lockups, with eBPF.")
    ] = True
    slow_request: Annotated[
        float, Key(DURATION.within("1ms", "1min"), "A disk request that takes this long counts as slow.")
    ] = 1.0
