"""The arithmetic behind the day benchmark's figures."""

import math

import pytest

from bench.day import report, shape, summary


def batch(**sizes):
    return summary.batch([(kind, 100.5, size) for kind, each in sizes.items() for size in each], 100, 2)


def test_a_late_or_missing_reply_counts_against_its_second_and_the_tail():
    due = [-0.5, 0.1, 0.9, 1.1, 1.2]
    alone, hurt = (
        summary.service(due, [at + wait for at, wait in zip(due, waits, strict=True)], 2)
        for waits in ([0.001] * 5, [0.001, 0.001, 0.2, math.inf, 0.001])
    )
    assert report.worst_second(hurt, alone) == 0.5
    assert (hurt["p50_ms"], hurt["p99_ms"], hurt["unanswered"]) == (1, summary.NEVER_MS, 1)


def test_no_resource_outweighs_another_by_its_count_of_jobs():
    static = batch(hash=[1] * 1000, scan=[1] * 10)
    assert report.work(batch(hash=[1] * 500, scan=[1] * 20), static) == pytest.approx(1)
    assert report.work(batch(hash=[1] * 9000), static) == 0


def test_jobs_count_by_their_size_and_not_by_how_slowly_they_ran():
    static = batch(hash=[1, 1], flood=[2], table=[100, 100])
    shares = report.work_by_resource(batch(hash=[5, 5, 5], table=[300]), static)
    assert shares == {"cpu": 0.75, "memory": 1.5}


def test_a_shift_is_lost_unless_its_worker_left_or_is_still_busy():
    lines = [line.split() for line in ("came 1 a", "left 2 a", "came 1 b", "came 3 b", "came 1 c")]
    assert (summary.lost_shifts(lines, {"b", "c"}), summary.lost_shifts(lines, {"a"})) == (1, 3)


def test_arrivals_follow_the_curve_and_its_spikes():
    host, curve = shape.HOSTS["native"], shape.curve(1)
    hours = [time / 4 for time, _ in shape.arrivals(host, 1, 4 * 24)]
    for start in (0.2, curve.peaks[0][0], curve.spikes[0][0]):
        share = sum(start <= hour < start + 0.4 for hour in hours) / 1.6 / host.reads
        assert share == pytest.approx(curve.load(start + 0.2), rel=0.15)


def test_each_day_has_its_own_curve_and_mix_with_harmful_and_harmless_jobs():
    days = (shape.TUNING_DAY, *shape.JUDGED_DAYS)
    mixes = [shape.workers(shape.HOSTS["guest"], day, shape.DAY_SECONDS) for day in days]
    assert len({str(shape.curve(day)) for day in days}) == len(set(map(str, mixes))) == 4
    assert all({"hash", "flood"} <= {worker.kind for worker in mix} for mix in mixes)
