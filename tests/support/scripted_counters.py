"""The daemon, with counter windows from a file in place of the hardware's: scripted_counters.py FILE FLAG...

The file holds a group's name, its CPI and its cache misses for each instruction. Each second ends one window.
"""

import sys
from pathlib import Path

from colod.core.readings.probes import Counters
from colod.daemon.main import main
from colod.host.probes.counting import Counting

INSTRUCTIONS = 1e9


def take(counting):
    group, cpi, misses = Path(sys.argv[1]).read_text().split()
    counting.absent = None
    return {group: Counters(1.0, float(cpi) * INSTRUCTIONS, INSTRUCTIONS, None, float(misses) * INSTRUCTIONS)}


if __name__ == "__main__":
    Counting.take = take
    sys.exit(main(sys.argv[2:]))
