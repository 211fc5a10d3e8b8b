"""The arithmetic behind the day benchmark's figures."""

import math

import pytest

from bench.day import report, shape


def day(arm, took, **done):
    due = [0.1, 0.9, 1.1, 1.2]
    jobs = {kind: [0.5] * count for kind, count in done.items()}
    return {"arm": arm, "round": 0, "seconds": 2, "due": due, "took_ms": took, "done": jobs}


def test_a_late_or_missing_reply_counts_against_its_second_and_the_tail():
    alone, hurt = day("alone", [1, 1, 1, 1]), day("unmanaged", [1, 200, None, 1])
    assert report.throughput(hurt, [hurt, alone]) == [0.5, 1.0]
    assert report.throughput(hurt, [hurt]) is None
    assert [report.percentile(report.waits(hurt), percent) for percent in (50, 75, 99)] == [1, 200, math.inf]


def test_no_kind_of_job_outweighs_another_by_its_count():
    static = day("static", [], cpu=1000, disk=10)
    assert report.work(day("colod", [], cpu=500, disk=20), [static]) == pytest.approx(1)
    assert report.work(day("colod", [], cpu=9000, disk=0), [static]) == 0


def test_arrivals_follow_the_curve_and_its_spikes():
    host = shape.HOSTS["native"]
    times = [time / 4 for time, _ in shape.arrivals(host, 4 * 24, seed=0)]

    def share_of_peak(hour):
        return sum(hour <= time < hour + 0.5 for time in times) / 2 / host.reads

    assert [share_of_peak(hour) for hour in (3, 4, 20)] == pytest.approx([0.15, 0.66, 1.48], rel=0.15)
