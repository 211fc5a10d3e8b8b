"""The kernel's health figures as metrics: one family for the host's, and one for the groups'."""

from functools import partial

from colod.core.readings.health import FIGURES, Series
from colod.record.metrics.exposition import Family, Samples
from colod.record.metrics.replies import Replies, each_group, find

_ONLY_HOST = ("disk_hung", "journal_commit", "direct_reclaims", "compactions", "steal")
_ONLY_GROUPS = ("direct_reclaim", "compaction")


def _of_host(figure: str, source: Replies) -> Samples:
    for series, track in (find(source.tree, "own.health") or {}).items():
        if series.figure == figure and not series.group:
            labels = {"device": series.device} if series.device else {}
            yield labels, track.total if FIGURES[figure].adds_up else track.value


def _of_groups(figure: str, source: Replies) -> Samples:
    tracks = find(source.tree, "own.health") or {}
    for labels, group in each_group(source):
        track = tracks.get(Series(figure, group["name"]))
        if track and (FIGURES[figure].adds_up or group["job_count"]):
            yield labels, track.total if FIGURES[figure].adds_up else track.value


HEALTH = tuple(
    Family(
        f"colod_{whose}_{name}{f'_{each.unit}' * (each.unit != 'count')}{'_total' * each.adds_up}",
        f"Of the {whose}: {each.words}.",
        partial(read, name),
    )
    for whose, read, absent in (("host", _of_host, _ONLY_GROUPS), ("group", _of_groups, _ONLY_HOST))
    for name, each in FIGURES.items()
    if name not in absent
)
