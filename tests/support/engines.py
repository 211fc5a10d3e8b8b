"""Debian's Docker and Podman, started by systemd, with an image made of the guest's busybox. For guests only.

Their programs are slow to start under emulation, so this talks to their sockets.
"""

import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tests.support import kernel
from tests.support.units import systemctl

IMAGE = "localhost/busybox:latest"
_APPLETS = ("sh", "sleep", "dd", "yes", "nc", "killall")
# Runs each line that it is sent, and ends on SIGTERM.
_OBEY = 'trap "exit 0" TERM; exec 3<>/orders; while :; do read -r line <&3 && eval "$line &"; done'
_LIMITS = (
    *("cpu.max", "cpu.weight", "cpu.idle", "cpu.shares", "cpu.cfs_quota_us", "cpu.cfs_period_us", "pids.max"),
    *("memory.max", "memory.high", "memory.low", "memory.oom.group", "memory.limit_in_bytes"),
    *("io.max", "io.weight", "blkio.throttle.read_bps_device", "net_cls.classid"),
)


def image_tar():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        tar.add("/bin/busybox", "bin/busybox")
        for name in _APPLETS:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    return data.getvalue()


def usual_manager(kind):
    return "systemd" if kernel.V2 or kind == "podman" else "cgroupfs"


class Engine:
    def __init__(self, kind, manager):
        self.kind, self.manager, docker = kind, manager, kind == "docker"
        self.socket = "/run/docker.sock" if docker else "/run/podman/podman.sock"
        self.units = ["docker.socket", "docker.service"] if docker else ["podman.socket", "podman.service"]
        self._config = Path("/etc/docker/daemon.json" if docker else "/etc/containers/containers.conf")
        self._folder = Path(tempfile.mkdtemp(prefix="engine-"))
        self._forwarding = Path("/proc/sys/net/ipv4/ip_forward").read_text()
        if manager != usual_manager(kind):
            self._config.parent.mkdir(exist_ok=True)
            as_json = json.dumps({"exec-opts": [f"native.cgroupdriver={manager}"]})
            self._config.write_text(as_json if docker else f'[engine]\ncgroup_manager = "{manager}"\n')
        systemctl("start", *self.units)
        self.call("POST", f"/images/create?fromSrc=-&repo={IMAGE}", image_tar())

    def call(self, method, target, body=None):
        with closing(http.client.HTTPConnection("engine")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(200)
            connection.sock.connect(self.socket)
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, target, data, {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read()
        assert response.status < 400, f"{method} {target}: {text}"
        return json.loads(text.splitlines()[0]) if text.strip() else None

    def run(self, name, labels=None, **host_config):
        os.mkfifo(orders := Path(tempfile.mkdtemp(dir=self._folder), "orders"))
        host_config = {"NetworkMode": "none", "Binds": [f"{orders}:/orders"], **host_config}
        body = {"Image": IMAGE, "Cmd": ["sh", "-c", _OBEY], "Labels": labels or {}, "HostConfig": host_config}
        id = self.call("POST", f"/containers/create?name={name}", body)["Id"]
        self.call("POST", f"/containers/{id}/start")
        return Container(self, id, name, orders)

    def remove_containers(self):
        for each in self.call("GET", "/containers/json?all=1"):
            if each["State"] != "exited":
                with suppress(AssertionError):
                    self.call("POST", f"/containers/{each['Id']}/stop?t=0")
            self.call("DELETE", f"/containers/{each['Id']}?force=1")

    def close(self):
        systemctl("stop", *self.units, "containerd.service" if self.kind == "docker" else "machine.slice")
        for left in (self._config, Path(self.socket)):  # systemd leaves the socket's file
            left.unlink(missing_ok=True)
        shutil.rmtree(self._folder)
        subprocess.run(["ip", "link", "del", f"{self.kind}0"], capture_output=True)
        if self.kind == "docker":
            subprocess.run(["iptables", "-P", "FORWARD", "ACCEPT"], check=True)
        Path("/proc/sys/net/ipv4/ip_forward").write_text(self._forwarding)
        for top in (
            mount / name for mount in kernel.mounts() for name in ("docker", "libpod_parent", "machine.slice")
        ):
            for folder, _, _ in os.walk(top, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)


class Container:
    def __init__(self, engine, id, name, orders):
        self.engine, self.id, self.job = engine, id, f"{engine.kind}:{name}"
        self._orders = orders
        self.pid = self.state["Pid"]
        place = kernel.cgroup_of(self.pid)
        self.path = place[: place.index(id)] + place[place.index(id) :].partition("/")[0]

    def call(self, method, verb, body=None):
        return self.engine.call(method, f"/containers/{self.id}/{verb}", body)

    @property
    def state(self):
        return self.call("GET", "json")["State"]

    def do(self, *lines):
        self._orders.write_text("".join(f"{line}\n" for line in lines))

    def hold(self, mib):
        """Takes this much more anonymous memory, and keeps it."""
        self.do(f"dd if=/dev/zero bs={mib}M count=1 | sleep 1000")

    def pids(self):
        return [
            int(pid)
            for file in kernel.directory("", self.path).rglob("cgroup.procs")
            for pid in file.read_text().split()
        ]

    def places(self):
        """The hierarchies in which it is in its own cgroup. On v1, systemd takes it out of some by itself."""
        lines = Path(f"/proc/{self.pid}/cgroup").read_text().splitlines()
        return {line.replace(self.id, "ID") for line in lines if self.id in line}

    def limits(self):
        """All that colod could have changed."""
        files = (file for mount in kernel.mounts() for file in (mount / self.path[1:]).glob("**/*.*"))
        found = {str(file).replace(self.id, "ID"): file.read_text() for file in files if file.name in _LIMITS}
        own = {
            "score": Path(f"/proc/{self.pid}/oom_score_adj").read_text(),
            "policy": os.sched_getscheduler(self.pid),
        }
        return found | own
