"""Runs the real daemon under a private prefix, and cleans up whatever happens."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from colod.ctl.client import call
from colod.errors import ColodError
from tests.lab.guests import current
from tests.support import kernel
from tests.support.forked import as_colod
from tests.support.waiting import until

SPIN = ["sh", "-c", "while :; do :; done"]
SLEEP = ["sleep", "1000"]
# On a shared machine, nothing but CPU may be managed.
CPU_ONLY = "".join(
    f"[{table}]\nenabled = false\n" for table in ("memory", "evict", "io", "net", "resctrl", "vendor")
)
# With memory off, only CPU starvation and an administrator can call for an eviction.
CPU_AND_EVICTION = CPU_ONLY.replace("[evict]", "[probes]")


def steady(share):
    """A command that uses this share of one CPU."""
    return [sys.executable, "-S", str(Path(__file__).with_name("load.py")), str(share)]


def program(name):
    beside = Path(sys.executable).parent / name
    return str(beside) if beside.exists() else shutil.which(name)


class Colod:
    """`base` is the main config file; what a test passes to `start` or `reload` is a drop-in over it."""

    def __init__(self, base="", forced=""):
        self.folder = Path(tempfile.mkdtemp(prefix="colod-"))
        self.folder.chmod(0o755)
        self.prefix = f"t{secrets.token_hex(4)}"
        self.socket = str(self.folder / "run" / "colod.sock")
        self.config = self.folder / "colod.toml"
        self.log = self.folder / "log"
        self.process = None
        self._children = []
        (self.folder / "colod.d").mkdir()
        (self.folder / "colod.d" / "99-forced.toml").write_text(forced)
        if current() is None:  # Outside a guest, colod may confine and trace only the test's own cgroups.
            (self.folder / "colod.d" / "99-shared.toml").write_text(
                "[cores]\nconfine_system = false\n[health]\nebpf = false\n"
            )
            # Nor may a selector lead to this machine's engines: a test names the sockets of its own.
            (self.folder / "colod.d" / "00-shared.toml").write_text("[containers]\nsockets = []\n")
        self.config.write_text(
            f'[daemon]\nsocket = "{self.socket}"\nstate_dir = "{self.folder}/state"\nprefix = "{self.prefix}"\n'
            f"tick_cpu_percent = 100\n{base}"  # or an emulated daemon would slow its ticks
        )

    def configure(self, text):
        (self.folder / "colod.d" / "50-test.toml").write_text(text)

    def command(self, *flags):
        return [program("colod"), "--config", str(self.config), *flags]

    def _launch(self, *flags):
        """The arguments for `subprocess`."""
        command = self.command(*flags)
        forks = current() and "pytest" in sys.modules and command[0] == program("colod")
        return {"args": command, "preexec_fn": as_colod(command[1:]) if forks else None}

    def start(self, text=None, *flags):
        if text is not None:
            self.configure(text)
        with self.log.open("a") as log:
            self.process = subprocess.Popen(**self._launch(*flags), stdout=log, stderr=log)
        until(lambda: self.process.poll() is not None or self.answers(), timeout=90)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def answers(self):
        with suppress(ColodError):
            return self.status()
        return None

    def reload(self, text):
        self.configure(text)
        return self.post("reload")

    def stop(self, sign=signal.SIGTERM):
        self.process.send_signal(sign)
        return self.process.wait(90)

    def kill(self):
        return self.stop(signal.SIGKILL)

    def restore(self, *flags):
        return subprocess.run(**self._launch("--restore", *flags), capture_output=True, text=True)

    def get(self, route):
        return call(self.socket, "GET", f"/v1/{route}")

    def post(self, route, **body):
        return call(self.socket, "POST", f"/v1/{route}", body)

    def status(self):
        return self.get("status")

    def feature(self, name):
        return self.status()["features"][name]

    def group(self, name):
        return next(group for group in self.get("groups")["groups"] if group["name"] == name)

    def events(self, kind=""):
        return self.get(f"events?limit=1000&kind={kind}")["events"]

    def top(self, group):
        """The top-level cgroup above a group's own."""
        return os.path.dirname(self.group(group)["cgroup"])

    def ctl_command(self, *arguments):
        return [program("colodctl"), "--socket", self.socket, *arguments]

    def ctl(self, *arguments, **options):
        return subprocess.run(self.ctl_command(*arguments), capture_output=True, text=True, **options)

    def spawn(self, command, **options):
        """Starts a process that ends, with its descendants, when the test does."""
        self._children.append(subprocess.Popen(command, start_new_session=True, **options))
        return self._children[-1]

    def run(self, group, command, **options):
        """Starts a job. It joins as `colodctl run` does, without the cost of starting another Python."""
        body = json.dumps({"group": group})
        request = f"POST /v1/jobs HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

        def join():
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(self.socket)
                client.sendall(request)
                if b" 200 " not in (reply := client.recv(65536)):
                    os.write(2, reply)
                    raise RuntimeError

        return self.spawn(command, preexec_fn=join, **options)

    def end(self, *children):
        """Kills all before waiting for any: a killed BE job may get no CPU to exit on while services spin."""
        for child in children:
            self._children.remove(child)
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        for child in children:
            child.wait()

    def close(self):
        """Returns the daemon's log."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
        self.end(*self._children)
        if self.process and self.process.poll() is None:
            try:
                self.stop()
            except subprocess.TimeoutExpired:
                self.kill()
        if kernel.leftovers(self.prefix) or Path(f"{self.socket}.journal").exists():
            self.restore()
        self._sweep()
        text = self.log.read_text() if self.log.exists() else ""
        shutil.rmtree(self.folder)
        assert "Traceback" not in text, text
        return text

    def _sweep(self):
        """Removes this prefix's cgroups even if colod could not."""
        for _ in range(100):
            if not (tops := kernel.leftovers(self.prefix)):
                return
            for top in tops:
                for folder, _, _ in os.walk(top, topdown=False):
                    with suppress(OSError):
                        os.rmdir(folder)
            time.sleep(0.05)
