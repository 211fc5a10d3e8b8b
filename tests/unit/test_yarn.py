"""The bridge's arithmetic, how it reads a site, and what it makes of bad replies."""

import random
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config.convert import declared
from colod.errors import ColodError, ConfigError
from colod.groups.members.registry import in_unit
from colod.yarn import check, config, sizing
from colod.yarn.cluster import Cluster
from colod.yarn.config import Settings
from colod.yarn.floor import Floor
from colod.yarn.hadoop import attempt_of
from colod.yarn.main import main
from colod.yarn.node import Resizer
from colod.yarn.site import Site
from colod.yarn.sizing import MB, Offer, Size
from tests.support.yarn import StandIn, reply, write_site

CHECKOUT = Path(__file__).parents[2]
LEAST = Size(1024, 1)


@pytest.fixture
def site(tmp_path):
    def make(settings):
        write_site(tmp_path / "yarn-site.xml", settings)
        return Site(tmp_path)

    return make


@pytest.fixture
def servers():
    made = StandIn(), StandIn()
    yield made
    for server in made:
        server.close()


@pytest.fixture
def bridge(site, servers, tmp_path, monkeypatch):
    """Runs a command of `colod-yarn` against the first stand-in."""
    site(servers[0].site())
    monkeypatch.setattr("colod.daemon.logs.configure", lambda *_, **__: sys.stderr)
    (tmp_path / "yarn.toml").write_text(f'hadoop_conf = "{tmp_path}"\nsocket = "{tmp_path}/none"')
    return lambda command: main([command, "--config", str(tmp_path / "yarn.toml")])


def test_the_size_is_the_capacity_within_the_caps():
    settings, offer = Settings(vcores_per_cpu=2.5), Offer(3.3, 20_000 * MB, False)
    assert sizing.target(settings, offer, None) == (20_000, 8)
    assert sizing.target(settings, offer, 2048) == (16_384, 8)
    assert sizing.target(settings, offer._replace(hot=True), None) == (0, 0)
    assert sizing.target(Settings(max_memory=2048 * MB, max_vcores=2), offer, None) == (2048, 2)
    assert sizing.floor(Settings(min_memory=512 * MB, min_vcores=2), LEAST) == (1024, 2)


@given(st.floats(0, 512), st.integers(0, 2**42), st.booleans(), st.none() | st.floats(1, 1e5))
def test_no_offer_takes_the_node_above_it(cpu, memory, hot, ratio):
    size = sizing.target(Settings(), Offer(cpu, memory, hot), ratio)
    assert 0 <= size.memory <= memory / MB
    assert 0 <= size.vcores <= cpu + 1e-5


def test_small_changes_are_left_out_except_at_the_floor():
    def sent(current, wanted):
        return sizing.worth_sending(Settings(), Size(*current), Size(*wanted), LEAST)

    assert not sent((10_000, 8), (10_150, 8)) and not sent(LEAST, LEAST)
    assert sent((10_000, 8), (9_700, 8)) and sent((10_000, 8), (10_000, 7))
    assert sent((1025, 1), LEAST) and sent((1020, 1), (1030, 1))


def test_a_site_is_read_by_hadoops_rules(tmp_path, monkeypatch):
    monkeypatch.setenv("DOMAIN", "example.com")
    (tmp_path / "core-site.xml").write_text(
        "<configuration><property><name>yarn.http.policy</name><value>HTTPS_ONLY</value><final>true</final>"
        "</property></configuration>"
    )
    write_site(tmp_path / "ha.xml", {"yarn.resourcemanager.ha.enabled": " TRUE\n", "at": "${env.DOMAIN}"})
    (tmp_path / "yarn-site.xml").write_text(
        """<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
        <xi:include href="ha.xml"/><xi:include href="none.xml"><xi:fallback/></xi:include>
        <property name="yarn.http.policy" value="HTTP_ONLY"/>
        <property name="yarn.resourcemanager.ha.rm-ids" value="a, b"/>
        <property name="yarn.resourcemanager.hostname.a" value="one.${at}"/>
        <property name="yarn.resourcemanager.webapp.https.address.b" value="two.${at}:${env.NO_PORT:-443}"/>
        <property name="yarn.nodemanager.hostname" value="[::1]"/>
        <property name="yarn.nodemanager.admin-env" value="A=1,BASH_ENV=/hook"/>
        </configuration>"""
    )
    site = Site(tmp_path)
    assert site.resourcemanagers() == ["https://one.example.com:8090", "https://two.example.com:443"]
    assert (site.nodemanager(), site.bash_env(), site.minimum()) == ("https://[::1]:8044", "/hook", LEAST)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"yarn.nodemanager.webapp.address": "host:0"}, "not a host with a fixed port"),
        ({"yarn.resourcemanager.ha.enabled": "true"}, "rm-ids is empty"),
        ({"yarn.scheduler.minimum-allocation-mb": "1g"}, "not a whole number"),
        ({"yarn.http.policy": "x${yarn.http.policy}${yarn.http.policy}"}, "refers to itself"),
        ({"a</name>": ""}, "yarn-site.xml: not valid XML"),
    ],
)
def test_a_bad_site_is_refused_with_the_cause(site, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Cluster(
            Settings(),
            site({"yarn.nodemanager.hostname": "n", "yarn.resourcemanager.hostname": "r"} | settings),
        )


def test_the_example_shows_the_defaults_and_the_manual_every_key(tmp_path):
    example, file = (CHECKOUT / "etc" / "yarn.toml").read_text(), tmp_path / "yarn.toml"
    file.write_text(re.sub(r"(?m)^# (?=\w+ = )", "", example))
    assert config.load(str(file)) == Settings()
    file.write_text(re.sub(r"(?m)^##? (?=\w+ = )", "", example))
    assert config.load(str(file)).min_memory == 2048 * MB
    file.write_text("vcores_per_cpus = 2")
    with pytest.raises(ConfigError, match="did you mean vcores_per_cpu"):
        config.load(str(file))
    for page in ("docs/yarn.md", "man/colod-yarn.8"):
        assert set(declared(Settings)) <= set(re.findall(r"\w+", (CHECKOUT / page).read_text()))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (reply(200, "Can not find any active RM. Will retry"), "is on standby"),
        (reply(307, "", "Location: ftp://elsewhere"), "is on standby"),
        (reply(200, "<html>"), "malformed reply"),
        (reply(200, '{"node": {"state": "RUNNING", "numContainers": 1}}'), "totalResource"),
        (reply(403, '{"RemoteException": {"message": "not you"}}'), r"refused the login \(403\): not you"),
        (reply(500, "<h1>Broken</h1>\n\n" + "x" * 9000), r"answered 500: Broken x{153}$"),
        (b"\x15\x03\x01\x00\x02\x02\x0a\r\n", "does not speak HTTP"),
        (b"", "cannot reach"),
    ],
)
def test_a_bad_resourcemanager_is_named_and_the_other_is_tried(site, servers, fault, cause):
    bad, good = servers
    bad.fault, read = fault, site(good.site())
    with pytest.raises(ColodError, match=cause):
        Cluster(Settings(resourcemanagers=(bad.url,)), read).resourcemanager.node("here:1")
    manager = Cluster(Settings(resourcemanagers=(bad.url, good.url)), read).resourcemanager
    assert manager.node("here:1").size == manager.node("here:1").size == good.size
    assert bad.faulted == 2  # the one that answers is asked first from then on


def test_the_check_names_each_flaw_with_its_lines(site, servers, tmp_path):
    flaws = {
        "yarn.scheduler.capacity.lazy-preemption-enabled": "true",
        "yarn.nodemanager.resource-plugins": "yarn.io/gpu",
        "yarn.nodemanager.runtime.linux.allowed-runtimes": "default,docker",
    }
    servers[0].fault = reply(200, '{"clusterInfo": {"resourceManagerVersion": "3.2.4"}}')
    settings = Settings(socket=str(tmp_path / "none"))
    lines = list(check.report(check.check(settings, site(servers[0].site() | flaws))))
    problems = " ".join(line for line in lines if line.startswith("problem"))
    for word in ("BASH_ENV", "lazy preemption", "yarn.io/gpu", "docker", "colod does not answer", "3.2.4"):
        assert word in problems
    assert "  [groups.yarn]" in lines and any("DominantResourceCalculator</value>" in line for line in lines)


@pytest.mark.parametrize(
    ("file", "key", "value", "named"),
    [
        ("yarn-site.xml", "yarn.nodemanager.resource-plugins", "yarn.io/gpu", "yarn.io/gpu"),
        ("node-resources.xml", "yarn.nodemanager.resource-type.licences", "4", "licences"),
    ],
)
def test_no_command_resizes_a_node_that_has_other_resources(
    servers, bridge, tmp_path, capsys, monkeypatch, file, key, value, named
):
    monkeypatch.setattr("colod.yarn.main.Bridge", lambda *_: pytest.fail("the bridge was started"))
    write_site(tmp_path / file, servers[0].site() | {key: value})
    for command, status in (("run", 2), ("release", 2), ("check", 1)):
        assert bridge(command) == status
        said = "".join(capsys.readouterr())
        assert re.search(rf"(problem|colod-yarn:) +resizing .* other resources: {named}", said)
    assert servers[0].updates == []


def test_release_gives_the_node_its_own_size_if_that_is_known(servers, bridge, tmp_path, capsys):
    write_site(tmp_path / "node-resources.xml", {"yarn.nodemanager.resource-type.memory-mb": "6Gi"})
    assert bridge("release") == 1 and "restart it instead" in capsys.readouterr().err
    write_site(tmp_path / "node-resources.xml", {"yarn.nodemanager.resource-type.licences": "0"})
    assert bridge("release") == 0
    assert servers[0].updates == [(8192, 8, 2**31 - 1)]


def test_names_are_taken_apart_rightly():
    path = "/apps/application_17_0003/appattempts/appattempt_17_0003_000002"
    assert attempt_of("container_17_0003_02_000009") == attempt_of("container_e05_17_0003_02_000001") == path
    assert in_unit("/a.slice/a-b.slice/nm.service/below", "nm.service")
    assert not in_unit("/user.slice/user-7.slice/user@7.service/app.slice/nm.service", "nm.service")


def test_a_scheduler_that_marks_excess_is_given_none():
    assert sizing.without_excess(Size(4096, 8), Size(2048, 2), LEAST) == (4096, 8)
    assert sizing.without_excess(Size(4096, 8), Size(8192, 4), LEAST) == (8192, 2)
    assert sizing.without_excess(Size(1024, 4), Size(8192, 4), Size(1024, 2)) == (8192, 2)


def test_nodes_that_shrink_in_any_order_leave_one_large_enough(monkeypatch):
    monkeypatch.setattr("colod.yarn.floor._LIST_SECONDS", 0)
    order = random.Random(1)
    sizes = dict.fromkeys("abcd", Size(9000, 8))

    def node(name):
        return SimpleNamespace(id=name, state="RUNNING", size=sizes[name])

    manager = SimpleNamespace(node=node, running_nodes=lambda: list(map(node, sizes)))
    floors = {name: Floor(Settings(), manager) for name in sizes}
    for floor in floors.values():
        floor.note([Size(3000, 2)])

    def turn(name, wanted):
        sizes[name] = wanted.at_least(floors[name].of(name, sizes[name], wanted, LEAST))
        assert all(max(size[r] for size in sizes.values()) >= (3000, 2)[r] for r in (0, 1))

    for _ in range(2000):
        turn(order.choice("abcd"), order.choice([Size(0, 0), Size(0, 0), Size(9000, 1), Size(2000, 8)]))
    for name in "abcd" * 3:
        turn(name, Size(0, 0))
    assert sum(size.memory for size in sizes.values()) == 3000 + 3 * LEAST.memory

    sizes |= {"a": Size(9000, 8), "b": Size(4000, 8)}
    assert floors["a"].lowest("a", LEAST) == LEAST  # so what it preempts does not come straight back
    sizes |= dict.fromkeys("bcd", LEAST)
    assert Floor(Settings(min_memory=1024 * MB), manager).lowest("a", LEAST) == (2048, 1)


def test_what_cannot_be_made_safe_is_refused_once(servers, bridge, site, capsys):
    servers[0].scheduler = "fifoScheduler"
    assert bridge("release") == 2 and "FifoScheduler" in capsys.readouterr().err
    site(servers[0].site() | {"yarn.scheduler.capacity.lazy-preemption-enabled": "true"})
    assert bridge("run") == 2 and "lazy preemption" in capsys.readouterr().err
    assert servers[0].updates == []


def test_a_minimum_that_the_resourcemanager_keeps_to_itself_is_not_guessed_low(site, servers):
    read = site(servers[0].site() | {"yarn.scheduler.minimum-allocation-mb": 256})
    assert Cluster(Settings(), read).scheduler().minimum == (1024, 1)
    servers[0].open = False
    assert Cluster(Settings(), read).scheduler().minimum == read.own_size()
    assert Cluster(Settings(min_memory=512 * MB), read).scheduler().minimum == (512, 1)


def test_an_unknown_variable_is_one_finding_with_its_remedy(site, servers, tmp_path):
    read = site(servers[0].site() | {"yarn.nodemanager.resource.memory-mb": "${node.mb}"})
    found = [each.text for each in check.check(Settings(socket=str(tmp_path / "none")), read)]
    assert sum("define node.mb in yarn-site.xml" in text for text in found) == 1 and len(found) > 3
    assert Site(tmp_path, {"node.mb": "3000"}).own_size().memory == 3000


def test_a_node_that_the_scheduler_is_resizing_is_not_taken_for_empty(servers, site):
    cluster = Cluster(Settings(), site(servers[0].site()))
    resizer = Resizer(cluster.resourcemanager, "here:1", cluster.scheduler())
    servers[0].used, servers[0].unscheduled = 3000, 2
    assert resizer.read().used.memory == 3000
