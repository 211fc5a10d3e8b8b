"""docs/openapi.yaml, checked against the running server."""

import http.client
import json
import socket
from pathlib import Path
from urllib.parse import urlencode

import jsonschema
import openapi_spec_validator
import pytest
import yaml

from tests.native.test_offer import colod  # noqa: F401
from tests.support.colod import SLEEP
from tests.support.waiting import until

SPEC = yaml.safe_load((Path(__file__).parents[2] / "docs" / "openapi.yaml").read_text())
OPERATIONS = {(method.upper(), path): op for path, ops in SPEC["paths"].items() for method, op in ops.items()}
CONFIG = """[capacity]
peak_period = "1s"
forecast_after = "1s"
[groups.web]
qos = "LS"
[groups.etl]
qos = "BE"
manager = { user = "root", max_delay = "10min" }
"""


def closed(node):
    """With references followed, and a field that the file does not list made an error, unless it allows any."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return closed(SPEC["components"][kind][name])
    strict = {"additionalProperties": False} if "properties" in node else {}
    return strict | {key: closed(value) for key, value in node.items()}


class Client:
    """Checks each request and its reply against the file."""

    def __init__(self, path):
        self._path = path
        self.answered = set()

    def open(self, method, target, body=None):
        connection = http.client.HTTPConnection("colod")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(60)
        connection.sock.connect(self._path)
        connection.request(method, target, body and json.dumps(body))
        return connection.getresponse()

    def replies(self, method, path, status=200, **fields):
        """The reply's only value, or each line of a stream."""
        operation = closed(OPERATIONS[method, path])
        if status == 200:
            jsonschema.validate(fields, request_schema(operation))
        query, body = (f"?{urlencode(fields)}", None) if method == "GET" else ("", fields)
        with self.open(method, path + query, body) as response:
            assert response.status == status, response.read()
            kind = response.headers.get_content_type()
            schema = operation["responses"]["200" if status == 200 else "default"]["content"][kind]["schema"]
            self.answered |= {(method, path)} if status == 200 else set()
            for text in response if kind == "application/x-ndjson" else [response.read()]:
                jsonschema.validate(value := json.loads(text) if "json" in kind else text.decode(), schema)
                yield value

    def call(self, method, path, status=200, **fields):
        return next(self.replies(method, path, status, **fields))


def request_schema(operation):
    if "requestBody" in operation:
        return operation["requestBody"]["content"]["application/json"]["schema"]
    parameters = operation.get("parameters", [])
    return {
        "properties": {each["name"]: each["schema"] for each in parameters},
        "required": [each["name"] for each in parameters if each.get("required")],
        "additionalProperties": False,
    }


def test_the_file_is_valid_openapi():
    openapi_spec_validator.validate(SPEC)


def test_the_file_has_every_route_and_every_reply_fits_it(colod):  # noqa: F811
    client = Client(colod.start(CONFIG).socket)
    served = {
        (method, path)
        for path in json.load(client.open("GET", "/"))["hint"].split(", ")
        for method in json.load(client.open("OPTIONS", path))["error"].partition(" takes ")[2].split(" or ")
    }
    assert served == OPERATIONS.keys()

    colod.run("web", SLEEP)
    lines = client.replies("GET", "/v1/stream", after=0)
    assert next(lines)["type"] == "load"
    job = client.call("POST", "/v1/jobs", group="etl", pid=colod.spawn(SLEEP).pid, name="a")["job"]
    client.call("POST", "/v1/manager/order", group="etl", last=[job])
    until(lambda: client.call("GET", "/v1/capacity")["mid_cpu"] is not None, every=0.5)
    for (method, path), operation in OPERATIONS.items():
        if method == "GET" and not request_schema(operation)["required"]:
            client.call(method, path)
    client.call("GET", "/v1/explain", target="etl", kind="group")
    client.call("POST", "/v1/promotions", job=job, seconds=60)
    until(lambda: client.call("GET", "/v1/jobs")["jobs"][0]["promotion"])
    client.call("POST", "/v1/evictions", job=job, reason="a test", now=False)
    notice = until(lambda: client.call("GET", "/v1/manager", group="etl")["notice"])
    client.call("POST", "/v1/manager/claim", group="etl", notice=notice["id"])
    client.call("POST", "/v1/manager/act", group="etl", notice=notice["id"], job=job, action="freeze")
    client.call("POST", "/v1/manager/claim", group="etl", notice=notice["id"], seconds=0)
    until(lambda: len(client.call("GET", "/v1/evictions", job=job, after=0)["events"]) == 3)
    client.call("GET", "/v1/events", after=1, limit=1000, kind="evict")
    for path, fields in (("pause", {"seconds": 60}), ("resume", {}), ("reload", {})):
        client.call("POST", f"/v1/{path}", **fields)
    unseen = {"capacity", "eviction", "heartbeat"}
    while unseen:
        unseen.discard(next(lines)["type"])
    assert client.answered == OPERATIONS.keys()

    # What the file forbids, the server refuses.
    for method, path, fields in (
        ("GET", "/v1/events", {"limit": 1001}),
        ("GET", "/v1/stream", {"after": -1}),
        ("GET", "/v1/manager", {}),
        ("POST", "/v1/jobs", {"group": "etl", "pid": 1, "name": "a-b"}),
        ("POST", "/v1/manager/claim", {"group": "etl", "notice": 1, "seconds": -1}),
        ("POST", "/v1/pause", {"minutes": 1}),
    ):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(fields, request_schema(OPERATIONS[method, path]))
        client.call(method, path, 400, **fields)
