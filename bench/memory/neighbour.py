"""A small job takes five steps a second, while another leaks until it is ended. Does the small one keep its pace?"""

import sys
import time
from pathlib import Path

from bench.memory.rig import daemon
from bench.results import emit
from tests.support.memory import Hog, scripted

COUNTER = Path("/run/steps")
LEAK_MIB_A_SECOND = 60
WINDOW_SECONDS = 5


def main(arm: str) -> None:
    Path("/proc/self/oom_score_adj").write_text("0")
    with daemon(arm == "colod") as colod:

        def start(*steps: str):
            return colod.run("etl", scripted(*steps)) if arm == "colod" else colod.spawn(scripted(*steps))

        def pace() -> float:
            before, began = int(COUNTER.read_text()), time.monotonic()
            time.sleep(WINDOW_SECONDS)
            return (int(COUNTER.read_text()) - before) / (time.monotonic() - began)

        Hog.start(colod, "web" if arm == "colod" else None).do("hold", 100)
        start(f"pace:{COUNTER}")
        time.sleep(2)
        quiet, leak, paces = pace(), start(f"hold:100000:{LEAK_MIB_A_SECOND}"), []
        while leak.poll() is None:
            paces.append(round(pace() / quiet, 2))
        emit(paces=paces)


if __name__ == "__main__":
    main(*sys.argv[1:])
