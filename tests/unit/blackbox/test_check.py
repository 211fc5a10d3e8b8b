"""`colod --check`: how files are decoded, what is refused, and candidates."""

import json
import re

import pytest

BE = '[groups.etl]\nqos = "BE"\n'


def keys(refusals):
    return sorted(re.match(r"colod: [^:]+: ([^:]+):", line)[1] for line in refusals)


def test_a_stray_byte_in_a_comment_changes_no_value(etc):
    rule = 'match = [{ exe = "/opt/café/#db" }]'.encode()
    etc.write("colod.d/a.toml", b"# J\xfcrgen's \"rule\x1a\n" + BE.encode() + rule + b" # \xe9\n")
    assert "exe /opt/café/#db" in etc.ctl("enforce", "limits", "--dry-run").stdout


@pytest.mark.parametrize(
    "line", [b'match = { exe = "/opt/#caf\xe9" }', b"match = { name = '''\xe9''' }", b"evict_order\xa0= 1"]
)
def test_a_stray_byte_elsewhere_is_refused_by_its_line(etc, line):
    etc.write("colod.d/a.toml", b"# \xe9\r\n" + BE.encode() + line)
    (refusal,) = etc.refusals()
    assert "a.toml: line 4: " in refusal and "UTF-8" in refusal


def test_the_bridge_decodes_its_config_in_the_same_way(etc):
    file = etc.write("yarn.toml", b"# \xe9\n" + 'socket = "/run/café"\n'.encode())
    assert "/run/café" in etc.run("colod-yarn", "--config", file, "example", "hook").stdout
    etc.write("yarn.toml", b'# \xe9\nsocket = "/run/caf\xe9"\n')
    assert "yarn.toml: line 2: " in etc.run("colod-yarn", "--config", file, "example", "hook").stderr
    etc.write("yarn.toml", 'hold = "1 30s"\nmin_memory = "1 5G"\n')
    refusals = etc.run("colod-yarn", "--config", file, "example", "hook").stderr.splitlines()
    assert ['"1min 30s"' in refusals[0], '"1.5G"' in refusals[1]] == [True, True]


AMBIGUOUS = [
    ("groups.a.memory_limit", "1 5 GiB", ["1.5 GiB", "15 GiB"]),
    ("groups.b.memory_limit", "1,024 MiB", ["1024 MiB", "1.024 MiB"]),
    ("groups.a.cpu_limit", "1'5", ["1.5", "15"]),
    ("groups.b.cpu_limit", "1, 5", ["1,5"]),
    ("groups.a.tasks_limit", "1.000", ["1000", "1"]),
    ("node.reserved_memory", "0.25", ["0.25MiB", "0.25GiB", "25%"]),
    ("cpu.threshold_percent", "6 5%", ["6.5%", "65%"]),
    ("history.max_age", "1 90min", ["1h 90min", "190min"]),
    ("capacity.half_life", "2d 1 30 min", ["2d 1h 30 min", "2d 130 min"]),
    ("evict.grace", "1 500ms", ["1s 500ms", "1500ms"]),
    ("net.interfaces.egress", "125MB", ["125MB/s", "125Mbit"]),
    ("net.interfaces.ingress", "1 GBPS", ["1 GB/s", "1 Gbit"]),
    ("net.interfaces.egress_max", "10MiB /s", ["10MiB/s", "10Mibit"]),
    ("resctrl.bandwidth", "40G", ["40GB/s", "40Gbit"]),
]


def test_an_ambiguous_quantity_is_refused_with_replacements_that_are_accepted(etc):
    def write(values):
        head = 'groups.a.qos = "BE"\ngroups.b.qos = "BE"\nnet.interfaces.name = "eth0"\n'
        etc.write("colod.d/a.toml", head + "".join(f"{key} = {json.dumps(text)}\n" for key, text in values))

    write((key, text) for key, text, _ in AMBIGUOUS)
    hints = {keys([line])[0].replace("[0]", ""): line.partition("(hint: ")[2] for line in etc.refusals()}
    assert {key: re.findall(r'"(.*?)"', hint) for key, hint in hints.items()} == {
        key: readings for key, _, readings in AMBIGUOUS
    }
    for index in (0, -1):
        write((key, readings[index]) for key, _, readings in AMBIGUOUS)
        assert etc.check().stderr == ""


def test_every_mistake_is_reported_at_once_and_only_once(etc):
    etc.write("colod.d/a.toml", '[cpu]\ntreshold_percent = 90\nmin_percent = 70\npolicy = "nice"\n')
    etc.write("colod.d/b.toml", '[evict]\nhigh_percent = "lots"\nlow_percent = 95\nhook = "/nowhere/tell"\n')
    etc.write(
        "colod.d/c.toml",
        '[node]\ncpus = "8000"\n[groups.typo]\nqs = "BE"\n'
        '[groups.web]\nqos = "LS"\ncpu_limit = 1\nevict_order = 2\nmemory_min = "900TiB"\nunits = "a.socket"\n'
        'match = [{ user = "a b", name = "x" }, { exe = "db" }]\n',
    )
    assert keys(etc.refusals()) == [
        "cpu.policy",
        "cpu.treshold_percent",
        "evict.high_percent",
        "evict.hook",
        "groups.typo.qs",
        "groups.web.cpu_limit",
        "groups.web.evict_order",
        "groups.web.match[0].user",
        "groups.web.match[1].exe",
        "groups.web.memory_min",
        "groups.web.units",
        "node.cpus",
    ]


def test_a_file_that_cannot_be_parsed_neither_hides_nor_causes_mistakes_in_others(etc):
    etc.write("colod.d/a.toml", BE + "memory_limit = 1 GiB\n")
    etc.write("colod.d/b.toml", '[groups.etl]\ncpu_limit = "many"\n')
    first, second = etc.refusals()
    assert "a.toml: not valid TOML" in first and "line 3" in first
    assert "b.toml: groups.etl.cpu_limit" in second


def test_a_hook_that_cannot_be_run_is_refused_but_would_not_stop_a_start(etc):
    hooks = {
        "good": ("#!/bin/sh -e\n", 0o700, None),
        "plain": ("#!/bin/sh\n", 0o644, "is not executable"),
        "bare": ("echo\n", 0o755, "#! line"),
        "dos": ("#!/bin/sh\r\n", 0o755, "Windows line endings"),
        "orphan": ("#!/nowhere/perl\n", 0o755, "needs /nowhere/perl"),
    }
    for name, (text, mode, _) in hooks.items():
        etc.write(name, text).chmod(mode)
    causes = {name: cause for name, (*_, cause) in hooks.items()}
    causes |= {"absent": "does not exist", "colod.d": "is not a file"}
    groups = (f'[groups."{name}"]\nqos = "BE"\nevict_hook = ["{etc.folder / name}"]\n' for name in causes)
    etc.write("colod.d/a.toml", '[evict]\nhook = "/bin/true x"\n' + "".join(groups))
    del causes["good"]
    for (name, cause), refusal in zip(causes.items(), etc.refusals(), strict=True):
        assert f"groups.{name}.evict_hook: " in refusal and cause in refusal
    findings = json.loads(etc.ctl("doctor", "--json").stdout)["findings"]
    assert [each["verdict"] for each in findings if each["area"] == "config"] == ["ok"] + ["gap"] * len(
        causes
    )


def test_a_candidate_is_merged_with_the_live_config_and_named_in_its_errors(etc):
    etc.write("colod.d/50-live.toml", BE + "[cpu]\nmin_percent = 20\n")
    candidate = etc.write(".tmp123", '[groups.etl]\ncpu_limit = 1\n[groups.web]\nqos = "LS"\n')
    assert etc.check("--with", candidate).stdout.endswith("OK, with 2 groups\n")
    etc.write(".tmp123", '[cpu]\nthreshold_percent = 10\npolicy = "nice"\n')
    refusals = etc.refusals("--with", candidate)
    assert keys(refusals) == ["cpu.min_percent", "cpu.policy"]
    assert all(str(candidate) in refusal for refusal in refusals)
    assert [file.name for file in (etc.folder / "colod.d").iterdir()] == ["50-live.toml"]


def test_a_candidate_takes_the_place_of_the_drop_in_with_its_name(etc):
    etc.write("colod.d/50-etl.toml", BE + "cpu_limit = 1\n")
    service = '[groups.etl]\nqos = "LS"\n'
    assert etc.check("--with", etc.write("50-etl.toml", service)).returncode == 0
    assert keys(etc.refusals("--with", etc.write("source", service))) == ["groups.etl.cpu_limit"]
    assert (
        etc.check("--with", etc.folder / "source", "--as", "/etc/colod/colod.d/50-etl.toml").returncode == 0
    )


def test_a_later_drop_in_does_not_hide_a_candidates_mistake(etc):
    etc.write("colod.d/90-late.toml", "[cpu]\nmin_percent = 20\n")
    (refusal,) = etc.refusals("--with", etc.write("10-new.toml", '[cpu]\nmin_percent = "few"\n'))
    assert "10-new.toml: cpu.min_percent" in refusal


def test_a_candidate_must_exist_and_starts_no_daemon(etc):
    assert "absent.toml: No such file" in etc.refusals("--with", etc.folder / "absent.toml")[0]
    done = etc.run("colod", "--config", etc.folder / "absent.toml", "--with", etc.main)
    assert done.returncode == 2 and "--with goes only with --check" in done.stderr
