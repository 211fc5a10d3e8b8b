"""Seeded mixes of jobs, each without colod and then with it. What is lost?"""

import sys
from contextlib import redirect_stdout

from bench.results import emit
from tests.lab.guests import current
from tests.support import mixes


def main(seeds: str) -> None:
    if current() is None:
        sys.exit("this fills all memory, so it runs only in a guest; use scripts/bench memory")
    for seed in range(int(seeds)):
        mix = mixes.mix(seed)
        with redirect_stdout(None):
            control, managed = mixes.run(mix, managed=False), mixes.run(mix, managed=True)
        counted = [kind != mixes.LEAK for _, kind, _ in mix.jobs]
        arms = {
            name: {
                "service_lost": arm["service"] is False,
                "jobs_lost": sum(
                    counts and status != 0 for counts, status in zip(counted, arm["statuses"], strict=True)
                ),
                "seconds": arm["seconds"],
            }
            for name, arm in (("control", control), ("colod", managed))
        }
        faults = mixes.faults(mix, control, managed)
        emit(
            seed=seed,
            has_service=bool(mix.service),
            jobs=sum(counted),
            leaks=not all(counted),
            faults=faults,
            **arms,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
