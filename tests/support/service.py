"""Drives colod as an operator does: its shipped unit, its programs and its socket. For guests only."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.units import UNIT_DIR, show, systemctl
from tests.support.waiting import until

SOCKET = "/run/colod/colod.sock"
ETC = Path("/etc/colod")
DROP_IN = ETC / "colod.d" / "test.toml"
JOB_SCOPES = ("colod-run-*", "colod-match-*", "colod-released-*")


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def journal(unit):
    subprocess.run(["journalctl", "--sync"], check=True)
    return output("journalctl", "--quiet", "--output=cat", "--unit", unit)


class Service:
    """`folder` is a new one for each test, which everyone may write to."""

    def __init__(self):
        DROP_IN.parent.mkdir(parents=True)
        (ETC / "colod.toml").write_text(output("colodctl", "example", "config"))
        (UNIT_DIR / "colod.service").write_text(output("colodctl", "example", "unit"))
        self._children = []
        self._begin()

    def _begin(self):
        self.folder = Path(tempfile.mkdtemp(dir="/run"))
        self.folder.chmod(0o777)
        self._after = None

    @property
    def running(self):
        return show("colod", "SubState") == "running"

    def use(self, config=""):
        """Starts colod with this drop-in over the shipped config, or has it reload."""
        DROP_IN.write_text(config)
        if not self.running:
            systemctl("start", "colod")
        if self._after is None:
            self._after = max((event["id"] for event in self.get("events?limit=1")["events"]), default=0)
        self.post("reload")
        return self

    def get(self, route):
        return self._ask("GET", route, "")

    def post(self, route, **body):
        return self._ask("POST", route, json.dumps(body))

    def _ask(self, method, route, body):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(SOCKET)
            head = f"{method} /v1/{route} HTTP/1.1\r\nHost: colod\r\nContent-Length: {len(body)}\r\n\r\n"
            client.sendall((head + body).encode())
            head, _, reply = client.makefile("rb").read().partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), reply
        return json.loads(reply)

    def status(self):
        return self.get("status")

    def feature(self, name):
        return self.status()["features"][name]

    def group(self, name):
        return next(group for group in self.get("groups")["groups"] if group["name"] == name)

    def group_of(self, target):
        """The name of the group that holds a PID or a unit, or None."""
        return (self.get(f"explain?target={target}")["group"] or {}).get("name")

    def events(self, kind=""):
        """Those of this test."""
        return self.get(f"events?limit=1000&after={self._after}&kind={kind}")["events"]

    def ctl(self, *arguments):
        return subprocess.run(["colodctl", *map(str, arguments)], capture_output=True, text=True)

    def spawn(self, command, **options):
        """Starts a process that ends, with its descendants, when the test does."""
        self._children.append(subprocess.Popen(command, start_new_session=True, **options))
        return self._children[-1]

    def run(self, group, command, *flags, **options):
        """`colodctl run`, which has become the command by the time that this returns."""
        child = self.spawn(["colodctl", "run", "--group", group, *flags, "--", *command], **options)
        line = Path(f"/proc/{child.pid}/cmdline")
        until(lambda: child.poll() is not None or ((text := line.read_text()) and "--group\0" not in text))
        return child

    def reset(self):
        """Ends the test's work, takes its config back, and returns the events that it caused."""
        for child in self._children:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        systemctl("kill", "--signal=KILL", *JOB_SCOPES, check=False)
        while self._children:
            self._children.pop().wait()
        events = self.events() if self.running and self._after is not None else []
        for file in DROP_IN.parent.iterdir():
            file.unlink()
        if self.running:
            self.post("reload")
        shutil.rmtree(self.folder)
        self._begin()
        return "\n".join(f"{event['kind']}: {event['message']}" for event in events)

    def uninstall(self):
        systemctl("stop", "colod")
        subprocess.run(["colod", "--restore", "--all"], check=True)
        log = journal("colod")
        (UNIT_DIR / "colod.service").unlink()
        systemctl("daemon-reload")
        for folder in (ETC, "/var/lib/colod", "/run/colod", self.folder):
            shutil.rmtree(folder, ignore_errors=True)
        assert "Traceback" not in log, log
