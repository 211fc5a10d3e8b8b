"""`colodctl advise` on a made-up week, of which the last day is held out."""

import json
import math
import random
import time

import pytest

from colod.config import load
from colod.ctl.main import main as colodctl
from tests.support.history import ORIGIN, block

GIB, DAY, STEP = 2**30, 86400, 60
CPUS, MEMORY = 32, 128 * GIB
GROUPS = '[groups.web]\nqos = "LS"\n[groups."db.main"]\nqos = "LSR"\ncpus = 1\n'


def week():
    """Each step's time, and web's and db's cores and memory. Web peaks at 15:00, and db has a dump at 03:00."""
    rng = random.Random(7)
    for day in range(7):
        busy = rng.uniform(0.85, 1.05)
        for at in range(day * DAY, (day + 1) * DAY, STEP):
            hour = (ORIGIN + at) % DAY / 3600
            wave = busy * (1 + math.cos((hour - 15) / 24 * 2 * math.pi)) / 2
            web = (
                (1 + 9 * wave) * rng.lognormvariate(0, 0.1),
                (10 + 20 * wave) * rng.uniform(0.97, 1.03) * GIB,
            )
            yield at, web, ((5 if 3 <= hour < 4 else 2) * rng.lognormvariate(0, 0.1), 30 * GIB)


def others(web, db):
    return web[0] + db[0] + 0.5, int(web[1] + db[1] + 4 * GIB)


def group(at, name, qos, use):
    return ["group", at, STEP, name, qos, 1, round(use[0], 3), *[None] * 17, int(use[1])]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    state, hours = tmp_path_factory.mktemp("state"), {}
    for at, web, db in week():
        used = others(web, db)[1]
        node = [
            "node",
            at,
            STEP,
            CPUS,
            0,
            db[0],
            web[0],
            0.5,
            9,
            CPUS,
            None,
            0,
            MEMORY,
            used + GIB,
            GIB,
            None,
            0,
            [],
            used,
        ]
        hours.setdefault(at // 3600, []).extend(
            [node, group(at, "web", "LS", web), group(at, "db.main", "LSR", db)]
        )
    (state / "history/figures").mkdir(parents=True)
    for hour, rows in hours.items():
        (state / f"history/figures/{ORIGIN + hour * 3600}000.jsonl.gz").write_bytes(block(rows))
    return state


@pytest.fixture
def advise(state, tmp_path, capsys, monkeypatch):
    def run(days, *flags, config=GROUPS, zone="UTC"):
        (tmp_path / "colod.toml").write_text(config)
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        where = ["--state-dir", str(state), "--config", str(tmp_path / "colod.toml")]
        assert colodctl(["advise", *where, "--until", f"@{ORIGIN + int(days * DAY) - 1}", *flags]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if flags else out

    yield run
    monkeypatch.undo()
    time.tzset()


def test_six_days_forecast_the_seventh(advise):
    reply, unseen = advise(6, "--json"), [step for step in week() if step[0] >= 6 * DAY]
    for index, (name, share, whole) in enumerate([("batch_cpu", 0.65, CPUS), ("batch_memory", 0.8, MEMORY)]):
        offered = [reply["hours"][(ORIGIN + at) % DAY // 3600][name] for at, _, _ in unseen]
        real = [share * whole - others(web, db)[index] for _, web, db in unseen]
        overdrawn, used = (
            sum(map(float.__gt__, map(float, offered), real)) / len(real),
            sum(offered) / sum(real),
        )
        print(f"{name}: overdrawn {overdrawn:.1%} of the time, {used:.0%} of the real room")
        assert overdrawn < 0.02 and used > 0.75
        assert sum(offered) > 1.15 * len(real) * min(offered)  # which one figure for the whole day would give
    for service, index in zip(reply["services"], (2, 1), strict=True):
        cores, sizes = zip(*(step[index] for step in unseen), strict=True)
        assert (
            sum(each > service["cpu"] for each in cores)
            < len(cores) / 100
            < sum(each > service["cpu"] * 0.7 for each in cores)
        )
        assert max(sizes) <= service["memory"] < max(sizes) * 1.35


def test_its_lines_are_a_drop_in_that_sets_those_sizes(advise, tmp_path):
    text, (db, web) = advise(7), advise(7, "--json")["services"]
    (tmp_path / "colod.d").mkdir()
    (tmp_path / "colod.d/sizes.toml").write_text(text.partition("drop-in:")[2].partition("Room for")[0])
    groups = load(tmp_path / "colod.toml", frozenset(range(CPUS)), MEMORY).groups
    assert (groups["db.main"].cpus, groups["web"].cpus) == (math.ceil(db["cpu"]), None)
    assert [groups[each["name"]].memory_low.value for each in (db, web)] == [db["memory"], web["memory"]]


def test_hours_are_local_and_cores_are_those_that_schedulers_see(advise):
    plain = [hour["batch_cpu"] for hour in advise(2, "--json")["hours"]]
    moved = advise(2, "--json", config="[node]\ncpu_factor = 1.5\n", zone="XYZ-5")["hours"]
    assert [hour["batch_cpu"] / 1.5 for hour in moved[5:] + moved[:5]] == pytest.approx(plain, abs=0.02)


def test_it_says_when_there_is_too_little_history(advise):
    assert "too little history: it covers 12 h" in advise(0.5) and "less than a week" in advise(2)
    reply = advise(0.5, "--json")
    assert (
        not reply["enough"] and not reply["hours"] and not any(each["config"] for each in reply["services"])
    )


def test_a_service_that_has_left_the_config_gets_no_lines(advise):
    reply = advise(2, "--json", config='[groups.web]\nqos = "LS"\n')
    assert [each["name"] for each in reply["services"]] == ["web"]
