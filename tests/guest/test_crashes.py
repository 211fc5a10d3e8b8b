"""SIGKILL at seeded moments. Each seed is a test: `-k seed017` runs one alone."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.crash import state
from tests.support.crash.plans import SAMPLE, SEEDS, Plan, guest_of, plan
from tests.support.crash.rounds import Round
from tests.support.crash.scene import Scene
from tests.support.crash.tripwire import Trap, Tripwire


@pytest.fixture(scope="module")
def scenes():
    """Holds the scene from one round to the next."""
    held = []
    yield held
    for scene in held:
        scene.close()


@contextmanager
def staged(scenes, guest, wide=False):
    if scenes and scenes[0].wide != wide:
        scenes.pop().close()
    scenes[:] = scenes or [Scene(guest.spare_drive, wide)]
    try:
        yield scenes[0]
        scenes[0].clear()
    except BaseException:
        print(scenes[0].colod.said())
        scenes.pop().close()  # so that the next round does not fail for the same cause
        raise


def play(scenes, guest, chosen):
    tripwire = Tripwire(chosen.trap)
    try:
        with staged(scenes, guest, chosen.wide) as scene:
            Round(scene, chosen, tripwire).play()
    finally:
        trace = tripwire.trace() or []
        print(chosen, f"The last of {len(trace)} steps before the kill:", *trace[-10:], sep="\n")
    return tripwire


def seeds(guest):
    return [
        pytest.param(
            seed, id=f"seed{seed:03}-{plan(seed).trap.phase}", marks=[pytest.mark.full] * (seed not in SAMPLE)
        )
        for seed in SEEDS
        if guest_of(seed) == guest
    ]


@pytest.mark.guests("v2")
@pytest.mark.parametrize("seed", seeds("v2"))
def test_a_kill_on_v2(scenes, guest, seed):
    play(scenes, guest, plan(seed))


@pytest.mark.guests("v1")
@pytest.mark.parametrize("seed", seeds("v1"))
def test_a_kill_on_v1(scenes, guest, seed):
    play(scenes, guest, plan(seed))


def between(scenes, guest, kind, phase, effect):
    """A kill between two changes that belong together, right after the first."""
    assert not play(scenes, guest, Plan(kind, Trap(phase, only=effect))).outlasted()


@pytest.mark.guests(full=["v2", "v1"])
def test_the_weight_that_the_idle_class_erases_comes_back(scenes, guest):
    between(scenes, guest, "start", "start", "crunch.service/cpu.idle 1")


@pytest.mark.guests(full=["v1", "v2"])
def test_so_it_does_if_the_next_daemon_no_longer_manages_the_unit(scenes, guest):
    play(scenes, guest, Plan("release", Trap("reload", step=1), recovery="start"))


@pytest.mark.guests(full=["v1"])
def test_a_quota_that_is_half_restored_is_finished(scenes, guest):
    between(scenes, guest, "killed", "restore", "_be.slice/cpu.cfs_quota_us -1")


@pytest.mark.guests(full=["v1"])
def test_so_is_one_that_systemd_has_half_written(scenes, guest):
    between(scenes, guest, "tighten", "reload", "SetUnitProperties .*_be-etl.*CPUQuota")


@pytest.mark.guests(full=["v2", "v1"])
def test_a_process_that_has_left_its_job_has_nothing_of_it(scenes, guest):
    between(scenes, guest, "release", "reload", "(systemd:|cgroup)/system.slice/lab.service/cgroup.procs")


@pytest.mark.guests(full=["v1"])
def test_a_weight_that_an_admin_sets_on_an_idle_unit_takes_effect(scenes, guest):
    play(scenes, guest, Plan("net", Trap("cut", cut="net"), meddling=("weight", 70)))


@pytest.mark.guests(full=["v2"])
def test_the_drop_in_of_a_property_that_is_back_already_goes_too(scenes, guest):
    between(scenes, guest, "reloaded", "restore", "SetUnitProperties ..crunch.*CPUQuota")


@pytest.mark.guests("v2", full=["v1"])
@pytest.mark.parametrize("recovery", ["restore", pytest.param("start", marks=pytest.mark.full)])
def test_no_ceiling_freeze_or_queue_outlives_its_torn_record(scenes, guest, recovery):
    with staged(scenes, guest) as scene:
        colod = scene.colod
        colod.configure(scene.config(starving=True))
        colod.launch()
        scene.await_control()
        scene.get_frozen()
        colod.kill()
        scene.still()
        torn = set()
        for file in Path(f"{colod.socket}.journal").glob("*.json"):
            record = json.loads(text := file.read_text().rstrip())["record"]
            moves = (
                record["name"].startswith(("cpu.max", "memory.high"))
                and record["cgroup"]["path"] != scene.etl
            )
            moves |= record["name"].startswith("io.max") and record["cgroup"]["path"] == scene.etl
            if moves or record["kind"] in ("top", "freeze", "link", "net_class"):
                file.write_text(text[: len(text) // 2])
                torn.add(record["kind"])
        assert torn >= {"value", "top", "freeze", "link"}
        occupied = state.occupied(colod.prefix)
        scene.recover(recovery)
        assert re.search("the original is lost.*crunch.*cpu.max", colod.said()), colod.said()
        scene.check(occupied)
