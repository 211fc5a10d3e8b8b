"""Writes and reads histories for tests, and runs Prometheus and Chromium."""

import gzip
import json
import os
import re
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

ETC = Path(__file__).parents[2] / "etc"
RULES, DASHBOARD = ETC / "prometheus/colod-alerts.yml", ETC / "grafana/colod.json"
ORIGIN = 1_700_000_000
ALL_TIME = ("--since", f"@{ORIGIN}", "--until", f"@{ORIGIN + 3000}")
MARKUP = "<img src=x onerror=alert(1)>\"'&\x1b[31m\n</title></svg>"


def block(rows, run=1, version=1):
    """Made without colod's code, as docs/history-format.md describes it."""
    lines = [{"version": version, "run": run, "origin": ORIGIN}, *rows]
    return gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode(), mtime=0)


def write(state, stream, *blocks):
    path = state / "history" / stream / f"{ORIGIN}000.jsonl.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(blocks))
    return path


def asked(colod, *arguments):
    done = colod.ctl(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def replayed(colod, text, *flags):
    """The ceilings by resource, and the whole reply."""
    path = colod.folder / "new" / "colod.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    reply = asked(colod, "replay", "--config", path, *flags)
    return {" ".join(filter(None, (c["resource"], c["name"]))): c for c in reply["ceilings"]}, reply


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(port, path, **query):
    url = f"http://127.0.0.1:{port}{path}" + (f"?{urlencode(query)}" if query else "")
    with build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
        return reply.read().decode()


def samples(page):
    lines = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in lines}


def scrape(socket_path):
    command = ["curl", "-sSf", "--unix-socket", socket_path, "http://colod/metrics"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def dashboard_queries():
    """With Grafana's variables filled in, but for $instance."""
    targets = (target for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"])
    return [re.sub(r"\$__(range|rate_interval)", "1m", target["expr"]) for target in targets]


def metrics_named(text):
    return set(re.findall(r"\bcolod_\w+", text))


def chromium(folder, page, *flags):
    """Opens a file with no network, and returns what the browser printed."""
    command = [
        "chromium",
        *(
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
            "--hide-scrollbars",
        ),
        *(
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={folder}/profile",
        *flags,
        page.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
