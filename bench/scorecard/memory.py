"""Memory, in emulated guests."""

from collections.abc import Iterator, Mapping
from functools import partial
from statistics import mean, median
from typing import Any

from bench.memory.runs import runs
from bench.memory.twelve import JOBS
from bench.results import Result
from bench.scorecard.rows import Part, Row, Section, count, row

Results = dict[str, list[Result]]
_RUNS = {each.name: each for each in runs()}


def _measure(*names: str) -> Results:
    found: Results = {name: [] for name in names}
    for name in names:
        found[name] += _RUNS[name].measure()
    return found


def _turns(results: Mapping[str, Results]) -> Iterator[Row]:
    found = {
        name.removeprefix("twelve-v2-"): each for part in results.values() for name, each in part.items()
    }
    managed = [run for name in ("20-plain", "20-memory", "60-memory") for run in found[name]]
    lost, unmanaged = (sum(JOBS - run["finished"] for run in each) for each in (managed, found["20-12"]))
    rival = f"{unmanaged} of {JOBS * len(found['20-12'])} (`xargs -P12`)"
    yield count("Jobs lost", lost, f"{JOBS * len(managed)} jobs", 0, rival)
    for length, arm, words, most in (
        ("20", "plain", "Time to finish, against `xargs -P5`: jobs of 20 s", 1.3),
        ("20", "memory", "The same with `--memory`", 1.1),
        ("60", "memory", "With `--memory`, and jobs of 60 s", 1.1),
    ):
        best = median(run["seconds"] for run in found[f"{length}-5"])
        yield row(
            words, "{:.2f} x", [run["seconds"] / best for run in found[f"{length}-{arm}"]], ("at most", most)
        )


def _growing(results: Mapping[str, Results]) -> Iterator[Row]:
    found = {name.replace("-v2", ""): each for part in results.values() for name, each in part.items()}
    colod, control = found["squeeze-colod-swap"], found["squeeze-unmanaged-swap"]
    alone = mean(run["mib_a_second"] for run in found["squeeze-alone-swap"])
    pace, rival = ([run["mib_a_second"] / alone for run in each] for each in (colod, control))
    yield row(
        "With swap: the service's pace, of alone", "{:.0%}", pace, ("at least", 0.9), {"no colod": rival}
    )
    lost, rival = (sum(run["jobs_lost"] for run in each) for each in (colod, control))
    yield count("Jobs lost", lost, f"{len(colod)} runs", 0, f"{rival} (no colod)")
    colod, control = found["squeeze-colod-noswap"], found["squeeze-unmanaged-noswap"]
    lost, rival = (sum(not run["survived"] for run in each) for each in (colod, control))
    yield count("Without swap: the service was killed", lost, f"{len(colod)} runs", 0, f"{rival} (no colod)")
    excess = sum(run["jobs_lost"] > run["fewest"][1] for run in colod)
    yield count("Runs that lost more jobs than had to go", excess, f"{len(colod)} runs", 0)
    pace, rival = (
        [mean(run["paces"]) for run in found[f"neighbour-{arm}"]] for arm in ("colod", "unmanaged")
    )
    yield row("A small job's pace beside a leak", "{:.0%}", pace, ("at least", 0.9), {"no colod": rival})


def _mixes(results: Mapping[str, Results]) -> Iterator[Row]:
    mixes = results["mixes"]["mixes-v2"]
    served, unserved = ([mix for mix in mixes if mix["has_service"] == has] for has in (True, False))

    def lost(figure: str, key: str, some: list[Result], among: str, most: int | None) -> Row:
        colod, control = (sum(mix[arm][key] for mix in some) for arm in ("colod", "control"))
        return count(figure, colod, among, most, f"{control} (no colod)")

    yield lost("Services lost", "service_lost", served, f"{len(served)} mixes", 0)
    for words, some in (("where there is no service", unserved), ("beside a service", served)):
        yield lost(f"Jobs lost {words}", "jobs_lost", some, f"{sum(mix['jobs'] for mix in some)} jobs", None)
    faults: list[Any] = [fault for mix in mixes for fault in mix["faults"] if fault.startswith("job")]
    yield count("Jobs lost for no service, or never ended", len(faults), f"{len(mixes)} mixes", 0)
    whole = [
        mix["colod"]["seconds"] / mix["control"]["seconds"]
        for mix in mixes
        if not (
            mix["leaks"]
            or any(mix[arm]["jobs_lost"] or mix[arm]["service_lost"] for arm in ("colod", "control"))
        )
    ]
    yield row("Time of a mix that lost nothing, against no colod", "{:.2f} x", whole)


def _part(minutes: int, pattern: str, arms: tuple[str, ...]) -> Part:
    return Part(minutes, partial(_measure, *map(pattern.format, arms)))


SECTIONS = [
    Section(
        "turns",
        "Twelve jobs of which five fit in memory",
        {
            "turns-short": _part(13, "twelve-v2-20-{}", ("12", *("5", "plain", "memory") * 3)),
            "turns-long": _part(7, "twelve-v2-60-{}", ("5", "memory")),
        },
        _turns,
        ("memory",),
    ),
    Section(
        "growth",
        "A service that takes half of memory",
        {
            "growth-swap": _part(16, "squeeze-v2-{}-swap", ("unmanaged", *("alone", "colod") * 3)),
            "growth-no-swap": _part(8, "squeeze-v2-{}-noswap", ("colod", "unmanaged")),
            "growth-leak": _part(2, "neighbour-v2-{}", ("colod", "unmanaged")),
        },
        _growing,
        ("memory",),
    ),
    Section(
        "mixes",
        "Random mixes of jobs that compete for memory",
        {"mixes": _part(40, "{}", ("mixes-v2",))},
        _mixes,
        ("memory",),
    ),
]
