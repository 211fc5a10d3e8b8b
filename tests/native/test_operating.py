"""explain, top, doctor, init and `--restore --all`, against a real daemon and the kernel's own files."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import termios
from contextlib import closing

import pyte
import pytest
import tomli

from colod.config import load
from colod.ctl.client import call
from colod.errors import ColodError
from tests.support import kernel
from tests.support.colod import SLEEP, SPIN
from tests.support.terminal import Terminal
from tests.support.waiting import until

CONFIG = """[cpu]
mode = "threshold"
threshold_percent = 20
[probes]
enabled = false
[groups.web]
qos = "LS"
[groups.etl]
qos = "BE"
cpu_limit = 0.03
"""
HOSTILE = b"\x1b[2J<b>\xff\n"


def explain(colod, *arguments):
    done = colod.ctl("explain", "--json", *map(str, arguments))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def screen(terminal, columns=80, rows=24):
    shown = pyte.Screen(columns, rows)
    pyte.ByteStream(shown).feed(terminal.written())
    return "\n".join(shown.display)


def as_nobody(work):
    """The error that a call gives to a user without rights."""
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setuid(65534)
            work()
        except ColodError as error:
            os.write(write, str(error).encode())
        finally:
            os._exit(0)
    os.close(write)
    os.waitpid(child, 0)
    with open(read) as said:
        return said.read()


def test_explain_names_the_rule_and_the_limit_that_the_kernel_holds(colod):
    # Only this test's own copy of the program can match.
    program, secret = shutil.copy("/bin/sleep", colod.folder / "tool"), str(secrets.randbelow(10**9) + 10**9)
    rules = f'match = [{{ exe = "{program}x" }}, {{ exe = "{program}", cmdline = "{secret}" }}]\n'
    colod.start(f'{CONFIG}{rules}exclude = [{{ name = "spared" }}]\ntake_from = ["*"]\n')
    for name in (HOSTILE, b"spared"):
        os.symlink(program, bytes(colod.folder) + b"/" + name)
    matched, spared = (colod.spawn([bytes(colod.folder) + b"/" + n, secret]) for n in (HOSTILE, b"spared"))
    job = colod.run("etl", SPIN)
    until(lambda: colod.group("etl")["job_count"] == 2 and colod.feature("cpu")["ceiling"])

    reply = explain(colod, matched.pid)
    assert (reply["group"]["name"], reply["why"][0]["rule"]) == ("etl", "groups.etl.match[1]")
    assert secret not in json.dumps(reply)
    assert explain(colod, spared.pid)["group"] is None
    assert explain(colod, spared.pid)["why"][1]["rule"] == "groups.etl.exclude[0]"
    text = colod.ctl("explain", str(matched.pid)).stdout
    assert r"(\x1b[2J<b>\udcff\n)" in text
    assert "\x1b" not in text

    reply = explain(colod, job.pid)
    assert "colodctl run --group etl" in reply["why"][0]["text"]
    assert explain(colod, reply["job"])["job"] == reply["job"]
    quotas = {entry["binds"]: entry for entry in reply["settings"] if entry["setting"] == "cpu.max"}
    assert quotas[True]["value"] == pytest.approx(kernel.effective_quota(job.pid))
    assert quotas[True]["asked_by"][0]["reason"] == "groups.etl.cpu_limit"
    assert (quotas[False]["cgroup"], quotas[False]["asked_by"][0]["source"]) == (colod.top("etl"), "cpu")
    assert re.search(
        r"LIMITS THAT BIND IT\n  cpu.max 0.03 cores.*x 20% less", colod.ctl("explain", "etl").stdout, re.S
    )

    colod.reload(CONFIG.replace("cpu_limit = 0.03", ""))

    def binding():
        return [
            e["cgroup"] for e in explain(colod, "etl")["settings"] if e["binds"] and e["setting"] == "cpu.max"
        ]

    until(lambda: binding() == [colod.top("etl")])
    colod.post("pause")
    assert binding() == []

    for arguments, said in {
        ("etk",): "did you mean etl?",
        ("--as", "group", "1"): "there is no group named 1",
        ("--as", "pid", "etl"): "there is no process etl",
        ("9" * 30,): "there is no process",
        ("",): "of that length",
        (os.fsdecode(HOSTILE),): r"named \x1b[2J",
    }.items():
        done = colod.ctl("explain", *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert said in done.stderr
    assert as_nobody(lambda: call(colod.socket, "GET", "/v1/explain?target=etl")) == ""
    assert "another user's" in as_nobody(lambda: call(colod.socket, "GET", f"/v1/explain?target={job.pid}"))
    os.chmod(os.path.dirname(colod.socket), 0o700)
    assert "permission denied (hint: use sudo" in as_nobody(colod.status)


def test_top_in_a_pipe_and_on_a_terminal_that_it_gives_back(colod):
    colod.start(CONFIG).run("etl", SPIN)
    until(lambda: colod.group("etl")["cpu_used"] is not None and colod.events("cpu."))
    piped = colod.ctl("top", "-n", "2", "-d", "100ms", env=os.environ | {"COLUMNS": "80"}).stdout
    assert "\x1b" not in piped
    assert max(map(len, piped.splitlines())) <= 80
    assert len(re.findall(r"\netl +BE +1 +[\d.]+ +0\.03 ", piped)) == 2
    assert "cpu.cut: cut BE's ceiling" in piped
    assert json.loads(colod.ctl("top", "--json").stdout)["usage"]["groups"]["etl"]["cpu_limit"] == 0.03
    assert colod.ctl("groups", "--names").stdout == "web\netl\n"

    for ending, plain in (("q", ""), (signal.SIGTERM, "1"), (signal.SIGINT, "")):
        with closing(Terminal(colod.ctl_command("top", "-d", "100ms"), NO_COLOR=plain)) as terminal:
            until(lambda: "LAST DECISIONS" in screen(terminal))
            assert screen(terminal).startswith("colod ")
            assert bool(re.search(rb"\x1b\[[\d;]*m", terminal.written())) != bool(plain)
            if ending == signal.SIGINT:
                terminal.resize(120, 30)
                until(lambda: b"LAST DECISIONS".ljust(120) in terminal.written())
                colod.stop()
                until(lambda: "These figures are old" in screen(terminal, 120, 30))
                colod.start()
                until(lambda: "These figures are old" not in screen(terminal, 120, 30))
            terminal.type(b"q") if ending == "q" else terminal.process.send_signal(ending)
            until(lambda: terminal.written() and terminal.process.poll() is not None)
            assert terminal.process.returncode == (0 if ending == "q" else 128 + ending)
            assert termios.tcgetattr(terminal.theirs) == terminal.modes
            assert terminal.written().endswith(b"\x1b[?25h\x1b[?1049l")


def test_doctor_with_and_without_the_daemon_then_a_full_restore_under_a_running_job(colod):
    def doctor():
        done = colod.ctl("doctor", "--json", "--config", colod.config)
        return done.returncode, {(f["area"], f["check"]): f for f in json.loads(done.stdout)["findings"]}

    colod.configure("[cpu]\npolcy = 1\n")
    code, found = doctor()
    assert (code, found["config", "valid"]["remedy"]) == (1, "did you mean policy?")
    assert "not running" in found["daemon", "running"]["text"]

    colod.start(CONFIG)
    job = colod.run("etl", SLEEP)
    rival = colod.spawn([shutil.copy("/bin/sleep", colod.folder / "earlyoom"), "1000"])
    code, found = doctor()
    assert code == 0
    assert found["managers", "earlyoom"]["verdict"] == "conflict"
    assert {area for area, check in found if check == "state"} == set(colod.status()["features"])
    assert (found["cpu", "idle"]["verdict"] == "ok") == (colod.feature("cpu")["idle_class"] == "cpu.idle")
    assert all(f["remedy"] for f in found.values() if f["verdict"] in ("gap", "conflict", "fail"))

    colod.stop()
    assert kernel.effective_quota(job.pid) == pytest.approx(0.03)
    assert "still in force" in doctor()[1]["daemon", "running"]["text"]
    subprocess.run(colod.command("--restore", "--all"), check=True)
    assert kernel.alive(job.pid)
    with open(f"/proc/{job.pid}/cgroup") as released, open(f"/proc/{rival.pid}/cgroup") as untouched:
        assert released.read() == untouched.read()
    assert kernel.leftovers(colod.prefix) == []
    assert not os.path.exists(f"{colod.socket}.journal")


def test_init_sees_real_processes_and_writes_only_when_asked(colod, tmp_path):
    """No daemon is ever given this proposal: it names other processes of this machine."""
    server, batch = (shutil.copy("/bin/sleep", colod.folder / name) for name in ("shop", "crunch"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        colod.spawn([server, "1000"], pass_fds=[listener.fileno()])
        port = listener.getsockname()[1]
    colod.spawn([batch, "1000"], preexec_fn=lambda: os.nice(19))
    init = ("init", "--engine", tmp_path / "none.sock")  # never one of this machine's
    text = colod.ctl(*init, cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == []
    assert tomli.loads(text)["evict"] == {"observe": True}
    if not os.path.isdir("/run/systemd/system"):  # there, they count as part of the unit that runs the tests
        assert f"it listens on port {port}" in re.sub(r"\n# ", " ", text)
        groups = tomli.loads(text)["groups"]
        assert groups["shop"] == {"qos": "LS", "match": [{"user": "root", "exe": str(server)}]}
        assert "crunch" not in groups and '# [groups.crunch]\n# qos = "BE"' in text

    target = tmp_path / "colod.toml"
    target.write_text("# mine")
    assert "exists" in colod.ctl(*init, "--output", target).stderr
    assert target.read_text() == "# mine"
    assert colod.ctl(*init, "--output", target, "--force").returncode == 0
    assert load(target).cpu.observe
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if path != target} == {
        "colod.toml.~1~": "# mine"
    }
