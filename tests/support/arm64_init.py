"""The init of the arm64 machine. It tries what differs by architecture: system calls, eBPF and compiled libraries."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

CONFIG = """
[daemon]
driver = "cgroupfs"
[cpu]
mode = "threshold"
threshold_percent = 25
[io]
enabled = false
[net]
enabled = false
[groups.web]
qos = "LS"
[groups.etl]
qos = "BE"
"""
MOUNTS = {"/proc": "proc", "/sys": "sysfs", "/dev": "devtmpfs", "/sys/fs/cgroup": "cgroup2", "/run": "tmpfs"}


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, f"line {condition.__code__.co_firstlineno} never held: {status()}"
        time.sleep(1)


def status():
    return json.loads(subprocess.check_output(["colodctl", "status", "--json"]))


def start(group, script):
    command = ["colodctl", "run", "--group", group, "--", "busybox", "sh", "-c", f"echo; {script}"]
    job = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert job.stdout.readline()
    return job


def cores_used(job):
    def ticks():
        return sum(map(int, Path(f"/proc/{job.pid}/stat").read_text().split()[13:15]))

    before = ticks()
    time.sleep(5)
    return (ticks() - before) / 500


def main():
    os.environ["PATH"] = "/usr/bin:/bin"
    for place, kind in MOUNTS.items():
        os.makedirs(place, exist_ok=True)
        subprocess.run(["busybox", "mount", "-t", kind, kind, place], check=True)
    Path("/etc/colod/colod.toml").write_text(CONFIG)
    daemon = subprocess.Popen(["colod"])
    until(Path("/run/colod/colod.sock").exists)
    until(lambda: status()["features"]["probes"]["backend"] == "libbpf")

    job, kept = start("etl", "while :; do :; done"), start("etl", "exec busybox sleep 900")
    until(lambda: cores_used(job) < 0.6)
    subprocess.run(["colodctl", "pause"], check=True)
    until(lambda: cores_used(job) > 0.8)
    subprocess.run(["colodctl", "resume"], check=True)
    subprocess.run(["colodctl", "evict", str(job.pid)], check=True)
    assert job.wait(60) == -signal.SIGTERM

    for _ in range(2):
        start("web", "exec busybox taskset 1 busybox yes >/dev/null")
    until(lambda: any((group["runq_blame"] or {}).get("itself", 0) > 0.3 for group in status()["groups"]))
    features = status()["features"]
    assert {features[name]["state"] for name in ("cpu", "memory", "evict", "probes", "latency")} == {
        "active"
    }, features
    daemon.terminate()
    assert daemon.wait(120) == 0 and kept.poll() is None
    print(f"colod works on {os.uname().machine}.", flush=True)


if __name__ == "__main__":
    main()
