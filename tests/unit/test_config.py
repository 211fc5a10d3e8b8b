import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Config, Priority, Qos, load, quantities
from colod.config.quantities import Amount
from colod.cpulist import format_cpus, parse_cpus
from colod.errors import ConfigError

EXAMPLE = Path(__file__).parents[2] / "etc" / "colod.toml"
CLEAN = """# Gr\u00f6\u00dfe \u2013 caf\u00e9
[node]
reserved_cpu = 0.5
reserved_memory = 1073741824
[cpu]
policy = "cfs_quota"
threshold_percent = 70
observe = true
period = 0.05
[groups.etl]
qos = "BE"
priority = "mid"
units = ["a.service", "b@*.service"]
match = [{ name = "gr\u00f6\u00dfe" }]
"""
TYPED = """[node]
reserved_cpu = "500M"
reserved_memory = " 1 gib "
[cpu]
policy = "CFS-Quota"
threshold_percent = "70 %"
observe = "Yes"
period\u00a0=\u00a0"50\u00a0ms"
[groups.etl]
qos = "be"
priority = "MID"
units = "a, b@*.Service"
match = { name = "gr\u00f6\u00dfe" }
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_usual_encoding_and_line_ending_reads_the_same(read_config, encoding, ending):
    assert read_config(CLEAN.replace("\n", ending).encode(encoding)) == read_config(CLEAN)


@given(
    name=st.text(
        st.characters(categories=["L", "N", "P", "S"], exclude_characters="'\ufffd"), min_size=1, max_size=60
    )
)
def test_utf8_is_never_taken_for_something_else(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "utf8.toml"
    path.write_text(f"# {name}\n[groups.a]\nqos='BE'\nmatch=[{{name='{name}'}}]\n")
    assert load(path).groups["a"].match[0].name == name


def test_values_as_people_type_them(read_config):
    assert read_config(TYPED) == read_config(CLEAN)


@pytest.mark.parametrize(
    ("parse", "spellings", "value"),
    [
        (quantities.size, ["512MiB", "512 mi", "512M", "0.5G", "0,5 GiB", 536870912, "536,870,912"], 2**29),
        (quantities.size, ["2GB", "2 gb", "2e9", "2_000 MB", "2.000.000.000", "2 000 000 kB"], 2 * 10**9),
        (quantities.cores, ["1500m", 1.5, "1,5", "1.5 cores", "1,500m"], 1.5),
        (quantities.percent, [65, "65", "65%", " 65 % ", "65,0 percent"], 65),
        (quantities.duration, [90, "90s", "1.5 min", "1m30s", "1 Minute 30 Seconds", "90000ms"], 90),
        (quantities.bit_rate, ["1Gbit", "1 Gbps", "1000Mb/s", "1g", "125MB/s", "1 GBit/s", 10**9], 10**9),
        (quantities.memory_amount, ["5%", "5 %"], Amount(5, percent=True)),
        (quantities.count, [4096, "4096", "4,096", 4096.0], 4096),
    ],
)
def test_spellings(parse, spellings, value):
    assert [parse(spelling) for spelling in spellings] == [value] * len(spellings)


@given(st.one_of(st.text("0123456789.,_ e+-%mMGibs\u0661"), st.floats(), st.integers()))
def test_a_quantity_is_finite_or_refused_cleanly(raw):
    for parse in (
        quantities.size,
        quantities.duration,
        quantities.percent,
        quantities.bit_rate,
        quantities.count,
    ):
        with suppress(ValueError):
            assert 0 <= parse(raw) < 2**70


@given(st.frozensets(st.integers(0, 600)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpus(format_cpus(cpus)) == cpus


def test_drop_ins_apply_in_name_order_tables_merge_and_lists_replace(read_config):
    later = '[cpu]\nmin_percent = 9\n[groups.etl]\nunits = ["c"]\n'
    config = read_config(CLEAN, b=later, a='[cpu]\nmin_percent = 7\n[groups.web]\nqos = "LS"\n')
    assert (config.cpu.min_percent, config.cpu.threshold_percent) == (9, 70)
    assert config.groups["etl"].units == ("c.service",)
    assert config.groups["etl"].priority is Priority.MID
    assert config.groups["web"].effective_priority is Priority.PROD


BE = '[groups.a]\nqos = "BE"\n'


@pytest.mark.parametrize(
    ("text", "key", "word"),
    [
        ("[cpu]\ntreshold_percent = 1", "cpu.treshold_percent", "did you mean threshold_percent"),
        ("[cpus]", "cpus", "did you mean cpu"),
        ("cpu = 4", "cpu", "not a table"),
        ("version = 2", "version", "out of range"),
        ("[cpu]\nthreshold_percent = 101", "cpu.threshold_percent", "more than 100"),
        ("[cpu]\nthreshold_percent = 0.65", "cpu.threshold_percent", 'could mean "65%"'),
        ("[cpu]\nthreshold_percent = nan", "cpu.threshold_percent", "number"),
        ("[cpu]\nthreshold_percent = true", "cpu.threshold_percent", "not a number"),
        ("[cpu]\nmin_percent = 70", "cpu.min_percent", "above threshold_percent"),
        ('[cpu]\npolicy = "nice"', "cpu.policy", '"cpuset"'),
        ('[node]\nreserved_memory = "1,024 MiB"', "node.reserved_memory", "could mean 1024 or 1.024"),
        ('[node]\nreserved_cpu = "-1"', "node.reserved_cpu", "negative"),
        ('[node]\ncpus = "3-1"', "node.cpus", "backwards"),
        ('[node]\ncpus = "0-8"', "node.cpus", "no CPU 8"),
        ('[daemon]\nprefix = "../x"', "daemon.prefix", "safe name"),
        ('[daemon]\nsocket = "colod.sock"', "daemon.socket", "absolute"),
        ('[groups."a/b"]\nqos = "BE"', "groups.a/b", "safe name"),
        ("[groups.a]", "groups.a.qos", "required"),
        (BE + 'priority = "prod"', "groups.a.priority", "batch or mid or free"),
        ('[groups.a]\nqos = "LS"\npriority = "free"', "groups.a.priority", "prod or mid"),
        (
            BE + "match = [{ user = 'x' }, { cmdline = '(' }]",
            "groups.a.match[1].cmdline",
            "regular expression",
        ),
        (BE + "match = [{}]", "groups.a.match[0]", "empty"),
        (BE + 'units = ["a[.service"]', "groups.a.units", "bracket"),
        (BE + 'units = ["backup.socket"]', "groups.a.units", "name the service"),
        (BE + "memory_limit = 512", "groups.a.memory_limit", "add a unit"),
        ('[groups.a]\nqos = "LS"\nmatch = [{ name = "nginx" }]', "groups.a.match", "forge"),
        ('[groups.a]\nqos = "LS"\ncpu_limit = 1', "groups.a.cpu_limit", "only BE"),
        (
            '[groups.a]\nqos = "LSR"\ncpus = 5\n[groups.b]\nqos = "LSE"\ncpus = "5-7"',
            "groups.b.cpus",
            "5 (a) + 3 (b) of 8",
        ),
        ("".join(f'[groups.g{n}]\nqos = "BE"\n' for n in range(1001)), "groups", "limit is 1000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_the_file_the_key_and_a_hint(read_config, text, key, word):
    with pytest.raises(ConfigError) as caught:
        read_config("", cpus=8, wrong=text)
    assert f"colod.d/wrong.toml: {key}: " in caught.value.message
    assert caught.value.hint
    assert word in str(caught.value)


@pytest.mark.parametrize(
    ("data", "word"),
    [
        (b"a = \n", "line 1"),
        (b"#" * (2**20 + 1), "too large"),
        (b"a=" + b"[" * 5000, "TOML"),
        (bytes(range(256)), ""),
    ],
    ids=["syntax", "size", "depth", "binary"],
)
def test_an_unreadable_file_is_named(read_config, data, word):
    with pytest.raises(ConfigError, match=f"colod.toml: .*{word}"):
        read_config(data)


def test_the_example_is_valid_and_its_comments_show_the_defaults(read_config):
    assert load(EXAMPLE).groups["batch"].qos is Qos.BE
    config = read_config(re.sub(r"(?m)^# (?=\[|\w+ = )", "", EXAMPLE.read_text()))
    assert len(config.groups) > 2
    assert config == Config(groups=config.groups, windows=config.windows)
