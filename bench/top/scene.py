"""Puts a daemon under load, and records what `colodctl top` writes to a terminal. It manages only CPU."""

import subprocess
import time
from contextlib import closing

from bench.latency.programs import corpus
from tests.support.answering import free_port
from tests.support.colod import CPU_ONLY, SPIN, Colod, steady
from tests.support.terminal import Terminal
from tests.support.waiting import until

COLUMNS, ROWS = 80, 20
CONFIG = """[cpu]
mode = "threshold"
threshold_percent = 85
[groups.redis]
qos = "LS"
[groups.web]
qos = "LS"
[groups.compress]
qos = "BE"
[groups.tenant]
qos = "BE"
cpu_limit = 0.25
"""
_PHASE_SECONDS = 6


def record() -> bytes:
    """The load on `web` rises halfway, so that there is a decision to see."""
    colod, port, quiet = (
        Colod(forced=CPU_ONLY),
        str(free_port()),
        dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL),
    )
    try:
        colod.start(CONFIG)
        until(lambda: colod.feature("probes")["backend"] and not colod.feature("probes")["loading"])
        server = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", colod.folder]
        colod.run("redis", server, **quiet)
        client = ["redis-cli", "-h", "127.0.0.1", "-p", port]
        until(lambda: subprocess.run([*client, "ping"], capture_output=True).stdout == b"PONG\n")
        colod.run("web", [*client, "-r", "-1", "-i", "0.0003", "incr", "hits"], **quiet)
        files = [corpus(colod.folder)] * 500
        for _ in range(4):
            colod.run("compress", ["xz", "-3", "-T1", "-c", *files], **quiet)
        colod.run("tenant", SPIN)
        with closing(Terminal(colod.ctl_command("top"), COLUMNS, ROWS)) as terminal:
            for share in (0.1, 0.35):
                colod.run("web", steady(share))
                for _ in range(_PHASE_SECONDS):
                    time.sleep(1)
                    terminal.written()
            return bytes(terminal.written().rpartition(b"\x1b[H")[0])  # the last frame may still be arriving
    finally:
        colod.close()
