"""Random mixes of jobs, each with and without colod."""

import sys
from pathlib import Path

from bench.memory.rig import emit
from tests.lab.guests import current
from tests.support import mixes


def main(first: str, count: str) -> None:
    if current() is None:
        sys.exit("this fills all memory, so it runs only in a guest; use scripts/bench memory")
    Path("/proc/self/oom_score_adj").write_text("0")
    for seed in range(int(first), int(first) + int(count)):
        mix = mixes.mix(seed)
        control, managed = mixes.run(mix, managed=False), mixes.run(mix, managed=True)
        kinds = [kind for _, kind, _ in mix.jobs]
        faults = mixes.faults(mix, control, managed)
        emit(seed=seed, kinds=kinds, swap=mix.swap, control=control, managed=managed, faults=faults)


if __name__ == "__main__":
    main(*sys.argv[1:])
