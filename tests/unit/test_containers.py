"""Which container goes to which group, and what an engine's replies can do to the client."""

import subprocess
import sys
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config.containers import USUAL_SOCKETS
from colod.config.groups import ContainerRule
from colod.ctl.init.engines import usual_sockets
from colod.ctl.init.survey import Seen
from colod.groups.containers import report
from colod.groups.containers.claims import Running, claim
from colod.groups.members.rules import in_container
from colod.host.engines.engine import Engine
from colod.host.engines.watcher import View
from colod.host.engines.wire import EngineError
from colod.model.containers import Container
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout
from colod.model.selection import fits, matches
from colod.model.status import Problem
from tests.support.mock_engine import MockEngine, reply_of
from tests.unit.test_operating import V2, doctor

ID = "ab" * 32
GROUPS = """
[groups.web]
qos = "LS"
containers = [{ name = "web*" }]
[groups.night-etl]
qos = "BE"
containers = [{ name = "*" }]
"""
BE_SLICE = r"colod_be-night\x2detl.slice"
BE_HOME = f"/colod_be.slice/{BE_SLICE}"


@pytest.mark.parametrize(
    ("rule", "fitting", "others"),
    [
        (
            "redis",
            ["redis", "redis:7", "docker.io/library/redis:7", "localhost/redis", "redis@sha256:1"],
            ["a/redis"],
        ),
        (
            "redis:7*",
            ["redis:7.2", "docker.io/library/redis:7"],
            ["redis", "redis:6", "evil.example/redis:7"],
        ),
        ("redis:latest", ["redis"], ["redis@sha256:1"]),
        ("docker.io/acme/*", ["acme/etl:1"], ["etl", "quay.io/acme/etl"]),
        ("reg:5000/etl", ["reg:5000/etl:2", "reg:5000/etl"], ["reg", "etl", ""]),
    ],
)
def test_an_image_fits_however_its_engine_spells_it(rule, fitting, others):
    found = [
        image for image in fitting + others if matches(ContainerRule(image=rule), Container(ID, "a", image))
    ]
    assert found == fitting


def test_every_field_of_a_rule_must_hold():
    container = Container(ID, "a", "x", (("tier", "batch-2"), ("odd", "[a]=b"), ("empty", "")))
    yes, no = (
        ["tier", "tier=batch-*", "odd=[a]=b", "empty=", "empty"],
        ["tier=batch", "tier=", "tie", "none=*"],
    )
    assert [label for label in yes + no if matches(ContainerRule(label=label), container)] == yes
    assert not matches(ContainerRule(name="b", label="tier"), container)


def claimed(read_config, containers, units=(), children=(), vital=()):
    """`units` are in place in the BE group, and `children` lie in its cgroup."""
    config = read_config(GROUPS)
    in_place = tuple(Cgroup(path, path.rpartition("/")[2], be=True) for path in units)
    cgroups = (*(Cgroup(f"{BE_HOME}/{name}", be=True) for name in children), *in_place)
    jobs = tuple(Job(c.path.rpartition("/")[2], "night-etl", JobKind.UNIT, c) for c in cgroups)
    homes = {
        "web": Cgroup("/colod_ls.slice/colod_ls-web.slice"),
        "night-etl": Cgroup(BE_HOME, BE_SLICE, True, True),
    }
    groups = {name: GroupLayout(name, config.groups[name].qos, None, own) for name, own in homes.items()}
    groups["night-etl"] = GroupLayout(
        "night-etl", groups["night-etl"].qos, None, homes["night-etl"], in_place, jobs
    )
    layout = Layout(Cgroup("/colod_be.slice"), Cgroup("/colod_ls.slice"), groups)
    result = claim(config, layout, [Running(each, 7, fits(config, each)) for each in containers], vital)
    return [([job.name for job in g.jobs], "\n".join(g.notes)) for g in result.groups.values()]


def test_the_parent_is_spelled_for_each_containers_cgroup_manager(read_config):
    paths = {
        "a": f"/system.slice/docker-{ID}.scope",
        "b": f"/docker/{ID}",
        "c": f"/a.service/libpod-payload-{ID}",
    }
    (_, web_notes), (jobs, notes) = claimed(read_config, [Container(ID, n, path=p) for n, p in paths.items()])
    assert sorted(jobs) == ["docker:a", "docker:b", "docker:c"]
    assert f"docker:a; for full protection start it with --cgroup-parent='{BE_SLICE}' " in notes
    assert f"cgroup_parent: '{BE_HOME}')" in notes
    assert "docker:c; for full protection name the service" in notes
    assert web_notes == 'no running container matches { name = "web*" }'


def test_a_unit_gives_way_only_to_a_more_protected_container_of_roots(read_config):
    units = ["/machine.slice", "/user.slice"]
    containers = [
        Container(ID, "job", path="/machine.slice/a"),
        Container(ID, "web", path="/machine.slice/b"),
        Container(ID, "web", path="/user.slice/c", uid=1000),
        Container(ID, "colod", path="/docker/d"),
    ]
    (web, web_notes), (jobs, notes) = claimed(read_config, containers, units, vital=["/docker/d/sub"])
    assert (web, jobs) == (["docker:web"], ["user.slice", "docker:job"])
    assert "machine.slice is left alone, because it holds docker:web" in notes
    assert "docker@1000:web: group web selects it too" in notes and "it holds colod itself" in notes
    assert "docker@1000:web: only root's engine" in web_notes


def test_in_a_groups_cgroup_each_container_is_one_job_and_conmon_is_none(read_config):
    children = ["pod.slice", f"libpod-conmon-{ID}.scope", "a.service"]
    paths = {"one": "pod.slice/1", "web": "pod.slice/2", "nested": "pod.slice/1/3", "split": "a.service/4"}
    containers = [Container(ID, name, path=f"{BE_HOME}/{path}") for name, path in paths.items()]
    (web, web_notes), (jobs, notes) = claimed(read_config, containers * 2, children=children)
    assert (web, jobs, notes) == ([], ["a.service", "docker:one", "docker:web"], "")
    assert "started in the cgroup of group night-etl" in web_notes


def test_match_knows_a_container_under_any_parent():
    assert all(map(in_container, (f"/mine/{ID}", f"/a.slice/x-{ID}.scope/sub", "/mine/conmon")))
    assert not in_container(f"/colod_be.slice/colod_be-a.slice/colod-run-{ID}-1-2.scope")


def test_the_usual_sockets_are_asked_only_for_a_reason_and_one_is_enough(read_config):
    assert read_config('[groups.a]\nqos = "BE"').engine_sockets() == ()
    host = HostState(read_config(GROUPS))
    assert host.config.engine_sockets() == USUAL_SOCKETS
    absent = [View(path, missing=True, problem=Problem("absent", "")) for path in USUAL_SOCKETS[:2]]
    assert "no engine socket at /run/docker.sock or" in report.status(host, absent, 0).reason
    users = View("/run/user/7/docker.sock", problem=Problem("broken", ""))
    docker = View(USUAL_SOCKETS[0], kind="docker", uid=0, up=True)
    assert report.status(host, [docker, absent[1], users], 0).state == "active"
    assert report.status(host, [absent[0]._replace(kind="docker"), users], 0).state == "degraded"

    cgroups = ["/system.slice/docker.service", f"/user.slice/user-7.slice/user@7.service/libpod-{ID}.scope"]
    assert usual_sockets(Seen("a", "b", cgroup=path) for path in cgroups) == [
        "/run/user/7/podman/podman.sock"
    ]


def test_without_a_selector_the_daemon_loads_nothing_for_engines():
    code = "import sys, colod.daemon.app; print(*(m for m in sys.modules if '.containers.' in m or '.engines.' in m))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["colod.groups.containers.engines"]


def test_doctor_asks_an_engine_only_if_a_group_selects_containers(tmp_path):
    (tmp_path / "run").mkdir()
    files = V2 | {"proc/7/comm": "conmon\n"}
    assert doctor(tmp_path, files, GROUPS)["containers.engine"] == "gap"
    with closing(MockEngine(tmp_path / "run/docker.sock")) as engine:
        assert doctor(tmp_path, files)["containers.selectors"] == "note" and engine.requests == []
        found = doctor(tmp_path, files, GROUPS)
    assert (found["containers.engine"], found["containers.podman"]) == ("ok", "gap")


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    with closing(MockEngine(tmp_path_factory.mktemp("engine") / "s")) as engine:
        yield engine


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (b"", "closed the connection"),
        (b"+PONG\r\n\r\n", "it is not HTTP"),
        (reply_of(b"[]")[:-1], "closed the connection"),
        (reply_of(b"<html>"), "JSON is malformed"),
        (reply_of({}), "Expected `array`"),
        (reply_of(b'[{"a":' + b"[" * 10**5), "malformed"),
        (reply_of(b" " * (17 << 20)), "longer than"),
        (reply_of({"message": "out of order"}, 500), "with 500: out of order"),
        (None, "did not answer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_is_an_error_with_its_cause(mock, reply, said):
    mock.replies = {"/": reply}
    with pytest.raises(EngineError, match=said):
        Engine(mock.path, 0.1 if reply is None else 30).running()


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.dictionaries(st.sampled_from(["Pid", "Image", "Labels", "x"]), inner, max_size=3),
    max_leaves=4,
)


@given(
    st.text(max_size=9),
    st.just({"Pid": 5}) | JSON,
    st.just({}) | JSON,
    st.integers(0, 400),
    st.binary(max_size=2),
)
def test_no_reply_gets_past_the_client_as_anything_but_an_error_or_a_plain_name(
    mock, name, state, config, at, junk
):
    reply = reply_of({"Name": name, "State": state, "Config": config})
    mock.replies = {"/": reply[:at] + junk + reply[at + len(junk) :]}
    with suppress(EngineError):
        if found := Engine(mock.path, 30).inspect(ID):
            assert found[0].name.isascii() and found[0].name.isprintable() and " " not in found[0].name


def test_a_container_that_podman_loses_midway_is_gone_and_no_trouble(mock):
    mock.replies = {
        "/": reply_of({"message": f"container {ID} does not exist in database: no such container"}, 500)
    }
    assert Engine(mock.path, 30).inspect(ID) is None


def test_events_may_arrive_in_any_pieces(mock):
    mock.replies = {}
    with closing(Engine(mock.path, 30).events()) as feed:
        assert feed.changed(0.01) == []
        mock.send(b'{"Action": "exec_start"}\n{"Action": "start", "Act')
        mock.send(b'or": {"ID": "%s"}}\n' % ID.encode())
        assert feed.changed(30) + feed.changed(30) == [ID]
        mock.announce("start", "../x")
        with pytest.raises(EngineError, match="no container ID"):
            feed.changed(30)
