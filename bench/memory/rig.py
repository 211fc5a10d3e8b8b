"""What the parts share inside a guest."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from tests.lab.guests import current
from tests.support.colod import Colod

# BE keeps the idle class, but no wait of a service's cuts it, so that it can press hard.
PRESSING = '[cpu]\nmode = "threshold"\nthreshold_percent = 100\n'
# Memory is at its defaults.
CONFIG = """
[io]
enabled = false
[net]
enabled = false
[groups.web]
qos = "LS"
[groups.etl]
qos = "BE"
"""


@contextmanager
def daemon(managed: bool, more: str = "", cpu: str = PRESSING) -> Iterator[Colod]:
    """Unless `managed`, colod is never started, and the harness only cleans up the processes."""
    if current() is None:
        sys.exit("this fills all memory, so it runs only in a guest; use scripts/bench memory")
    colod = Colod()
    try:
        yield colod.start(cpu + CONFIG + more) if managed else colod
    finally:
        with redirect_stdout(None):
            colod.close()
