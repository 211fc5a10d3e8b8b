"""The real daemon and real cgroups, against imitated engines. The real ones are in the guests' tests."""

import json
import os
import signal
import time
from contextlib import ExitStack, closing

import pytest
import tomli

from tests.support import kernel
from tests.support.colod import CPU_AND_EVICTION, SLEEP, SPIN, Colod
from tests.support.mock_engine import Boxed, MockEngine, reply_of
from tests.support.waiting import until

USER = 4711
GROUPS = """
[groups.web]
qos = "LS"
containers = [{ name = "web-*" }, { label = "tier=prod" }]
[groups.etl]
qos = "BE"
containers = [{ label = "tier=batch" }, { image = "spark" }]
allow_users = [4711]
"""


@pytest.fixture
def colod():
    with closing(Colod('driver = "cgroupfs"\n', forced=CPU_AND_EVICTION)) as daemon:
        yield daemon


@pytest.fixture
def engines(colod):
    with ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(closing(MockEngine(colod.folder / name, **options)))


def config(*sockets, timeout=20):
    return f"[containers]\nsockets = {json.dumps(list(map(str, sockets)))}\ntimeout = {timeout}\n{GROUPS}"


def jobs(colod, group):
    return {job["name"] for job in colod.group(group)["jobs"]}


def noted(colod, group, words):
    return until(lambda: next((note for note in colod.group(group)["notes"] if words in note), None))


def degraded(colod, words):
    until(lambda: (found := colod.feature("containers"))["state"] == "degraded" and words in found["reason"])


def run(colod, engine, name, command=SLEEP, parent=None, owner=0, **facts):
    box = Boxed(colod, command, parent, owner)
    engine.add(box.id, box.pid, name, **facts)
    return box


def test_containers_are_followed_managed_in_place_explained_and_given_back(colod, engines):
    engine = engines("docker.sock")
    web = run(colod, engine, "web-1", labels={"tier": "batch", "token": "hunter2"})
    other = run(colod, engine, "other")
    colod.start(config(engine.path) + "[daemon]\nrescan = '1h'\n")
    until(lambda: jobs(colod, "web") == {"docker:web-1"})
    noted(colod, "etl", 'no running container matches { image = "spark" }')
    until(lambda: engine.requests.count("GET /containers/json") == 2)  # from here on, only events tell

    early = run(colod, engine, "early", image="docker.io/library/spark:3")
    until(lambda: kernel.read(early.path, "cpu.idle") == "1")
    parent = colod.group("etl")["cgroup"]
    assert f"cgroup_parent: {parent})" in noted(colod, "etl", f"--cgroup-parent={parent} ")
    inside = run(colod, engine, "inside", parent=parent)
    unannounced = run(colod, engine, "unannounced", labels={"tier": "batch"}, announce=False)
    engine.send(b"")
    until(lambda: jobs(colod, "etl") == {"docker:early", "docker:inside", "docker:unannounced"})
    engine.containers[other.id]["Name"] = "/web-2"
    engine.announce("rename", other.id)
    until(lambda: jobs(colod, "web") == {"docker:web-1", "docker:web-2"})

    why = {word: colod.get(f"explain?target={word}") for word in ("web-1", early.id[:12], inside.pid)}
    assert [each["rule"] for each in why["web-1"]["why"]] == [
        "groups.web.containers[0]",
        "groups.etl.containers[0]",
    ]
    assert "--cgroup-parent=" in why[early.id[:12]]["why"][0]["text"]
    assert "was started in the group's cgroup" in why[inside.pid]["why"][0]["text"]
    shown = colod.ctl("top").stdout + colod.ctl("explain", "early").stdout + colod.ctl("status").stdout
    assert "\n docker:unannounced " in shown and "docker:early is in group etl" in shown
    assert "hunter2" not in shown + json.dumps([why, colod.status(), colod.events()]) + colod.log.read_text()
    findings = json.loads(colod.ctl("doctor", "--json", "--config", colod.config).stdout)["findings"]
    assert [f["verdict"] for f in findings if f["area"] == "containers"] == ["ok", "ok"]

    # Its containers stay managed while the engine is away.
    engine.close()
    degraded(colod, "there is no engine socket")
    assert len(jobs(colod, "etl")) == 3 and kernel.read(early.path, "cpu.idle") == "1"
    colod.reload('[groups.spare]\nqos = "BE"\n')
    assert colod.feature("containers")["state"] == "off"
    assert colod.stop() == 0
    for box in (web, other, early, inside, unannounced):
        assert box.process.poll() is None and kernel.read(box.path, "cpu.idle") == "0"
        assert kernel.cgroup_of(box.pid) == kernel.cgroup_of(box.pid, "cpu") == box.path


def test_an_engine_that_answers_only_with_its_first_event_is_listed_at_once(colod, engines):
    engine = engines("podman.sock", podman=True)
    engine.late_head = True
    run(colod, engine, "web-1")
    colod.start(config(engine.path, timeout=300))
    until(lambda: jobs(colod, "web") == {"podman:web-1"} and colod.feature("containers")["state"] == "active")
    until(lambda: engine.requests.count("GET /containers/json") == 2)  # from here on, only events tell
    run(colod, engine, "web-2")
    until(lambda: len(jobs(colod, "web")) == 2, timeout=10)
    assert engine.requests.count("GET /containers/json") == 2


def test_each_bad_engine_shows_its_cause_and_the_others_go_on(colod, engines):
    good, bad, missing = engines("good.sock"), engines("bad.sock"), colod.folder / "none.sock"
    run(colod, good, "web-1")
    colod.start(config(good.path, missing))
    degraded(colod, f"there is no engine socket {missing}")
    until(lambda: any(str(missing) in event["message"] for event in colod.events("containers")))
    colod.reload(config(good.path, bad.path, timeout=1))
    until(lambda: colod.feature("containers")["state"] == "active")

    bad.replies["/containers/json"] = reply_of([{"Id": "../../etc"}])
    bad.send(b"")
    degraded(colod, "sent a malformed reply: Expected `str` matching regex")
    bad.replies["/containers/json"] = None
    degraded(colod, "did not answer within 1 s")

    colod.reload(config(good.path, bad.path, timeout=300))
    ticks, late = colod.status()["ticks"], run(colod, good, "late", image="spark")
    job = colod.run("etl", SLEEP)
    until(lambda: kernel.read(late.path, "cpu.idle") == "1" and colod.status()["ticks"] > ticks + 2)
    assert kernel.cgroup_of(job.pid).startswith(colod.group("etl")["cgroup"])
    assert jobs(colod, "web") == {"docker:web-1"}


def test_a_users_engine_gets_only_be_and_only_for_its_own_cgroups(colod, engines):
    (home := colod.folder / "users" / "ann").mkdir(parents=True)
    roots, users = engines("root.sock"), engines("users/ann/podman.sock", podman=True)
    (home / "link.sock").symlink_to(roots.path)
    for path in (home, users.path):
        os.chown(path, USER, USER)
    run(colod, users, "web-1", owner=USER, labels={"tier": "batch"})
    honest = run(colod, users, "honest", owner=USER, labels={"tier": "batch"})
    # One names a container of root's as its own, and one a process outside its cgroup.
    victim = run(colod, users, "stolen", image="spark")
    users.add("0" * 64, victim.pid, "misplaced", image="spark")
    colod.start(config(colod.folder / "users/*/*.sock"))

    noted(colod, "web", f"podman@{USER}:web-1: only root's engine can")
    noted(colod, "etl", f"stolen: its cgroup is not one that was delegated to user {USER}")
    noted(colod, "etl", "misplaced: its process is in no cgroup that is named after it")
    assert (jobs(colod, "web"), jobs(colod, "etl")) == (set(), {f"podman@{USER}:honest"})
    until(lambda: kernel.read(honest.path, "cpu.idle") == "1")
    assert kernel.read(victim.path, "cpu.idle") == "0"
    until(lambda: "leads to another user's socket" in colod.feature("containers")["reason"])
    assert roots.requests == [] and colod.feature("containers")["state"] == "active"
    assert "so it is not made BE" in json.dumps(colod.get("explain?target=web-1")["why"])

    for number in range(65):
        (kernel.directory("", honest.path) / str(number)).mkdir()
    noted(colod, "etl", "honest: it has over 64 cgroups")
    colod.reload(config(users.path).replace(f"[{USER}]", "[]"))
    noted(colod, "etl", f"user {USER} is not in groups.etl.allow_users")


def test_eviction_asks_the_engine_and_does_not_depend_on_it(colod, engines):
    engine = engines("docker.sock")
    boxes = {name: run(colod, engine, name, image="spark") for name in ("polite", "stuck")}
    run(colod, engine, "web-1")
    engine.on_stop = lambda id: boxes["polite"].process.send_signal(signal.SIGUSR1) or 204
    colod.start(config(engine.path, timeout=1) + "[evict]\ngrace = 7\n")
    until(lambda: len(jobs(colod, "etl")) == 2 and jobs(colod, "web"))
    assert "only BE is ever evicted" in colod.ctl("evict", "web-1").stderr

    def evict(name):
        colod.post("evictions", job=name)
        return until(lambda: [e["data"] for e in colod.events("evict.end") if name in e["message"]])[0]

    end = evict("polite")
    assert boxes["polite"].process.wait() == -signal.SIGUSR1
    assert (end["stopped_by_engine"], end["sigterm_count"], end["sigkill_count"]) == (True, 0, 0)
    assert any(f"POST /containers/{boxes['polite'].id}/stop?t=" in request for request in engine.requests)

    engine.replies["/"] = None
    end = evict("stuck")
    assert boxes["stuck"].process.wait() == -signal.SIGTERM and not end["stopped_by_engine"]
    assert "so it may be restarted" in colod.events("evict.engine")[0]["message"]
    engine.replies.clear()
    until(lambda: "has now stopped docker:stuck" in colod.events("evict.engine")[-1]["message"])


@pytest.mark.full
def test_a_stop_that_the_engine_missed_is_dropped_once_the_container_is_a_service(colod, engines):
    engine = engines("docker.sock")
    box = run(colod, engine, "promoted", image="spark")
    colod.start(config(engine.path))
    until(lambda: jobs(colod, "etl"))
    engine.on_stop = lambda id: 500
    colod.post("evictions", job="promoted")
    assert box.process.wait(30) == -signal.SIGTERM

    def stops():
        return sum("/stop" in request for request in engine.requests)

    until(lambda: stops() >= 3)
    colod.reload(config(engine.path).replace("web-*", "promoted"))
    before = stops()
    time.sleep(4)
    assert stops() <= before + 1  # one may have been on its way


def test_init_proposes_a_group_for_each_container(colod, engines):
    """No daemon is ever given this proposal: it names other processes of this machine."""
    engine, compose = engines("docker.sock"), {"com.docker.compose.service": "crunch"}
    for number in (1, 2):
        run(colod, engine, f"shop_crunch_{number}", ["nice", "-n", "19", *SLEEP], labels=compose)
    run(colod, engine, "redis")
    run(colod, engine, "mystery", SPIN)
    text = colod.ctl("init", "--engine", engine.path).stdout
    proposed = tomli.loads(text)
    assert proposed["containers"] == {"sockets": [engine.path]}
    assert {name: group for name, group in proposed["groups"].items() if "containers" in group} == {
        "shop_crunch": {"qos": "BE", "containers": [{"name": "shop_crunch_[0-9]*"}], "evict_exempt": True},
        "redis": {"qos": "LS", "containers": [{"name": "redis"}]},
    }
    assert '# containers = [{ name = "mystery" }]' in text
