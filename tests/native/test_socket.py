"""The socket and colodctl, as people and programs use them."""

import json
import os
import signal
import socket
import subprocess

import pytest

from colod.api.server import MAX_CLIENTS_PER_USER
from colod.errors import ColodError
from tests.support import kernel
from tests.support.colod import SLEEP
from tests.support.waiting import until

NOBODY = 65534
CONFIG = f"""[cpu]
mode = "threshold"
[groups.web]
qos = "LS"
allow_users = [{NOBODY}]
[groups."etl-1.x"]
qos = "BE"
allow_users = ["nobody", "no-such-user"]
[groups.tasks]
qos = "BE"
"""


def curl(colod, route, *flags):
    return ["curl", "-s", "--unix-socket", colod.socket, *flags, f"http://x/v1/{route}"]


def ask_as_nobody(command):
    return json.loads(subprocess.run(command, user=NOBODY, capture_output=True, check=True).stdout)


def raw(colod, data):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(colod.socket)
        client.sendall(data)
        return client.recv(4096).decode()


def test_every_view_has_a_table_and_json(colod):
    colod.start(CONFIG).run("tasks", SLEEP)
    status = json.loads(colod.ctl("status", "--json").stdout)
    assert {"cpu", "memory", "io", "net", "probes", "evict"} <= status["features"].keys()
    assert all(feature["state"] and feature["reason"] for feature in status["features"].values())
    assert [(g["name"], g["qos"], g["priority"], g["job_count"]) for g in status["groups"]] == [
        ("web", "LS", "prod", 0),
        ("etl-1.x", "BE", "batch", 0),
        ("tasks", "BE", "batch", 1),
    ]
    assert "there is no user no-such-user" in colod.ctl("groups").stdout
    for view, word in (("status", "FEATURE"), ("events", "manages 3 groups"), ("capacity", "BATCH CAPACITY")):
        assert word in colod.ctl(view).stdout
    capacity = json.loads(colod.ctl("--json", "capacity").stdout)
    cpu, memory = capacity["cpu"], capacity["memory"]
    assert capacity["batch_cpu"] == pytest.approx(max(0, cpu["total"] * 0.65 - cpu["others_used"]), abs=0.01)
    assert capacity["batch_memory"] == pytest.approx(
        max(0, memory["total"] * 0.8 - memory["others_used"]), abs=1
    )


def test_run_joins_first_and_passes_on_stdio_signals_and_status(colod):
    colod.start(CONFIG)
    script = 'cat /proc/self/cgroup; read line; echo "$line $1" >&2; exit 7'
    done = colod.ctl(
        "run", "--group", "etl-1.x", "--", "sh", "-c", script, "sh", "--json $x", input="hello\n"
    )
    assert (done.returncode, done.stderr) == (7, "hello --json $x\n")
    assert colod.group("etl-1.x")["cgroup"] in done.stdout
    assert colod.ctl("run", "--group", "web", "--", "env", env={"A": "b"}).stdout == "A=b\n"
    assert (
        "SigIgn:\t0000000000000000" in colod.ctl("run", "--group", "web", "cat", "/proc/self/status").stdout
    )

    trap = 'trap "exit 9" TERM; echo up; while :; do sleep 0.1; done'
    job = colod.spawn(
        colod.ctl_command("run", "--group", "tasks", "--", "sh", "-c", trap), stdout=subprocess.PIPE
    )
    job.stdout.readline()
    job.terminate()
    assert job.wait(10) == 9
    until(lambda: colod.group("tasks")["job_count"] == 0)

    assert colod.ctl("run", "--group", "web", "--", "no-such-program").returncode == 127
    unknown = colod.ctl("run", "--group", "nope", "--", "echo", "ran")
    assert (unknown.returncode, unknown.stdout) == (2, "")
    assert "no group 'nope'" in unknown.stderr


def test_anyone_reads_root_changes_and_allowed_users_run(colod):
    colod.start(CONFIG)
    assert ask_as_nobody(curl(colod, "status"))["features"]["cpu"]["state"] == "active"
    for route in ("pause", "resume", "reload"):
        assert "only root" in ask_as_nobody(curl(colod, route, "-X", "POST"))["error"]

    def join(group):
        return curl(colod, "jobs", "-d", json.dumps({"group": group}))

    assert "may not run" in ask_as_nobody(join("tasks"))["error"]
    assert "no manager" in ask_as_nobody(curl(colod, "jobs", "-d", '{"group": "web", "pid": 1}'))["error"]
    assert ask_as_nobody(join("etl-1.x"))["group"] == "etl-1.x"
    inside = colod.run("tasks", ["setpriv", f"--reuid={NOBODY}", *join("web")], stdout=subprocess.PIPE)
    assert "in BE may not move" in json.load(inside.stdout)["error"]


def test_a_reload_applies_whole_or_not_at_all(colod):
    colod.start(CONFIG)
    more = CONFIG + '[groups.new]\nqos = "BE"\n'
    for flaw, word in (("priorty = 1", "groups.new.priorty"), ('[daemon]\nprefix = "x"', "restart")):
        colod.configure(more + flaw)
        done = colod.ctl("reload")
        assert done.returncode == 2
        assert word in done.stderr
        assert len(colod.status()["groups"]) == 3
        assert word in colod.status()["problems"][0]
    colod.configure(more)
    colod.process.send_signal(signal.SIGHUP)
    until(lambda: len(colod.status()["groups"]) == 4 and not colod.status()["problems"])


def test_a_reload_says_whether_the_config_has_changed(colod):
    more = CONFIG + '[groups.new]\nqos = "BE"\n'
    more += '[[windows]]\nstart = "2099-01-01"\nlength = "1h"\nset.cpu.min_percent = 9\n'
    colod.start(CONFIG)
    for text, changed in ((CONFIG + "# a remark\n", False), (more, True), (more, False)):
        colod.configure(text)
        assert json.loads(colod.ctl("reload", "--json").stdout) == {"reloaded": True, "changed": changed}
    assert colod.ctl("reload").stdout == "Reloaded.\nThe config has not changed.\n"


def test_a_check_of_the_status_is_one_line_and_an_exit_status(colod):
    def check(*flags):
        done = colod.ctl("status", "--check", *flags)
        assert done.stdout.count("\n") == 1
        return done.returncode, done.stdout

    assert check()[0] == 2 and check()[1].startswith("CRITICAL: colod is not running")
    colod.start(CONFIG)
    until(lambda: check() == (0, "OK: colod is running\n"))
    colod.post("pause")
    assert check() == (1, "WARNING: colod is paused\n")
    colod.post("resume")
    colod.reload(CONFIG + '[groups.db]\nqos = "LSR"\n')
    until(lambda: check()[1].startswith("WARNING: cores is degraded"))
    assert check()[0] == 1 and check("--ignore", "cores")[0] == 0
    assert "no feature 'core'" in colod.ctl("status", "--check", "--ignore", "core").stderr


def test_bad_clients_are_refused_and_root_still_gets_in(colod):
    colod.start(CONFIG)
    post = b"POST /v1/pause HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
    assert " 400 " in raw(colod, b"\x00\xff nonsense\r\n\r\n")
    assert " 413 " in raw(colod, post % 10**9 + b"x" * 40_000)
    assert " 400 " in raw(colod, post % 15 + b'{"seconds": -1}')
    assert " 404 " in raw(colod, b"GET /v2/status HTTP/1.0\r\n\r\n")
    assert " 405 " in raw(colod, b"GET /v1/pause HTTP/1.0\r\n\r\n")
    with pytest.raises(ColodError, match="limit"):
        colod.get("events?limit=many")

    silent = [socket.socket(socket.AF_UNIX) for _ in range(MAX_CLIENTS_PER_USER + 1)]
    os.seteuid(NOBODY)
    try:
        for client in silent:
            client.connect(colod.socket)
    finally:
        os.seteuid(0)
    assert b" 503 " in silent[-1].recv(4096)
    assert not colod.status()["paused"]
    assert b" 408 " in silent[0].recv(4096)
    for client in silent:
        client.close()


def test_a_real_time_process_that_cannot_move_is_named_and_left_whole(colod):
    if kernel.V2 or not (kernel.mount("cpu") / "cpu.rt_runtime_us").exists():
        pytest.skip("this kernel lets real-time threads into any cgroup")
    colod.start(CONFIG)
    command = ["chrt", "--fifo", "1", *colod.ctl_command("run", "--group", "tasks", "--", "echo", "ran")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "(colodctl) has real-time threads" in done.stderr
    assert colod.run("tasks", ["true"]).wait() == 0
