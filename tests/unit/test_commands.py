"""The commands that need neither a daemon nor root, and what is stored."""

import json

import pytest

from colod.apply.journal import Journal, TopRecord
from colod.ctl.main import main as colodctl
from colod.daemon.main import main as colod
from colod.errors import ColodError
from colod.events import MAX_FILE_BYTES, Events
from colod.model.layout import Cgroup

GIB = 2**30
CONFIG = '[node]\nreserved_cpu = "500m"\nreserved_memory = "5%"\n[capacity]\ncpu_percent = 75\n'


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        (["--ls-cpu", "4", "--ls-memory", "30Gi"], (5.4, 6.5, 41 * GIB)),
        (["--ls-cpu", "15", "--ls-memory", "90G"], (0.8, 0, 0)),
    ],
)
def test_whatif_gives_both_formulas(tmp_path, capsys, load, expected):
    (tmp_path / "c.toml").write_text(CONFIG)
    host = ["--cpus", "16", "--system-cpu", "1", "--memory", "100GiB", "--system-memory", str(4 * GIB)]
    assert colodctl(["whatif", "--config", str(tmp_path / "c.toml"), *host, *load, "--json"]) == 0
    reply = json.loads(capsys.readouterr().out)
    assert (reply["be_cpu_limit"], reply["batch_cpu"], reply["batch_memory"]) == expected


@pytest.mark.parametrize("flags", [["--cpus", "0"], ["--cpus", "nan"], ["--cpus", "4", "--ls-cpu=-1"]])
def test_whatif_refuses_nonsense(tmp_path, capsys, flags):
    (tmp_path / "c.toml").write_text("")
    assert colodctl(["whatif", "--config", str(tmp_path / "c.toml"), *flags]) == 2
    assert "cpu" in capsys.readouterr().err


def test_check_exits_2_with_one_line_in_which_the_users_text_stays_text(tmp_path, capfd):
    (tmp_path / "c.toml").write_text('[groups."a\\n\\u001b[2J"]\nqos = "BE"')
    assert colod(["--config", str(tmp_path / "c.toml"), "--check"]) == 2
    error = capfd.readouterr().err
    assert error.count("\n") == 1
    assert r"c.toml: groups.a\n\x1b[2J" in error


def test_a_daemon_that_is_down_is_one_line(tmp_path, capsys):
    assert colodctl(["--socket", str(tmp_path / "none"), "status"]) == 1
    assert "not running" in capsys.readouterr().err


def test_events_survive_a_restart_and_a_torn_line_and_stay_bounded(tmp_path):
    first = Events(tmp_path)
    first.record("a", "one\n\udcff", level="debug", cores=1.5)
    first.flush(5)
    with (tmp_path / "events.jsonl").open("a") as stream:
        stream.write('{"id": 2, "ti')
    second = Events(tmp_path)
    second.record("b", "two", level="debug")
    second.flush(5)
    assert [(e.id, e.message, e.data, e.version) for e in Events(tmp_path).since()] == [
        (1, r"one\n\udcff", {"cores": 1.5}, 1),
        (2, "two", {}, 1),
    ]
    for _ in range(7):
        second.record("c", "big", level="debug", text="x" * (MAX_FILE_BYTES // 2))
        second.flush(5)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 3 * MAX_FILE_BYTES
    assert Events(tmp_path).since()[-1].id == 9


@pytest.mark.parametrize(("field", "value"), [("boot", "an earlier one"), ("version", 2)])
def test_the_journal_drops_another_boots_records_and_refuses_a_newer_format(tmp_path, field, value):
    record = TopRecord(Cgroup("/x"), "cgroupfs")
    Journal(tmp_path).put(record)
    assert Journal(tmp_path).all(TopRecord) == [record]
    (file,) = tmp_path.iterdir()
    file.write_text(json.dumps(json.loads(file.read_text()) | {field: value}))
    if field == "boot":
        assert Journal(tmp_path).all(TopRecord) == []
    else:
        with pytest.raises(ColodError, match="newer colod"):
            Journal(tmp_path)
    assert file.exists() == (field == "version")
