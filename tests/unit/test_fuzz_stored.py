"""Damage to a stored file costs only the record that it touches, and never keeps colod from starting."""

import gzip
import json
import math
import shutil
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.apply import forecast as peaks
from colod.apply.journal import JobRecord, Journal, Record, ValueRecord
from colod.config import Config
from colod.control.capacity import forecast
from colod.daemon.pause import Pause
from colod.errors import ColodError
from colod.events import Events
from colod.groups.cores import store as placement
from colod.host.kernel import files
from colod.model.layout import Cgroup
from colod.record.history.reader import Reader
from colod.record.jobs import store as jobs
from tests.support.damage import damaged, damaged_json

BOOT = files.read("/proc/sys/kernel/random/boot_id").strip()
RECORD = ValueRecord(Cgroup("/a"), "cpu.max", 7, "max 100000", ("5000 100000",))
EVENT = b'{"id":%d,"time":1.5,"kind":"evict.end","message":"m","data":{"job":"j"},"version":1}'
ROW = b'["event",%d,"kind","message",{"a":1}]'


def lenient(data):
    """Colod's reader does not look into fields that it does not know."""
    return json.loads(data.decode(errors="replace"), parse_int=float)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """Gives a folder that holds only the named file."""
    folder = tmp_path_factory.mktemp("stored")

    def make(name, data):
        shutil.rmtree(folder)
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(data)
        return folder

    return make


@given(damaged_json(msgspec.json.encode({"version": 1, "boot": BOOT, "record": RECORD})), st.text())
def test_the_journal_keeps_its_other_records(fresh, data, name):
    folder, kept = fresh("value-0.json", data), JobRecord(Cgroup(f"/{name}"), name, {"": name})
    Journal(folder, load=False).put(kept)
    try:
        records = Journal(folder).all(Record)
    except ColodError as error:
        assert "newer colod" in error.message and lenient(data)["version"] > 1
    else:
        assert kept in records and len(records) <= 2


@given(damaged_json(EVENT % 2), st.booleans())
def test_events_keep_their_other_lines_and_go_on_after_them(fresh, line, is_last):
    lines = [EVENT % 1, EVENT % 3, line] if is_last else [EVENT % 1, line, EVENT % 3]
    folder = fresh("events.jsonl", b"\n".join(lines))
    events = Events(folder)
    newest = events.record("new", "new", level="debug")
    events.flush(30)
    for kept in (events, Events(folder)):
        assert {1, 3} <= {event.id for event in kept.since()}
        assert [event.kind for event in kept.since(newest - 1)][-1:] == ["new"]
        assert json.loads(msgspec.json.encode(kept.since()))


@given(damaged_json(b'{"version":1,"origin":1000,"host":"h"}', ROW % 2))
def test_history_keeps_its_other_rows(fresh, line):
    header = b'{"version":1,"origin":1000}'
    blocks = ([header, ROW % 1, line, ROW % 3], [line, ROW % 4], [header, ROW % 5])
    data = b"".join(gzip.compress(b"\n".join([*block, b""])) for block in blocks)
    rows = Reader(fresh("events/1000000.jsonl.gz", data)).rows("events", 0, 2000)
    assert {1001, 1003, 1005} <= {row.at for row in rows}


@given(damaged(gzip.compress(b'{"version":1,"origin":1000}\n' + ROW % 1, mtime=0)))
def test_history_keeps_the_block_after_any_bytes(fresh, junk):
    data = junk + gzip.compress(b'{"version":1,"origin":1000}\n' + ROW % 2)
    rows = Reader(fresh("events/1000000.jsonl.gz", data)).rows("events", 0, 2000)
    assert [row.at for row in rows] in ([1002], [1001, 1002])


@given(damaged_json(b'{"version":1,"seconds":1e6,"cpu":{"3":1.5,"9":2},"memory":{"100":3}}'))
def test_a_forecast_can_be_used_and_stored_again_or_is_set_aside(fresh, data):
    folder, events, config = fresh("forecast.json", data), Events(None), Config().capacity
    loaded = peaks.ForecastStore(folder, events).load()
    if events.since():
        assert loaded == forecast.NOTHING and (folder / "forecast.unreadable").read_bytes() == data
    learnt = forecast.learn(loaded, config, 60.0, 1.0, 2.0**30)
    assert all(0 < value < math.inf for value in forecast.forecast(learnt, config) or ())
    assert msgspec.json.decode(msgspec.json.encode(learnt), type=forecast.Peaks) == learnt


@given(damaged_json(b'{"version":1,"groups":{"db":{"cpus":[2,3],"asked":2,"placement":"pack"}}}'))
def test_a_placement_is_read_whole_or_not_at_all(fresh, data):
    choices = placement.Store(fresh("placement.json", data)).choices
    assert not choices or choices.keys() == lenient(data)["groups"].keys()


@given(damaged_json(b'{"since":1.5,"until":4e9,"version":1}'))
def test_a_pause_holds_only_if_its_file_says_so_and_its_end_can_be_shown(fresh, data):
    pause = Pause(fresh("pause.json", data), Events(None))
    if pause.active and (until := lenient(data)["until"]) is not None:
        assert time.gmtime(until) > time.gmtime(time.time() - 60)


RUN = jobs.Run("j", "etl", "run", "/j", 7, 1.5, key="k", deadline=9.0, ended=3.0, outcome=jobs.Outcome.ENDED)
JOBS = msgspec.json.encode(jobs.Stored(boot=BOOT, ended=[RUN], programs={"k": [(1.0, 2, 3.0)]}))


@given(damaged_json(JOBS))
def test_the_record_of_jobs_opens_or_is_set_aside(fresh, data):
    assert jobs.Store(fresh("jobs.json", JOBS), Events(None)).load().ended == [RUN]
    folder, events = fresh("jobs.json", data), Events(None)
    stored = jobs.Store(folder, events).load()
    if events.since():
        assert stored == jobs.Stored() and (folder / "jobs.unreadable").read_bytes() == data
    assert all(time.localtime(run.started) for run in stored.ended)
