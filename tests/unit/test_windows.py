"""`[[windows]]`: what they may set, and when they are open."""

import time
from datetime import datetime

import pytest

from colod.config.convert import overlay
from colod.config.deadline import parse
from colod.config.windows import check_overlaps, upcoming
from colod.ctl import terms
from colod.errors import ConfigError

GROUPS = '[groups.etl]\nqos = "BE"\nmax_jobs = 2\nretry = 1\n[latency]\nobserve = true\n'


def window(start, length="1h", values='latency.max_slowdown = "30%"'):
    return f'[[windows]]\nstart = "{start}"\nlength = "{length}"\nset = {{ {values} }}\n'


@pytest.fixture(autouse=True)
def central_europe(monkeypatch):
    """In 2027, summer time lasts from 28 March to 31 October."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def at(text):
    return datetime.fromisoformat(f"2027-{text}:00").timestamp()


def test_a_window_replaces_only_the_keys_that_it_names(read_config):
    config = read_config(
        GROUPS + window("22:00", values='latency.max_slowdown = "30%", groups.etl.max_jobs = 8')
    )
    night, mistakes = overlay(config, config.windows[0].set)
    assert (night.latency.max_slowdown, night.latency.observe, mistakes) == (30, True, [])
    assert (night.groups["etl"].max_jobs, night.groups["etl"].retry, config.groups["etl"].max_jobs) == (
        8,
        1,
        2,
    )


@pytest.mark.parametrize(
    ("start", "length", "now", "opens", "closes"),
    [
        ("Mon..Fri 22:00", "8h", "01-09 05:59+01", "01-08 22:00+01", "01-09 06:00+01"),
        ("Mon..Fri 22:00", "8h", "01-09 06:00+01", "01-11 22:00+01", "01-12 06:00+01"),
        ("22:00", "8h", "03-28 05:30+02", "03-27 22:00+01", "03-28 06:00+02"),
        ("22:00", "8h", "10-31 05:30+01", "10-30 22:00+02", "10-31 06:00+01"),
        ("02:30", "1h", "03-28 01:00+01", "03-28 03:30+02", "03-28 04:30+02"),
        ("02:30", "10min", "10-31 02:00+02", "10-31 02:30+02", "10-31 02:40+02"),
        ("02:30", "10min", "10-31 02:35+01", "11-01 02:30+01", "11-01 02:40+01"),
        ("22:00 UTC", "8h", "03-28 07:30+02", "03-27 22:00+00", "03-28 06:00+00"),
        ("2027-06-01 12:00", "2d", "06-03 11:00+02", "06-01 12:00+02", "06-03 12:00+02"),
    ],
)
def test_a_window_follows_the_local_clock_across_daylight_saving(
    read_config, start, length, now, opens, closes
):
    assert upcoming(read_config(window(start, length)).windows, at(now))[:2] == (at(opens), at(closes))


@pytest.mark.parametrize(
    ("text", "due"),
    [
        ("6am", "01-03 06:00"),
        ("Monday 06:00", "01-04 06:00"),
        ("in 2h", "01-02 16:00"),
        ("tomorrow 7:30", "01-03 07:30"),
    ],
)
def test_the_deadline_of_a_run_is_the_next_such_time(monkeypatch, text, due):
    monkeypatch.setattr(time, "time", lambda: at("01-02 14:00+01"))
    assert terms.read("deadline", text) == at(f"{due}+01")


def test_windows_may_follow_each_other_in_every_season_and_may_be_over(read_config):
    config = read_config(window("22:00", "8h") + window("06:00", "16h") + window("2020-01-01 12:00"))
    check_overlaps(config.windows, at("03-20 12:00"))
    assert [upcoming(config.windows, at(f"03-28 {now}+02")).window for now in ("05:59", "06:00")] == [0, 1]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            window("Mon..Fri 22:00", "8h") + window("Sat 05:00"),
            r"windows\[1\].start: it opens on Sat .* before windows\[0\]",
        ),
        (window("hourly", "90min"), r"windows\[0\].start: .* before it has closed"),
        (
            window("hourly", "30min") + window("2099-06-01 11:45"),
            r"windows\[1\].start: it opens on Mon 2099-06-01",
        ),
        (window("tonight"), r"windows\[0\].start: cannot use 'tonight'"),
        (window("02-30 12:00"), "there is no such time"),
        (window("25:00"), "bad hour"),
        (window("22:00", "0s"), r"windows\[0\].length: .* out of range"),
        (
            window("22:00", values="latency.max_slowdwn = 30"),
            r"set.latency.max_slowdwn: unknown key .*max_slowdown",
        ),
        (window("22:00", values="groups.elt.max_jobs = 3"), r"set.groups.elt: there is no such table .*etl"),
        (window("22:00", values="evict.low_percent = 99"), r"set.evict.low_percent: .* below high_percent"),
        (
            window("22:00", values="groups.etl.guaranteed_cpu = 4"),
            r"set.groups.etl.guaranteed_cpu: .* 4 of 4 cores",
        ),
        (window("22:00", values='groups.etl.qos = "LS"'), "cannot change qos"),
        (window("22:00", values='daemon.prefix = "x"'), "cannot change daemon"),
        (window("22:00", values="latency.observe = false"), "cannot make it act"),
        (window("22:00", values=""), "it sets nothing"),
        ('[groups.a]\nqos = "BE"\ndeadline = 2020-01-01T06:00:00', "groups.a.deadline: .* in the past"),
        ('[groups.a]\nqos = "BE"\ndeadline = "0600"', 'groups.a.deadline: .*"06:00"'),
        ('[groups.a]\nqos = "BE"\ndeadline = "24:30"', "groups.a.deadline: .*hour"),
        ('[groups.a]\nqos = "LS"\nretry = 1', "groups.a.retry: it is for batch jobs"),
        ('[groups.a]\nqos = "BE"\ncpu_limit = 1\nguaranteed_cpu = 2', "above the group's cpu_limit"),
    ],
)
def test_mistakes_are_refused_by_name(read_config, text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        read_config(GROUPS + text, cpus=4)


@pytest.mark.parametrize(
    ("deadline", "start", "due"),
    [
        ("06:00", "01-05 02:00+01", "01-05 06:00+01"),
        ("06:00", "01-05 06:00+01", "01-06 06:00+01"),
        ("6:00", "03-27 23:00+01", "03-28 06:00+02"),
        ("8h", "03-27 23:00+01", "03-28 08:00+02"),
    ],
)
def test_a_deadline_is_the_next_such_time_or_a_length_from_the_start(deadline, start, due):
    assert parse(deadline).after(at(start)) == at(due)
