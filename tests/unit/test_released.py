"""What version 0.1.0 accepted and stored still works.

The files in `released/` were made by that version's own code. Add to them at a release, and never change one.
"""

import gzip
import json
import shutil
from pathlib import Path
from unittest.mock import ANY

import msgspec
import pytest

from colod.apply.forecast import ForecastStore as Forecasts
from colod.config import Config, load
from colod.ctl.main import main as colodctl
from colod.events import Events
from colod.groups.cores.store import Store as Placements
from colod.record.history.reader import Reader
from colod.yarn.config import Settings
from packages.programs import parser_of
from tests.support.released import keys_of, routes

RELEASED = Path(__file__).with_name("released")


def stored(name):
    return json.loads((RELEASED / name).read_text())


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def holds(now, then):
    """Whether all that was stored is there. Fields that were added since do not count."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) >= len(then) and all(map(holds, now, then))
    return now == then


@pytest.fixture
def state(tmp_path):
    """A copy, since a store sets aside what it cannot read."""
    return shutil.copytree(RELEASED / "state", tmp_path / "state")


def test_every_command_line_is_still_accepted():
    lines, refused = [line.split() for line in (RELEASED / "commands.txt").read_text().splitlines()], []
    parsers = {program: parser_of(program) for program in {line[0] for line in lines}}
    for program, *arguments in lines:
        try:
            parsers[program].parse_args(arguments)
        except SystemExit as ending:
            refused += [(program, *arguments)] if ending.code else []
    assert len(parsers) == 3 and refused == []


@pytest.mark.parametrize(("file", "table"), [("colod.toml", Config), ("yarn.toml", Settings)])
def test_every_key_still_takes_its_choices_and_the_ends_of_its_range(file, table):
    released, today = stored("keys.json")[file], {name: rest for name, *rest in keys_of(table)}
    assert released.keys() - today.keys() == set()
    refused = []
    for name, values in released.items():
        for value in values:
            try:
                today[name][0].kind.parse(value)
            except ValueError as error:
                refused.append((name, value, str(error)))
    assert refused == []
    tables = {name.rpartition(".")[0] for name in released}
    added = (name for name, (_, field) in today.items() if field.required and name not in released)
    assert [name for name in added if name.rpartition(".")[0] in tables] == []


def test_the_example_config_still_loads():
    assert list(load(RELEASED / "colod.toml").groups) == ["batch", "web", "db", "etl"]


def test_every_route_still_takes_and_gives_its_fields():
    """tests/native/test_openapi.py holds the server to the file that this reads."""
    released, today = stored("routes.json"), routes()
    assert released.keys() - today.keys() == set()
    for route, fields in released.items():
        assert set(fields["takes"]) - today[route]["takes"] == set(), route
        assert set(fields["gives"]) - today[route]["gives"] == set(), route
        assert today[route]["needs"] - set(fields["needs"]) == set(), route


def test_the_forecast_and_the_placement_open_whole(state):
    events = Events(None)
    assert holds(as_json(Forecasts(state, events).load()), stored("state/forecast.json") | {"version": ANY})
    assert holds(as_json(Placements(state).choices), stored("state/placement.json")["groups"])
    assert not events.since()


@pytest.mark.parametrize("stream", ["figures", "events", "inputs"])
def test_the_history_opens_whole(state, stream):
    (file,), reader = (state / "history" / stream).iterdir(), Reader(state / "history")
    _, *written = map(json.loads, gzip.decompress(file.read_bytes()).splitlines())
    read = [as_json(row) for _, rows in reader.blocks(stream, 0, 1e11) for row in rows]
    assert len(read) == len(written) > 5 and holds(read, written)
    assert reader.warnings() == []


def test_the_history_can_be_shown_and_replayed(state, capsys):
    (file,) = (state / "history/inputs").iterdir()
    sealed = int(file.name.partition(".")[0]) // 1000
    where = ["--state-dir", str(state), "--since", f"@{sealed - 60}", "--until", f"@{sealed + 1}"]
    for command, word in (
        (["history", "groups"], "etl"),
        (["history", "events"], "resumed by request"),
        (["replay", "--config", str(RELEASED / "colod.toml")], "recorded"),
    ):
        assert colodctl([*command, *where]) == 0
        out, errors = capsys.readouterr()
        assert word in out and errors == ""
