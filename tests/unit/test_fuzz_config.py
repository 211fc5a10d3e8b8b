"""Whatever people write in a config or on the command line gives a value, or an error that names the cause."""

import math
from contextlib import suppress
from typing import get_args

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from colod.config import Config, load, quantities
from colod.config.convert import convert, declared
from colod.config.keys import InvalidError, Key
from colod.config.reader import load_daemon
from colod.cpulist import MAX_CPU, parse_cpus
from colod.errors import ConfigError, UsageError
from colod.record.history.times import time_range
from colod.text import printable
from colod.yarn import config as yarn
from tests.support.damage import damaged

NOW = 1_800_000_000.0
DAEMON = b'[daemon]\nsocket = "/run/x.sock"\nprefix = "x"\n'
SAMPLE = b"""[node]
reserved_memory = "1.5 GiB"
cpus = "0-3,6"
[net]
interfaces = [{ name = "eth0", egress = "1Gbit" }]
[metrics]
listen = "[::1]:9842"
[groups.db]
qos = "LSR"
cpus = 2
memory_low = "10%"
[groups.etl]
qos = "BE"
units = ["a@*.service"]
match = [{ user = 7, cmdline = '(?i)^a[b-c]{1,2}\\d' }]
containers = [{ label = "a=b" }]
io_limits = [{ device = "8:0", read_bps = "1MB/s" }]
evict_hook = "/bin/echo 'a b'"
evict_grace = "1m 30s"
"""
WORDS = ("1.5 GiB", "65%", "1h 30min", "125MB/s", "0-3,8", "/a/b", "a@*.service", "[::1]:9842", "yes", "a=b")
WORDS += (r"(?P<a>[[:alpha:]]{1,2})\1(?i:\p{L}){e<=1}", "https://a.b:80", "/bin/sh -c 'a'", "8:0", "AF21")
SCALARS = (
    damaged(*map(str.encode, WORDS)).map(lambda data: data.decode(errors="replace"))
    | st.one_of(st.integers(), st.floats(), st.booleans(), st.dates(), st.text(max_size=5))
    | st.sampled_from(WORDS)
)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(max_size=2), SCALARS, max_size=1)


def tables(table):
    yield table
    for each in declared(table).values():
        if not isinstance(each, Key):
            yield from tables(next(inner for inner in (*get_args(each), each) if inner is not str))


TABLES = list(dict.fromkeys([*tables(Config), yarn.Settings]))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("config") / "colod.toml"


@given(VALUES)
@example(raw="(?V0)(?V1)")
def test_every_key_takes_any_value_or_refuses_it_by_name(raw):
    for table in TABLES:
        required = {"qos": "BE"} if "qos" in declared(table) else {}
        for name in declared(table):
            try:
                value = getattr(convert(table, required | {name: raw}), name)
            except InvalidError as error:
                assert str(error) and error.hint
            else:
                assert not isinstance(value, float) or 0 <= value < math.inf


@given(damaged(SAMPLE))
@example(b"[history]\nmax_size = 0x" + b"f" * 5000)
@example(b"[cpu]\nenabled." + b"a." * 990 + b"a = 1")
def test_a_damaged_file_loads_or_is_named_and_never_blocks_an_undo(file, data):
    file.write_bytes(DAEMON + b"[cores]\n" + data)
    try:
        assert load(file, frozenset(range(8)), 1 << 33).daemon.prefix == "x"
    except ConfigError as error:
        assert error.message.startswith(f"{file}: ") and error.hint
    assert load_daemon(file).socket == "/run/x.sock"


def test_the_sample_is_valid(file):
    file.write_bytes(SAMPLE)
    assert load(file, frozenset(range(8)), 1 << 33).groups.keys() == {"db", "etl"}


@given(st.integers(0, 4095), st.integers(1, 4), st.sampled_from(["", " ", "\u00a0"]), st.booleans())
def test_quantities_mean_what_they_say(number, power, space, lower):
    def spelled(unit):
        return f"{number}{space}{unit.lower() if lower else unit}"

    letter = " KMGT"[power]
    assert quantities.size(spelled(f"{letter}iB")) == number * 1024**power
    assert quantities.size(spelled(f"{letter}B")) == number * 1000**power
    assert quantities.size(f"{number * 1000**power:,}") == number * 1000**power
    assert quantities.bit_rate(spelled(f"{letter}bit/s")) == number * 1000**power
    assert quantities.cores(spelled("m")) == number / 1000
    assert quantities.duration(f"{power}h{space}{spelled('S')}") == power * 3600 + number


@given(st.integers(1, 10**6))
def test_a_size_with_decimals_is_exact(thousandths):
    assert quantities.size(f"{thousandths / 1000}GB") == thousandths * 10**6
    assert quantities.bit_rate(f"{thousandths / 1000}Gbit") == thousandths * 10**6


@given(st.text("0189,;- .\u2013\u0663\n", max_size=12))
def test_a_cpu_list_names_only_cpus_that_can_exist(text):
    with suppress(ValueError):
        cpus = parse_cpus(text)
        assert all(0 <= cpu <= MAX_CPU for cpu in cpus) and bool(cpus) == any(map(str.isdigit, text))


@given(
    damaged(b"2h ago", b"14:30:05", b"2026-03-01 14:30+01:00", b"@1700000000.5", b"yesterday"), st.booleans()
)
def test_a_time_gives_a_range_that_can_be_shown_or_a_usage_error(data, is_end):
    text = data.decode(errors="surrogateescape")
    try:
        since, until = time_range(*((None, text) if is_end else (text, None)), NOW, 60.0)
    except UsageError as error:
        assert "--" in error.message and error.hint
    else:
        assert 0 <= since < until < 2.6e11


@given(st.text(st.characters(exclude_categories=())))
def test_outside_text_becomes_one_line_and_plain_text_stays(text):
    shown = printable(text)
    assert shown.isprintable() and printable(shown) == shown and shown.encode().decode() == shown
    assert (shown == text) == text.isprintable()
