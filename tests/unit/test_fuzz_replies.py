"""Whatever other programs write or answer gives a value, or an error of colod's that names them."""

import re
import socket
import subprocess
from contextlib import closing, contextmanager
from unittest.mock import patch
from xml.sax.saxutils import escape

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from colod.config.groups import ContainerRule
from colod.ctl.client import call
from colod.errors import ColodError, ConfigError
from colod.host.engines.engine import Engine
from colod.host.engines.wire import EngineError
from colod.host.probes import loaders
from colod.host.probes.backend import Unavailable
from colod.model.selection import matches
from colod.yarn.config import Settings
from colod.yarn.hadoop import NodeManager, ResourceManager, attempt_of
from colod.yarn.link import Link
from colod.yarn.site import Site, UnknownVariableError
from colod.yarn.web import Web
from tests.support.damage import damaged, damaged_json

URL = "http://127.0.0.1:9"  # never reached: see `answering`
SITE = b"""<?xml version="1.0" encoding="UTF-8"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
<property><name>h</name><value>rm</value><final>true</final></property>
<property name="yarn.resourcemanager.webapp.address" value="${h}:${env.NO_SUCH_PORT:-8088}"/>
<property name="yarn.nodemanager.hostname" value="[::1]"/>
<property name="yarn.nodemanager.resource.memory-mb" value="4096"/>
<xi:include href="absent.xml"><xi:fallback/></xi:include>
</configuration>"""
HADOOP = (
    b'{"node":{"state":"RUNNING","numContainers":1,"totalResource":{"memory":1024,"vCores":1}}}',
    b'{"containers":{"container":[{"id":"container_e1_17_0001_01_000002","state":"RUNNING"}]}}',
    b'{"nodeInfo":{"id":"host:8041"}}',
    b'{"appAttempts":{"appAttempt":[{"containerId":"container_17_0001_01_000001"}]}}',
)
VIEW = (
    b'{"cgroup":"/a","manager":{"user":"y","unit":null,"kill_starved":false},"on_starvation":"wait",'
    b'"jobs":[{"job":"j","name":null,"last":false}],"notice":null}'
)
ID = "ab" * 32
ENGINE = (
    b'[{"Id":"%s","Command":"hunter2"}]' % ID.encode(),
    b'{"Name":"/web","State":{"Pid":7},"HostConfig":{"CpuShares":2},'
    b'"Config":{"Image":"host:5/a/b:1@sha256:0","Labels":{"tier":"batch"},"Env":["KEY=hunter2"]}}',
    b'{"Type":"container","Action":"start","Actor":{"ID":"%s"}}\n' % ID.encode(),
)
HEADS = (
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
    b"HTTP/1.1 307 Moved\r\nLocation: http://127.0.0.1:10/ws\r\nContent-Length: 0\r\n\r\n",
    b'HTTP/1.1 409 No\r\nContent-Length: 39\r\n\r\n{"error":"e","hint":"h","message":"m"}\n',
)
LENGTHS = [HEADS[0].replace(b"\n2\r", b"\n%s\r" % size) for size in (b"-5", b"f" * 15, b"f" * 20)]
LENGTHS += [HEADS[2].replace(b"39", b"9" * digits) for digits in (18, 20, 5000)]


def responses(*bodies):
    whole = damaged_json(*bodies).map(lambda body: b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + body)
    return whole | damaged(*HEADS) | st.sampled_from(LENGTHS)


@contextmanager
def answering(data):
    """Every connection, to whatever address, gets these bytes from the other end of a pair."""
    real, ends = socket.socket, []

    class Answered(real):
        def __init__(self, *_, **__):
            with patch.object(socket, "socket", real):
                ours, theirs = socket.socketpair()
            theirs.sendall(data)
            theirs.shutdown(socket.SHUT_WR)
            ends.append(theirs)
            super().__init__(fileno=ours.detach())

        def connect(self, address):
            pass

        def setsockopt(self, *option):
            pass

    with patch.object(socket, "socket", Answered), patch.object(socket, "create_connection", Answered):
        yield
    for end in ends:
        end.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hadoop")

    def read(data):
        (folder / "yarn-site.xml").write_bytes(data)
        return Site(folder)

    with patch.object(socket, "getfqdn", return_value="host"):
        yield read


@given(damaged(SITE))
@example(b"<a>" * 5000 + b"</a>" * 5000)
def test_a_damaged_site_gives_addresses_and_sizes_or_is_named(site, data):
    try:
        read = site(data)
        assert all(url.startswith("http://") for url in (*read.resourcemanagers(), read.nodemanager()))
        assert min(read.own_size()) > 0
    except (ConfigError, UnknownVariableError) as error:
        assert "hadoop" in error.message


@given(st.text(st.characters(categories=["L", "N", "P", "S"], exclude_characters="$"), min_size=1))
def test_a_sites_value_arrives_as_it_was_written(site, value):
    properties = f'<property><name>a</name><value>{escape(value)}</value></property><property name="b" value="${{a}}"/>'
    assert site(f"<configuration>{properties}</configuration>".encode()).get("b") == value


@given(responses(*HADOOP))
@example(b"HTTP/1.1 200 OK\r\n\r\n" + HADOOP[1].replace(b"_01_", b"_%s_" % (b"1" * 5000)))
def test_any_reply_of_hadoop_is_usable_or_an_error_that_names_the_server(site, data):
    web = Web(Settings(), site(SITE))
    nodes, cluster = NodeManager(web, URL), ResourceManager(web, [URL])
    for check in (
        lambda: min(cluster.node("host:8041").size) >= 0,
        lambda: all(attempt_of(each.id).isascii() for each in nodes.containers()),
        lambda: nodes.node_id().isprintable(),
        lambda: all(cluster.masters("/apps/a/appattempts/b") or ()),
    ):
        with answering(data):
            try:
                assert check()
            except ColodError as error:
                assert URL in error.message or "does not know the node" in error.message


@given(responses(VIEW))
def test_any_reply_on_colods_socket_is_a_value_or_an_error_in_words(data):
    for ask in (Link("/socket", "yarn").view, lambda: call("/socket", "GET", "/v1/status")):
        with answering(data):
            try:
                ask()
            except ColodError as error:
                assert isinstance(error.message, str) and isinstance(error.hint, str)


@pytest.fixture(scope="module")
def engine_socket(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("engine") / "socket")
    with socket.create_server(path, family=socket.AF_UNIX):
        yield path


@given(responses(*ENGINE))
@example(LENGTHS[-1])
def test_any_reply_of_an_engine_is_usable_or_an_error_that_names_it_and_keeps_secrets(engine_socket, data):
    engine = Engine(engine_socket, 60)

    def inspected():
        if found := engine.inspect(ID):
            container, pid = found
            assert pid > 0 and re.fullmatch(r"[\w.-]+", container.name, re.ASCII)
            assert matches(ContainerRule(name="*", image="*"), container)
        return []

    def changed():
        with closing(engine.events()) as feed:
            return feed.changed(60)

    for ask in (engine.running, inspected, changed):
        with answering(data):
            try:
                assert all(re.fullmatch("[0-9a-f]{64}", id) for id in ask())
            except EngineError as error:
                assert engine_socket in error.message and "hunter2" not in str(error)


@given(st.binary(max_size=20) | damaged(b"warning: a\nbcc is not installed\n"), st.integers(-9, 2))
def test_whatever_the_bcc_helper_prints_becomes_one_short_reason(output, status):
    def helper(argv, stdout, **_):
        stdout.write(output)
        return subprocess.CompletedProcess(argv, status)

    with patch.object(subprocess, "run", helper), pytest.raises(Unavailable) as caught:
        loaders.load_bcc()
    assert 0 < len(str(caught.value)) <= 300 and len(str(caught.value).splitlines()) == 1
