"""Smoothing, the forecast and its file, and the verdict."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.apply.forecast import ForecastStore
from colod.config.capacity import Capacity, Load
from colod.control.capacity import forecast, load
from colod.control.capacity.controller import SaveForecast
from colod.control.capacity.smoothing import Span, mean, slid, with_value
from colod.errors import ConfigError
from colod.events import Events

GIB = 2**30
CONFIG = Capacity(margin_percent=0, forecast_after=600, half_life=3600)


def learned(*spells, peaks=forecast.NOTHING):
    """Each spell is minutes, cores and GiB."""
    for minutes, cores, gib in spells:
        for _ in range(minutes):
            peaks = forecast.learn(peaks, CONFIG, 60, cores, gib * GIB)
    return peaks


@given(st.lists(st.floats(0, 64), min_size=1, max_size=60), st.integers(0, 20))
def test_a_peak_counts_at_once_and_until_it_is_older_than_the_calm(values, calm):
    peak = ()
    for now, value in enumerate(values):
        peak = with_value(peak, now, value, calm)
        assert peak[0][1] == max(values[max(0, now - calm) : now + 1])


def test_the_mean_is_of_one_second():
    spans = ()
    for span in (Span(0.0, 0.5, 0.0, 9.0), Span(1.0, 0.5, 2.0, 1.0), Span(1.5, 0.5, 1.0, 3.0)):
        spans = slid(spans, span)
    assert mean(spans) == Span(1.5, 1.0, 1.5, 2.0)


def test_the_forecast_covers_usual_peaks_ignores_a_rare_one_and_forgets():
    assert forecast.forecast(learned((9, 2, 4)), CONFIG) is None
    usual = forecast.forecast(learned((1, 30, 60), (100, 1, 2), (10, 4, 8), (10, 1, 2)), CONFIG)
    assert 4 <= usual.cpu <= 4 * 1.05 and 8 * GIB <= usual.memory <= 8 * GIB * 1.05
    later = forecast.forecast(learned((60, 4, 8), (6 * 60, 1, 2)), CONFIG)
    assert 1 <= later.cpu <= 1.05 and later.memory <= 2 * GIB * 1.05
    cautious = forecast.forecast(learned((10, 1, 2)), Capacity(forecast_after=600, margin_percent=50))
    assert cautious.cpu == pytest.approx(later.cpu * 1.5)
    assert len(learned((1, 30, 60), (25 * 60, 1, 2)).cpu) == 1


def test_the_histograms_survive_a_restart_and_version_1_stays_readable(tmp_path):
    store, peaks = ForecastStore(tmp_path, Events(None)), learned((10, 0, 0), (10, 2, 4))
    store.do(None, SaveForecast(peaks))
    store.close()
    assert ForecastStore(tmp_path, Events(None)).load() == peaks
    stored = {"version": 1, "seconds": 600, "cpu": {"100": 60.0}, "memory": {"150": 60.0}}
    (tmp_path / "forecast.json").write_text(json.dumps(stored))
    assert forecast.forecast(store.load(), CONFIG) == pytest.approx((1.315, 1508 * 2**20), rel=0.001)


@pytest.mark.parametrize(
    "text",
    [
        b'{"version": 1, "seco',
        b"\xff\x00",
        b'{"version": 2, "seconds": 1, "cpu": {}, "memory": {}}',
        b'{"version": 1, "seconds": 1, "cpu": {"99999": 1}, "memory": {}}',
    ],
)
def test_a_file_that_cannot_be_used_is_kept_aside(tmp_path, text):
    (tmp_path / "forecast.json").write_bytes(text)
    events = Events(None)
    assert ForecastStore(tmp_path, events).load() == forecast.NOTHING
    assert (tmp_path / "forecast.unreadable").read_bytes() == text
    assert events.since()[0].kind == "forecast.reset"


def use(time, ls=0.0, be=0.0, memory=0.0):
    return load.Use(
        time, load.columns([0, 0, ls, be], ls + be), load.columns([0, 0, math.nan, memory], memory)
    )


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ({"ls": 2.9, "be": 7, "memory": 49}, "idle"),
        ({"ls": 3.1}, "normal"),
        ({"memory": 51}, "normal"),
        ({"ls": 6, "memory": 85}, "normal"),
        ({"ls": 6.1}, "hot"),
        ({"memory": 86}, "hot"),
    ],
)
def test_idle_needs_every_resource_and_hot_only_one(figures, verdict):
    assert load.judge(Load(), [use(0, **figures)], 10, 100).verdict == verdict


def test_each_window_has_its_own_figures_and_the_unknown_is_absent():
    history = [use(time, ls=9 if time < 100 else time % 20) for time in range(400)]
    cpu = load.summary(history, "cpu", 3)["LS"]
    assert (cpu["now"], cpu["1m"]) == (19, {"mean": 9.5, "p95": 18, "peak": 19})
    assert cpu["15m"]["mean"] == 9.375
    assert load.summary(history, "memory", None)["LS"] == {"now": None, "1m": None, "5m": None, "15m": None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[load]\ncpu_low_percent = 70", "above cpu_high_percent"),
        ('[groups.a]\nqos = "LS"\nmanager = { user = "yarn" }', "only BE has managers"),
        ('[groups.a]\nqos = "BE"\nmanager = { unit = "nm" }', "manager.user: a manager needs a user"),
        (
            '[groups.a]\nqos = "BE"\nunits = ["n*"]\nmanager = { user = "y", unit = "nm" }',
            "never be suppressed",
        ),
    ],
)
def test_a_config_that_makes_no_sense_is_refused(read_config, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read_config(text)
