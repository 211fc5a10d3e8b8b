"""Reading a service's own histogram, and the keys that name it."""

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Config
from colod.config.convert import convert
from colod.config.keys import InvalidError
from colod.errors import ColodError
from colod.host.latency.histogram import parse

PAGE = r"""# TYPE t_seconds histogram
t_seconds_bucket{path="/a}",le="0.01"} 6
t_seconds_bucket{path="/a}",le="0.1"} 8 1700000000000
t_seconds_bucket{path="/a}",le="+Inf"} 8 # {trace="1"} 0.5
t_seconds_sum{path="/a}"} 0.2
t_seconds_bucket{le="1e-2",path="x\",le=\"5"} 1
t_seconds_bucket{le="0.10",path="x\",le=\"5"} 1
t_seconds_bucket{le="+Inf",path="x\",le=\"5"} 2.0
t_seconds_sum{path="x"} 0.3
other_t_seconds_bucket{le="+Inf"} 100
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("name", "unit"), [("t_seconds", 1), ("t_milliseconds", 1e-3)])
def test_all_labels_are_added_up(name, unit, ending):
    totals = parse([PAGE.replace("t_seconds", name).replace("\n", ending).encode()], name, 0.0)
    assert (totals.requests, totals.seconds, totals.counts) == (10, 0.5 * unit, [7, 2, 1])
    assert totals.bounds == pytest.approx([0, 0.01 * unit, 0.1 * unit, 0.2 * unit])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+Inf", "5"),
        ("_sum", "_total"),
        ("} 6", "} 60"),
        ("} 6", "} NaN"),
        ("} 0.2", "} -1"),
        ("1e-2", "nan"),
    ],
)
def test_a_histogram_that_is_not_whole_is_refused(old, new):
    with pytest.raises(ColodError, match=r"whole histogram|malformed"):
        parse([PAGE.replace(old, new).encode()], "t_seconds", 0.0)


@given(st.integers(0, len(PAGE)), st.integers(0, 20), st.binary(max_size=8))
def test_damage_gives_a_message_or_figures_that_add_up(at, length, junk):
    try:
        totals = parse([PAGE.encode()[:at] + junk + PAGE.encode()[at + length :]], "t_seconds", 0.0)
    except ColodError:
        return
    assert (
        sum(totals.counts) == pytest.approx(totals.requests) and len(totals.bounds) == len(totals.counts) + 1
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('latency_from = { url = "http://x/" }', "no histogram is named"),
        ('latency_from = { histogram = "x" }', "no url is given"),
        ('latency_from = { url = "file:///etc/shadow", histogram = "x" }', "not an HTTP address"),
        ('latency_from = { url = "localhost:9113", histogram = "x" }', "not an HTTP address"),
        ('latency_from = { url = "http://x:port/", histogram = "x" }', "cannot use"),
        ('latency_from = { url = "http://x/", histogram = "x{a=1}" }', "not a metric's name"),
        ('max_slowdown = "5%"\nlatency_target = "5ms"', "max_slowdown too"),
        ("max_slowdown = 0.1", "could mean"),
        ('latency_target = "1h"', "out of range"),
    ],
)
def test_a_wrong_key_names_its_cause(line, cause):
    with pytest.raises(InvalidError, match=cause):
        convert(Config, tomli.loads(f'[groups.web]\nqos = "LS"\n{line}'))


def test_batch_work_has_no_budget():
    with pytest.raises(InvalidError, match="not a service"):
        convert(Config, tomli.loads('[groups.etl]\nqos = "BE"\nmax_slowdown = 5'))
