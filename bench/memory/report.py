"""Turns stored results into Markdown tables and plots."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import Any

from bench.tables import markdown

Results = dict[str, list[dict[str, Any]]]


def _part(results: Results, part: str) -> Iterator[tuple[list[str], list[dict[str, Any]]]]:
    return ((name.split("-")[1:], found) for name, found in results.items() if name.startswith(f"{part}-"))


def first_percentile(counts: list[int]) -> int:
    return sorted(counts)[math.ceil(len(counts) / 100) - 1] if counts else 0


def _survive(results: Results) -> Iterator[list[object]]:
    yield [
        "Guest",
        "Arm",
        "Swap",
        "Service survived",
        "Seconds to grow",
        "Jobs lost",
        "Evictions",
        "Kernel kills",
    ]
    for (guest, arm, swap), trials in _part(results, "survive"):
        times = [trial["seconds"] for trial in trials if trial["survived"]]
        grew = f"{median(times):.1f} ({min(times):.1f}-{max(times):.1f})" if times else "-"
        means = (f"{mean(t[key] for t in trials):.2f}" for key in ("jobs_lost", "evictions", "kernel_kills"))
        yield [guest, arm, "yes" if swap == "swap" else "no", f"{len(times)} of {len(trials)}", grew, *means]


def _throughput(results: Results) -> Iterator[list[object]]:
    yield [
        "Guest",
        "Arm",
        "Seconds",
        "Median",
        "First percentile",
        "Of alone",
        "Read again",
        "Flooded",
        "Leaks ended by",
    ]
    for (guest, arm), (run,) in _part(results, "throughput"):
        counts, alone = run["counts"], results.get(f"throughput-{guest}-alone")
        low = first_percentile(counts)
        ends = Counter(run["triggers"]) + Counter(kernel=run["kernel_kills"])
        yield [
            guest,
            arm,
            len(counts),
            f"{median(counts):.0f}" if counts else "killed",
            low,
            f"{low / first_percentile(alone[0]['counts']):.0%}" if alone else "-",
            f"{run['reread_mib']} MiB",
            f"{run['flooded_mib'] / 1024:.0f} GiB",
            ", ".join(f"{cause} {count}" for cause, count in ends.items()) or "-",
        ]


def _reach(results: Results) -> Iterator[list[object]]:
    yield ["Guest", "Available", "Reached unhindered", "Then stalled for", "Ended by"]
    for (guest,), (run,) in _part(results, "reach"):
        reached = f"{run['reached_mib']} MiB ({run['reached_mib'] / run['available_mib']:.0%})"
        yield [
            guest,
            f"{run['available_mib']} MiB",
            reached,
            f"{run['stalled_seconds']} s",
            *run["ended_by"][:1],
        ]


def _twelve(results: Results) -> Iterator[list[object]]:
    yield ["Each job lasts", "Started by", "Finished", "Seconds", "Of -P5"]
    names = {"plain": "`xargs -P12 colodctl run`", "memory": "the same with `--memory`"}
    for (_, length, arm), (run,) in _part(results, "twelve"):
        best = results.get(f"twelve-v2-{length}-5")
        ratio = f"{run['seconds'] / best[0]['seconds']:.2f}" if best and run["finished"] == 12 else "-"
        yield [f"{length} s", names.get(arm, f"`xargs -P{arm}`"), run["finished"], run["seconds"], ratio]


def _squeeze(results: Results) -> Iterator[list[object]]:
    yield [
        "Swap",
        "Arm",
        "Service survived",
        "Seconds to grow",
        "MiB a second",
        "Cores",
        "Major faults",
        "Jobs lost",
        "Fewest",
    ]
    for (_, arm, swap), trials in _part(results, "squeeze"):
        lived = [trial for trial in trials if trial["survived"]]
        figures = (
            f"{median(t[key] for t in lived):.5g}" if lived else "-"
            for key in ("grew_in", "mib_a_second", "cores", "major_faults")
        )
        lost, fewest = (
            mean(t["jobs_lost"] for t in trials),
            [mean(t["fewest"][n] for t in trials) for n in (0, 1)],
        )
        least = "-" if swap == "swap" else f"{fewest[0]:.2f} to {fewest[1]:.2f}"
        yield [
            "yes" if swap == "swap" else "no",
            arm,
            f"{len(lived)} of {len(trials)}",
            *figures,
            f"{lost:.2f}",
            least,
        ]


def _neighbour(results: Results) -> Iterator[list[object]]:
    yield ["Arm", "Mean pace", "Worst 5 s"]
    for (_, arm), (run,) in _part(results, "neighbour"):
        yield [arm, f"{mean(run['paces']):.0%}", f"{min(run['paces']):.0%}"]


def _mixes(results: Results) -> Iterator[list[object]]:
    yield ["Arm", "Mixes", "Services lost", "Jobs lost"]
    for _, mixes in _part(results, "mixes"):
        for arm in ("control", "colod"):
            yield [
                arm,
                len(mixes),
                *(sum(mix[arm][key] for mix in mixes) for key in ("service_lost", "jobs_lost")),
            ]


def tables(results: Results) -> str:
    parts = _survive, _throughput, _reach, _twelve, _squeeze, _neighbour, _mixes
    return "\n\n".join(filter(None, (markdown(part(results)) for part in parts)))


def plots(results: Results, folder: Path) -> Iterator[Path]:
    traces = [(strategy, run) for (_, strategy), (run,) in _part(results, "trace")]
    if not traces:
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.3 * len(traces) + 0.5), layout="constrained")
    panels = figure.subplots(len(traces), sharex=True, sharey=True, squeeze=False)[:, 0]
    for panel, (strategy, run) in zip(panels, traces, strict=True):
        seconds, ceiling, be, service, free = zip(*run["rows"], strict=True)
        panel.step(seconds, ceiling, where="post", color="black", label="BE's limit")
        panel.fill_between(seconds, be, color="tab:orange", alpha=0.5, linewidth=0, label="BE's use")
        panel.plot(seconds, service, color="tab:blue", label="service")
        panel.plot(seconds, free, color="tab:green", linestyle=":", label="free")
        panel.set(title=strategy, ylabel="MiB", xlim=(0, seconds[-1]))
    panels[-1].set(xlabel="seconds", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(folder / "memory-strategies.png", dpi=90)
    yield folder / "memory-strategies.png"
