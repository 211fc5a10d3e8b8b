"""The socket's server with routes of the test's own: how it shares itself out, and what it makes of any bytes."""

import asyncio
import json
import select
import shutil
import socket
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from colod.api import pools, server
from colod.api.messages import Delayed, Document, Route, Stream
from colod.api.pools import Rank
from colod.ctl.client import call
from colod.errors import ColodError, DeniedError
from tests.support.clients import ask, connect, crowd, reply, request
from tests.support.damage import damaged
from tests.support.waiting import until

MANAGER, STRANGER = 4002, 5000
LARGE = pools.MAX_UNSENT_BYTES // 3
ECHO = request("POST", "/echo", text="a", number=1)


class Fields(msgspec.Struct, forbid_unknown_fields=True):
    text: str = ""
    number: int = 0


class Served:
    def __init__(self, path):
        self.path, self.futures, self.costly = path, [], []
        routes = [
            Route("POST", "/echo", lambda asked: asked.json(Fields)),
            Route("GET", "/echo", lambda asked: asked.parameters(Fields)),
            Route("GET", "/large", lambda _: Document("text/plain", bytes(LARGE))),
            Route("GET", "/unspellable", lambda _: "\udcff"),
            Route("GET", "/stream", lambda _: Stream(self._lines())),
            Route("GET", "/later", self._later),
            Route("GET", "/delayed", lambda asked: Delayed(lambda: asyncio.wrap_future(self._later(asked)))),
            Route("GET", "/costly", self._cost),
        ]
        server.Server(path, routes, lambda uid: Rank.MANAGER if uid == MANAGER else Rank.OTHER).start()

    async def _lines(self):
        while True:
            yield {"padding": "x" * 10_000}

    def _later(self, asked):
        self.futures.append(future := Future())
        return future

    def _cost(self, asked):
        self.costly.append(asked.peer.uid)
        until_spent = time.thread_time() + asked.parameters(Fields).number / 1000
        while time.thread_time() < until_spent:
            pass


@pytest.fixture(scope="module")
def folder():
    """One that every user can reach."""
    (path := Path(tempfile.mkdtemp())).chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def served(folder, monkeypatch):
    monkeypatch.setattr(server, "CLIENT_SECONDS", 600)
    return Served(str(folder / "own"))


@pytest.fixture(scope="module")
def shared(folder):
    return Served(str(folder / "shared"))


def test_strangers_can_fill_only_their_own_places(served):
    with crowd(served.path, range(STRANGER, STRANGER + server.MAX_CLIENTS)):
        assert [ask(served.path, ECHO, uid)[0] for uid in (STRANGER, MANAGER, 0)] == [503, 200, 200]
    until(lambda: ask(served.path, ECHO, STRANGER)[0] == 200)


def test_a_user_has_only_so_many_streams_until_one_is_closed(served):
    stream = request("GET", "/stream")
    with crowd(served.path, [STRANGER] * server.MAX_STREAMS_PER_USER, stream) as streams:
        assert {reply(each)[0] for each in streams} == {200}
        assert [ask(served.path, stream, uid)[0] for uid in (STRANGER, STRANGER + 1, 0)] == [503, 200, 200]
        assert ask(served.path, ECHO, STRANGER)[0] == 200
        streams[0].close()
        until(lambda: ask(served.path, stream, STRANGER)[0] == 200)


def test_strangers_wait_for_what_they_have_cost_and_root_does_not(served):
    assert ask(served.path, request("GET", "/costly", number=600), STRANGER)[0] == 200
    with connect(served.path, STRANGER + 1, request("GET", "/costly")) as stranger:
        assert [ask(served.path, request("GET", "/costly"), uid)[0] for uid in (0, MANAGER)] == [200, 200]
        assert reply(stranger)[0] == 200
    assert served.costly == [STRANGER, 0, MANAGER, STRANGER + 1]


def test_a_delayed_reply_does_not_hold_up_its_route(served):
    with crowd(served.path, [STRANGER] * 2, request("GET", "/delayed")) as clients:
        until(lambda: len(served.futures) == 2)
        for future in served.futures:
            future.set_result({})
        assert [reply(each)[0] for each in clients] == [200, 200]


def test_users_take_turns_and_one_request_of_a_rank_waits_in_another_thread(served):
    later = request("GET", "/later")
    with crowd(served.path, [STRANGER] * 10 + [STRANGER + 1], later) as waiting:
        until(lambda: served.futures)
        for uid in (STRANGER, STRANGER + 1):  # which are answered after the crowd has been read
            assert ask(served.path, ECHO, uid)[0] == 200
        assert len(served.futures) == 1
        with connect(served.path, 0, later) as root:
            until(lambda: len(served.futures) == 2)
            served.futures.pop().set_exception(DeniedError("no"))
            assert reply(root)[0] == 403
        for _ in range(2):
            until(lambda: served.futures).pop().set_result(None)
        assert reply(waiting[-1])[0] == 200
        until(lambda: served.futures)
    served.futures.pop().set_result(None)
    assert ask(served.path, ECHO, STRANGER)[0] == 200


def test_replies_that_are_not_read_are_dropped_oldest_first(served):
    with crowd(served.path, [STRANGER] * 5, request("GET", "/large")) as deaf:
        until(lambda: len(select.select(deaf, [], [], 0)[0]) == 5)
        assert [len(reply(client)[1]) > LARGE for client in deaf] == [False, False, False, True, True]


def test_a_client_may_wait_for_leave_to_send_and_may_close_its_side(shared):
    head, _, body = ECHO.partition(b"\r\n\r\n")
    with connect(shared.path, STRANGER, head + b"\r\nExpect: 100-continue\r\n\r\n") as client:
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        client.sendall(body)
        assert reply(client)[0] == 200
    with connect(shared.path, STRANGER, request("GET", "/echo")) as client:
        client.shutdown(socket.SHUT_WR)
        assert reply(client)[0] == 200
    assert ask(shared.path, request("GET", "/unspellable"))[0] == 500


def test_colodctl_waits_for_room_in_the_backlog(folder):
    def answer():
        listening.accept()[0].close()
        with listening.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    with socket.create_server(path := str(folder / "full"), family=socket.AF_UNIX, backlog=0) as listening:
        connect(path).close()
        with pytest.raises(ColodError, match="took no connection"):
            call(path, "GET", "/", timeout=0.05)
        threading.Timer(0.1, answer).start()
        assert call(path, "GET", "/") == {}


CHUNKED = (
    b"POST /echo HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1;a=b\r\n}\r\n0\r\n\r\n"
)


def body(text):
    return b"POST /echo HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text)


@given(
    damaged(ECHO, CHUNKED, request("GET", "/echo", text="\xe9 %", number=1))
    | damaged(b'{"text": "a\\u00e9", "number": 1}').map(body)
)
@example(ECHO.replace(b"Length: ", b"Length: " + b"9" * 5000))
def test_any_bytes_get_an_answer_or_a_refusal_in_json(shared, data):
    with connect(shared.path, data=data) as client:
        client.shutdown(socket.SHUT_WR)
        status, text = reply(client)
    assert status in ((200, 400, 404, 405, 413) if data else (0,))
    if status >= 400:
        assert all(each.isprintable() for each in json.loads(text.partition(b"\r\n\r\n")[2]).values())


@given(st.text(), st.integers(-(2**63), 2**63 - 1), st.sampled_from(["GET", "POST"]), st.integers(0, 150))
def test_fields_arrive_whole_however_the_request_is_cut(shared, text, number, method, cut):
    data = request(method, "/echo", text=text, number=number)
    with connect(shared.path, data=data[: cut % len(data)]) as client:
        client.sendall(data[cut % len(data) :])
        assert json.loads(reply(client)[1].partition(b"\r\n\r\n")[2]) == {"text": text, "number": number}
