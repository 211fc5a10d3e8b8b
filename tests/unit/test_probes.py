"""The probes' arithmetic, and their behaviour when nothing loads."""

import sys
import threading
import time

import msgspec
import pytest

from colod.control.probes.figures import figures
from colod.core.readings.probes import BUCKETS, Counters, GroupReading, Histogram, Pressure, Waits, Watch
from colod.host.probes import chooser, layout, loaders, perf
from colod.host.probes.backend import Unavailable
from colod.host.probes.cgroup_files import CgroupFiles
from colod.host.probes.counting import batches
from colod.host.probes.monitor import Monitor, sweep_seconds
from colod.host.probes.schedstat import suspicion
from tests.support.waiting import until


def histogram(seconds=0.0, **counts):
    return Histogram(tuple(counts.get(f"b{bucket}", 0) for bucket in range(BUCKETS)), seconds)


def test_a_percentile_lies_in_the_bucket_that_holds_it():
    waits = histogram(b4=98, b22=2)
    assert 2.048 <= waits.percentile_us(50) <= 3.072
    assert waits.percentile_us(99) == pytest.approx((1048.576 + 1572.864) / 2)
    assert histogram().percentile_us(99) is None


def test_counts_are_summed_over_cpus_field_by_field():
    fields = range(2**40, 2**40 + 4 * BUCKETS + 6)
    waits, stalls = layout.decode(layout.add_cpus(layout.COUNTS.pack(*fields) * 3))
    assert waits.by_itself.counts == tuple(3 * field for field in fields[BUCKETS : 2 * BUCKETS])
    assert stalls.compaction_seconds == 3 * fields[-1] / 1e9


def test_a_reading_survives_storage_and_becomes_figures():
    waits = Waits(histogram(0.3, b22=2), histogram(0.1, b4=98), histogram())
    reading = GroupReading(5.0, 1.0, waits, 40.0, counters=Counters(2.0, 3e9, 2e9, cache_misses=1e6))
    assert msgspec.json.decode(msgspec.json.encode(reading), type=GroupReading) == reading
    shown = figures([reading, reading])
    assert shown["runq_blame"] == {"batch": 0.75, "itself": 0.25, "other": 0}
    assert (shown["cpi"], shown["cache_misses_per_second"], shown["llc_misses_per_second"]) == (
        1.5,
        5e5,
        None,
    )


def test_what_was_not_measured_is_absent_not_zero():
    shown = figures([])
    assert set(shown.pop("pressure").values()) == set(shown.values()) == {None}


@pytest.mark.parametrize(
    ("per_cpu", "total"),
    [
        ([(100, 10, 10), (50, 10, 10)], 150),
        ([(100, 40, 10), (50, 10, 10)], 450),
        ([(100, 10, 10), (0, 10, 0)], 200),
        ([(100, 10, 10), (0, 0, 0)], 100),
        ([(0, 0, 0)], 0),
        ([(0, 10, 0)], None),
        ([], None),
    ],
)
def test_counts_are_scaled_for_multiplexing(per_cpu, total):
    assert perf.scaled(per_cpu) == total


def test_counters_are_opened_for_a_bounded_number_of_cgroups():
    watches = [Watch(str(size), 1, (), perf_cgroups=("x",) * size) for size in (2, 1, 9, 3, 4)]
    assert [[watch.name for watch in batch] for batch in batches(watches, 4)] == [["2", "1"], ["3"], ["4"]]


def test_the_worst_cgroup_speaks_for_a_group_and_a_new_cgroup_is_no_negative(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    files = CgroupFiles(Watch("web", 1, *[tuple(map(str, paths))] * 2))

    def look(*totals):
        for path, total in zip(paths, totals, strict=True):
            path.mkdir(exist_ok=True)
            (path / "io.pressure").write_text(f"some avg10=0.00 total={total * 10_000}\nfull total=7\n")
            (path / "cpu.stat").write_text(f"nr_periods {total * 4}\nnr_throttled {total}\n")
        return files.pressure(2.0), files.throttled()

    assert look(100, 100) == (Pressure(), None)
    assert look(110, 150) == (Pressure(io=0.25), 0.25)
    assert look(1, 1) == (Pressure(), None)


def test_pressure_stands_in_where_there_is_no_schedstat():
    web = Watch("web", 1000, ())
    assert suspicion(web, GroupReading(5.0, 1.0, pressure=Pressure(cpu=0.3))).attributed is False
    assert suspicion(web, GroupReading(5.0, 1.0, pressure=Pressure(cpu=0.3), throttled=0.5)) is None
    assert suspicion(web, GroupReading(5.0, 1.0, mean_wait_us=20.0, pressure=Pressure(cpu=0.3))) is None
    assert suspicion(Watch("etl", None, ()), GroupReading(5.0, 1.0, mean_wait_us=9e4)) is None


def test_every_group_is_read_in_turn_and_few_in_one_tick():
    monitor = Monitor("schedstat", by_cpu_cgroup=False)
    try:
        monitor.watch([Watch(f"g{number}", 1000, ()) for number in range(500)], 1.0)
        monitor.sweep(1.0)
        for tick in range(round(sweep_seconds(500) / 0.2) + 2):
            before = len(monitor.recent)
            monitor.sweep(1.2 + tick * 0.2)
            assert len(monitor.recent) - before <= 11
        assert len(monitor.recent) == 500
    finally:
        monitor.close()


@pytest.mark.parametrize(
    ("helper", "reason"),
    [
        (["false"], "its helper exited with status 1"),
        (["true"], "its helper exited with status 0"),
        (["sh", "-c", "echo noise; echo no headers >&2; exit 1"], "no headers"),
        (["sh", "-c", "exec sleep 60"], "its helper did not finish"),
        (["/no/python"], "cannot start /no/python"),
        ([sys.executable, "-IS", loaders.BCC_HELPER[-1]], "bcc is not installed"),
    ],
)
def test_a_helper_that_fails_is_named_as_the_cause(monkeypatch, helper, reason):
    monkeypatch.setattr(loaders, "BCC_HELPER", helper)
    monkeypatch.setattr(loaders, "BCC_SECONDS", 0.2 if "finish" in reason else 30)
    with pytest.raises(Unavailable, match=reason):
        loaders.load_bcc()


def test_without_btf_and_with_a_failing_helper_it_falls_back_and_backs_off(monkeypatch, tmp_path):
    attempts = tmp_path / "attempts"
    monkeypatch.setattr(loaders, "KERNEL_BTF", tmp_path / "none")
    monkeypatch.setattr(loaders, "BCC_HELPER", ["sh", "-c", f"date +%s.%N >>{attempts}; exit 3"])
    monkeypatch.setattr(chooser, "FIRST_RETRY_SECONDS", 0.1)
    monitor = Monitor("auto", by_cpu_cgroup=False)
    try:
        until(lambda: len(attempts.read_text().split()) >= 4)
        assert monitor.alarms() == []
        assert (monitor.backend, monitor.loading) == ("schedstat", False)
        assert monitor.failures == {
            "libbpf": "the kernel has no BTF",
            "bcc": "its helper exited with status 3",
        }
    finally:
        monitor.close()
    times = [float(word) for word in attempts.read_text().split()]
    assert all(times[n + 1] - times[n] >= 0.1 * 2**n for n in range(3))
    until(lambda: "probes" not in {thread.name for thread in threading.enumerate()})


def test_a_slow_loader_never_holds_the_caller(monkeypatch):
    monkeypatch.setattr(loaders, "BCC_HELPER", ["sh", "-c", "sleep 2"])
    began = time.monotonic()
    monitor = Monitor("bcc", by_cpu_cgroup=False)
    assert (monitor.alarms(), monitor.loading, monitor.backend) == ([], True, "schedstat")
    monitor.close()
    assert time.monotonic() - began < 1
