"""Follows docs/dev/new-controller.md on a copy of the package, and runs the result."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import colod as package
from tests.support import kernel
from tests.support.colod import CPU_ONLY, SLEEP, Colod
from tests.support.history import scrape
from tests.support.waiting import until

CONTROLLER = """
from colod.core.controller import Ceiling, Controller, Decision, act_note
from colod.core.snapshot import EACH_TICK, Source
from colod.model.codecs import Quota
from colod.model.settings import CPU_MAX, Want
from colod.model.status import FeatureStatus, State


class CapController(Controller):
    name = "cap"

    def start(self):
        return None

    def needs(self, state, host, snapshot):
        return {Source.CPU: EACH_TICK}

    def step(self, state, inputs):
        host, cores = inputs.host, inputs.host.config.cap.cores
        return Decision(
            cores,
            [Want(host.layout.be, CPU_MAX, Quota.of(cores), "the cap")],
            notes=[act_note("cap.set", "cap", "capped", "BE")] if cores != state else [],
            ceilings=[Ceiling("cap", None, "cores", 2, cores)],
        )

    def status(self, state, host, snapshot):
        return FeatureStatus(State.ACTIVE, f"BE has {state} cores")
"""
TABLE = """class Cap(FeatureTable, frozen=True):
    cores: Annotated[float, Key(keys.NUMBER.within(0.1, 1), "The cap.")] = 1.0


class Config(Table, frozen=True):
    cap: Cap = Cap()
"""
CONFIG = (
    '[cpu]\nmode = "threshold"\nthreshold_percent = 100\nmin_percent = 100\n[groups.etl]\nqos = "BE"\n[cap]\n'
)


@pytest.fixture
def colod(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "colod")
    (copy / "control/cap").mkdir()
    (copy / "control/cap/controller.py").write_text(CONTROLLER)
    schema = copy / "config/schema.py"
    schema.write_text(schema.read_text().replace("class Config(Table, frozen=True):\n", TABLE))
    with (copy / "control/all.py").open("a") as listed:
        listed.write(
            "from colod.control.cap.controller import CapController\nCONTROLLERS.append(CapController())\n"
        )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(Colod('driver = "cgroupfs"\n', forced=CPU_ONLY)) as daemon:
        yield daemon


def test_a_new_controller_is_configured_observed_paused_shown_exported_recorded_and_replayed(colod):
    colod.start(CONFIG + "cores = 0.5\nobserve = true\n").run("etl", SLEEP)
    top = colod.top("etl")
    assert colod.feature("cap")["reason"] == "BE has 0.5 cores (not applied)" and kernel.quota(top) > 1
    assert [event["message"] for event in colod.events("cap")] == ["would cap BE"]

    colod.reload(CONFIG + "cores = 0.5\n")
    assert kernel.quota(top) == 0.5 and "BE has 0.5 cores" in colod.ctl("status").stdout
    assert 'colod_ceiling_ratio{resource="cap",device=""} 0.25' in scrape(colod.socket)
    ticks = colod.status()["ticks"]
    until(lambda: colod.status()["ticks"] > ticks + 10, every=0.5)

    colod.configure(CONFIG + "cores = 0.25\n")
    replayed = json.loads(colod.ctl("replay", "--json", "--config", colod.config, check=True).stdout)
    (cap,) = (each for each in replayed["ceilings"] if each["resource"] == "cap")
    assert (cap["recorded"]["mean"], cap["replayed"]["mean"]) == (0.5, 0.25)

    colod.post("pause")
    assert kernel.quota(top) > 1 and colod.feature("cap")["reason"] == "paused"
    colod.configure(CONFIG + "cores = 7\n")
    assert "cap.cores" in colod.ctl("reload").stderr
