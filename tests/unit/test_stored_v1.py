"""What the first release stored still opens whole. That release wrote the files in `stored_v1/`: never edit them."""

import json
import time
from pathlib import Path

import msgspec
import pytest

from colod.apply.journal import Journal, Record, ValueRecord
from colod.config import load
from colod.daemon.pause import Pause
from colod.events import Events
from colod.host.kernel.boot import boot_id
from colod.model.settings import named

RELEASED = Path(__file__).with_name("stored_v1")


def plain(value):
    if isinstance(value, msgspec.Struct):
        return {name: plain(getattr(value, name)) for name in value.__struct_fields__}
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list | frozenset):
        return [plain(each) for each in (sorted(value) if isinstance(value, frozenset) else value)]
    return getattr(value, "pattern", value)


def as_far_as(stored, loaded):
    """`loaded`, without the fields that have been added since."""
    if isinstance(stored, dict):
        return {key: as_far_as(each, loaded[key]) for key, each in stored.items()}
    if isinstance(stored, list):
        return [as_far_as(*pair) for pair in zip(stored, loaded, strict=True)]
    return loaded


def test_the_config_means_what_it_did():
    parsed = json.loads((RELEASED / "colod.parsed.json").read_text())
    assert as_far_as(parsed, plain(load(RELEASED / "colod.toml", frozenset(range(16))))) == parsed


def test_every_kind_of_undo_record_is_loaded_and_can_be_dropped(tmp_path):
    for name, content in json.loads((RELEASED / "journal.json").read_text()).items():
        (file := tmp_path / name).write_text(json.dumps(content | {"boot": boot_id()}).ljust(1024))
        journal = Journal(tmp_path)
        (record,) = journal.all(Record)
        assert as_far_as(content["record"], json.loads(msgspec.json.encode(record))) == content["record"]
        assert not isinstance(record, ValueRecord) or named(record.name)
        journal.drop(record)
        assert not file.exists()


def test_events_are_loaded_and_their_ids_go_on(tmp_path):
    (tmp_path / "events.jsonl").write_text(text := (RELEASED / "events.jsonl").read_text())
    stored, events = list(map(json.loads, text.splitlines())), Events(tmp_path)
    assert as_far_as(stored, plain(events.since())) == stored
    assert events.record("start", "again", level="debug") == 4
    events.flush(5)


@pytest.mark.parametrize(("later", "active"), [(300, True), (601, False)])
def test_a_pause_lasts_until_its_date(monkeypatch, later, active):
    stored = json.loads((RELEASED / "pause.json").read_text())
    monkeypatch.setattr(time, "time", lambda: stored["since"] + later)
    pause = Pause(RELEASED, Events(None))
    assert (as_far_as(stored, plain(pause.state)), pause.active) == (stored, active)
