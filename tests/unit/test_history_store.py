"""The history on disk: its bounds, damage, and the format that every release must read."""

import gzip
import json
import random
import time
from datetime import datetime
from typing import get_args

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config.history import History
from colod.errors import UsageError
from colod.record.history import store
from colod.record.history.reader import Reader
from colod.record.history.records import STREAMS
from colod.record.history.store import Store
from colod.record.history.times import time_range
from tests.support.history import ETC, ORIGIN, block, write

# Rows as format 1 first had them. Add to these, and never change one.
VERSION_1 = {
    "figures": {
        '["node",1,10,4,0.1,0.2,0.3,0.4,2.5,3.5,0.2,3,1000,600,200,300,1,["io"]]': "at seconds cpus lse lsr ls "
        "system be cpu_ceiling cpu_ceiling_low cpu_cuts memory_total memory_used be_memory memory_ceiling_low "
        "evictions observed",
        '["group",1,10,"web","LS",2,0.3,900,40,1000,0.5,0.1,0.2,0.3,1.4]': "at seconds name qos jobs cpu runq_p99_us "
        "runq_mean_us runq_target_us batch_blame cpu_stall memory_stall io_stall cpi",
        '["disk_use",1,10,"sda",100,200,3.5,40]': "at seconds name be_bps others_bps wait_ms ceiling_low_percent",
        '["link_use",1,10,"eth0","egress",1000,100,200,700]': "at seconds name direction rate be others ceiling_low",
    },
    "events": {'["event",1,"pause","paused",{"until":null}]': "at kind message data"},
    "incidents": {
        '["incident",1,"web-runq-1","web","runq",4000,1000,{"batch":1.0},'
        '[{"name":"etl","qos":"BE","share":1,"amount":2,"before":0,"job":"x"}],'
        '[{"offset":0,"service":1,"be":2,"others":0,"cpu_ceiling":null,"memory_available":5}],'
        '[{"offset":0,"seconds":1,"runq_p99_us":4000,"runq_mean_us":9,"memory_stall":0,"io_stall":0}],'
        '[{"offset":1,"kind":"cpu.cut","message":"cut"}]]': "at id service kind value mark blame suspects moments "
        "symptoms actions"
    },
    "inputs": {
        '["setup",1,{"web":"LS"},["cpu"]]': "at groups observed",
        '["tick",1,0.2,4,3,2,1.5,true,true,false]': "at seconds cpus busy be ceiling probed batch paused",
        '["cpu_ceiling",1,0.2]': "at ceiling",
        '["alarm",1,"web",0.9,1,2,4000,1000,true,false,0.5]': "at service since until waits waited_us target_us "
        "attributed on_lock service_cpu",
        '["memory",1,1000,500,0,10,{"/be":[100,20,1,2,0.1]},"web",0.2,9,false,true,400]': "at usable_kib available_kib "
        "swap_free_kib protected_kib be harmed harm_stall harm_refaults v1 applied ceiling_kib",
        '["demand",1,4,1,0.9,6]': "at cpus limit used wanted",
        '["jobs",1,"memory",[["x","etl",100,2,false]]]': "at resource jobs",
        '["need",1,"watermark","x"]': "at trigger job",
        '["evicted",1,true]': "at sufficed",
        '["disk",1,"sda",["/var"],true,0.2,[1,2,3,4],[5,6,7,8],[6,8,10,12],0.01,null,0.9,false,90,100,50]': "at name "
        "spellings rotational seconds be others done read_wait write_wait busy stuck capacity peak ceiling",
        '["link",1,"eth0","egress",null,1000,100,200,700]': "at name direction speed rate be others ceiling",
    },
}
BLOCKS = [block([["event", n, "test", f"number {n}", {}]]) for n in range(5)]


def read(folder, stream="events", since=0, until=1e11):
    reader = Reader(folder / "history")
    return list(reader.rows(stream, since, until)), reader.warnings()


@pytest.mark.parametrize("stream", VERSION_1)
def test_the_first_format_keeps_its_meaning_and_the_manual_describes_every_field(tmp_path, stream):
    stored = [json.loads(row) for row in VERSION_1[stream]]
    write(tmp_path, stream, block(stored))
    rows, warnings = read(tmp_path, stream)
    assert not warnings
    for row, (_, at, *values), names in zip(rows, stored, VERSION_1[stream].values(), strict=True):
        assert row.at == ORIGIN + at
        found = json.loads(msgspec.json.encode([getattr(row, name) for name in names.split()[1:]]))
        assert found == (
            ["memory", [[*values[1][0], 0.0]]] if names.endswith(" jobs") else values
        )  # no blame
    manual = (ETC.parent / "docs/history-format.md").read_text()
    for kind in get_args(STREAMS[stream]) or [STREAMS[stream]]:
        assert f"| `{kind.__struct_config__.tag}` | `{' '.join(kind.__struct_fields__)}` |" in manual


def test_what_a_later_release_adds_costs_only_itself(tmp_path):
    known = ["event", 1, "test", "kept", {}]
    write(
        tmp_path,
        "events",
        block([[*known, "a new field"], ["a new row", 2], known]),
        block([known], version=2),
    )
    rows, (warning,) = read(tmp_path)
    assert [row.message for row in rows] == ["kept", "kept"]
    assert "2 rows were skipped" in warning


@given(st.integers(0, 4), st.data(), st.binary(max_size=40), st.booleans())
def test_damage_costs_only_the_block_that_it_is_in(tmp_path_factory, victim, data, junk, torn):
    folder, whole = tmp_path_factory.mktemp("damaged"), BLOCKS[victim]
    at = data.draw(st.integers(10, len(whole) - 1))  # past the gzip header, of which nothing is checked
    damaged = whole[:at] + bytes([whole[at] ^ 0xFF]) + (junk if torn else whole[at + 1 :])
    write(folder, "events", *BLOCKS[:victim], damaged, *BLOCKS[victim + 1 :])
    rows, (warning,) = read(folder)
    assert [row.at - ORIGIN for row in rows] == [n for n in range(5) if n != victim]
    assert "damaged" in warning and f"{ORIGIN}000.jsonl.gz" in warning


def test_zeros_strays_and_a_block_that_is_not_json_are_passed_over(tmp_path):
    path = write(
        tmp_path, "events", bytes(5000), BLOCKS[0], gzip.compress(b"\xff\xfe[[[\n"), BLOCKS[1], BLOCKS[2][:5]
    )
    (path.parent / "notes.txt").write_text("mine")
    (path.parent / "5.jsonl.gz").mkdir()
    rows, warnings = read(tmp_path)
    assert (len(rows), len(warnings)) == (2, 2)


def lines(number, padding=b""):
    header = json.dumps({"version": 1, "origin": time.time()})
    return f'{header}\n["event",0,"test","{number} {padding.hex()}",{{}}]\n'.encode()


def save(kept, config):
    kept.save(config)
    assert kept.wait(60)


def test_it_never_outgrows_its_size_and_a_flood_in_one_stream_spares_the_others(tmp_path):
    config, kept, noise = History(max_size=4 << 20), Store(tmp_path / "history"), random.Random(1)
    kept.add("figures", lines(0), time.time())
    for number in range(150):
        kept.add("events", lines(number, noise.randbytes(5000)), time.time())
        save(kept, config)
        size = sum(file.stat().st_size for file in (tmp_path / "history/events").iterdir())
        assert size <= kept.sizes["events"] <= config.max_size * store.SHARES["events"]
    numbers = [int(row.message.split()[0]) for row in read(tmp_path)[0]]
    assert numbers == list(range(numbers[0], 150)) and 40 < len(numbers) < 70
    assert len(list((tmp_path / "history/figures").iterdir())) == 1
    assert sum(store.SHARES.values()) == pytest.approx(1)


def test_it_keeps_a_week_and_removes_only_its_own_files(tmp_path):
    kept, now = Store(tmp_path / "history"), time.time()
    for days in (9, 7.1, 6.9, 0):
        kept.add("events", lines(days), now - days * 86400)
    save(kept, History(max_age=1e7))
    (stray := tmp_path / "history/events/1.jsonl.gz.bak").touch()
    assert len(read(tmp_path)[0]) == 4
    save(kept, History())
    assert [row.message.strip() for row in read(tmp_path)[0]] == ["6.9", "0"]
    assert stray.exists()


def test_what_cannot_be_written_waits_in_memory_within_a_bound(tmp_path):
    (tmp_path / "history").write_text("in the way")
    kept, noise = Store(tmp_path / "history"), random.Random(1)
    kept.add("events", lines(1), time.time())
    for _ in range(12):
        kept.add("inputs", noise.randbytes(200_000), time.time())
    save(kept, History())
    assert "Not a directory" in kept.problem and kept.lost == 2
    (tmp_path / "history").unlink()
    save(kept, History())
    assert kept.problem is None and len(read(tmp_path)[0]) == 1


NOW = datetime(2026, 3, 10, 12, 0).timestamp()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2h", NOW - 7200),
        (" 1h 30min AGO", NOW - 5400),
        ("-90s", NOW - 90),
        ("9:30", NOW - 9000),
        ("13:00:30", NOW - 82770),
        ("Today", NOW - 43200),
        ("yesterday", NOW - 129600),
        ("2026-03-10 11:00", NOW - 3600),
        ("tuesday", NOW - 43200),
        ("last Tue noon", NOW - 7 * 86400),
        ("tue 13:00", NOW - 7 * 86400 + 3600),
        ("12am", NOW - 43200),
        ("9 March 2026 12:00", NOW - 86400),
        ("March 9, 2026", NOW - 129600),
        ("28.02.2026 12:00", NOW - 10 * 86400),
        ("2026-3-9", NOW - 129600),
        ("now-2h", NOW - 7200),
        ("2026-03-09", NOW - 129600),
        ("2026-03-01t00:00z", 1772323200),
        ("@1700000000.5", 1700000000.5),
        ("1700000000", 1700000000),
        ("9999w", 0),
    ],
)
def test_times_as_people_write_them(text, meant):
    assert time_range(text, None, NOW, 60) == (meant, NOW)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "5",
        "soon",
        "25:00",
        "13pm",
        "yesterday 22",
        "mon 2026-03-10",
        "feb 30",
        "9:00 xyz",
        "2026-13-01",
        "2 fortnights",
        "1e999h",
        "@" + "9" * 400,
        "\udcff",
    ],
)
def test_a_time_that_cannot_be_read_names_its_flag(text):
    with pytest.raises(UsageError, match=r"--until: cannot read .* such as 2h"):
        time_range("1h", text, NOW, 60)


def test_a_range_runs_forwards():
    assert time_range(None, "1h", NOW, 60) == (NOW - 3660, NOW - 3600)
    with pytest.raises(UsageError, match="not before --until"):
        time_range("1h", "2h", NOW, 60)
