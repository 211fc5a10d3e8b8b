"""The maps of an operator's own eBPF programs as metrics."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from colod.core.readings.programs import Metric
from colod.record.metrics.exposition import Family, Samples


def families(metrics: Sequence[Metric]) -> list[Family]:
    return [
        Family(f"colod_program_{each.name}", each.help, partial(_samples, each), bool(each.bounds))
        for each in metrics
    ]


def _samples(metric: Metric, _: object) -> Samples:
    for values, (*counts, total) in metric.values.items():
        labels = dict(zip(metric.labels, values, strict=True))
        if not metric.bounds:
            yield labels, total
            continue
        ends = (*(f"{bound:.15g}" for bound in metric.bounds), "+Inf")
        for end, count in zip(ends, accumulate(counts), strict=True):
            yield labels | {"": "_bucket", "le": end}, count
        yield labels | {"": "_sum"}, total * metric.multiplier
        yield labels | {"": "_count"}, sum(counts)
