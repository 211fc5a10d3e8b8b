"""A new user's path, in a guest of its own: `python -m tests.support.journey FIRST.deb NEXT.deb`."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from tests.support import hoststate, kernel
from tests.support.units import Units, show, systemctl
from tests.support.waiting import until

WALKTHROUGH = Path("docs/walkthrough.md").read_text().splitlines()
HOME, CONFIG = Path("/root/journey"), Path("/etc/colod/colod.toml")
UNITS = ("redis-server.service", "nightly.service")
TENANT = '[groups.tenant]\nqos = "BE"\nmatch = [{ user = 4711 }]\ntake_from = ["lab"]\ntasks_limit = 50\n'
BEGAN = time.monotonic()


def shell(command):
    print(f"[{time.monotonic() - BEGAN:.0f} s] $ {command}", flush=True)
    done = subprocess.run(
        command, shell=True, cwd=HOME, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    print(done.stdout, flush=True)
    assert done.returncode == 0, f"exit status {done.returncode}"
    return done.stdout


def as_documented(command):
    assert command in WALKTHROUGH, f"the walkthrough does not say: {command}"
    return shell(command)


def status():
    return call(DEFAULT_SOCKET, "GET", "/v1/status")


def all_events():
    return call(DEFAULT_SOCKET, "GET", "/v1/events?limit=1000")["events"]


def arrive():
    """Takes the lab's own colod out of reach, and has apt answer its own questions."""
    for program in Path("/usr/local/bin").glob("colod*"):
        program.unlink()
    os.environ |= {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
        "DEBIAN_FRONTEND": "noninteractive",
    }
    Path("/etc/apt/apt.conf.d/90yes").write_text(
        'APT::Get::Assume-Yes "true";\nDpkg::Options { "--force-confold"; };\n'
    )
    # The image has a compiler, for the kernel's headers.
    for program in (*Path("/usr/bin").glob("*gcc*"), *Path("/usr/bin").glob("cc")):
        program.unlink()
    assert not any(map(shutil.which, ("colod", "colodctl", "pip", "pip3", "gcc", "cc", "clang")))
    systemctl("stop", "netavark-dhcp-proxy", check=False)  # it would end by itself, halfway
    HOME.mkdir()


def bring(package):
    shutil.rmtree(HOME / "dist", ignore_errors=True)
    (HOME / "dist").mkdir()
    shutil.copy(package, HOME / "dist")


def install(package):
    bring(package)
    as_documented("apt install ./dist/colod_*.deb")


def look_first(package):
    install(package)
    for unit in Path("systemd").iterdir():
        assert systemctl("is-enabled", unit.name, check=False) in ("disabled", "static")
        assert systemctl("is-active", unit.name, check=False) == "inactive"
    report = as_documented("colodctl doctor")
    assert "colod is not running" in report
    assert "Failures: 0. Conflicts: 0." in report and "libbpf, and colod's compiled programs" in report
    as_documented("colodctl init --output /etc/colod/colod.d/host.toml")
    shell("cat /etc/colod/colod.d/host.toml")
    assert not kernel.leftovers("colod")


def observe(redis, nightly, untouched):
    as_documented("systemctl enable --now colod")
    reply = status()
    assert Path(f"/proc/{reply['pid']}/cmdline").read_bytes().count(b"/usr/bin/colod")
    assert {group["name"]: (group["qos"], group["job_count"]) for group in reply["groups"]} == {
        "batch": ("BE", 0),
        "redis-server": ("LS", 1),
        "nightly": ("BE", 1),
    }
    states = {name: feature["state"] for name, feature in reply["features"].items()}
    assert {states[name] for name in ("cpu", "memory", "evict", "io", "net", "probes")} == {"observing"}, (
        reply
    )
    until(
        lambda: any("would cut" in e["message"] for e in call(DEFAULT_SOCKET, "GET", "/v1/events")["events"])
    )
    assert "(observed)" in as_documented("colodctl top")
    assert kernel.effective_quota(nightly) == math.inf
    for pid in (redis, nightly):
        assert hoststate.of_process(pid) == untouched[pid]


def enforce(nightly, matched, in_steps):
    """The released version has no command for that."""
    CONFIG.write_text(CONFIG.read_text().replace('# mode = "feedback"', 'mode = "threshold"') + TENANT)
    if in_steps:
        as_documented("colodctl enforce limits")
        assert status()["features"]["evict"]["state"] == "observing"
    else:
        shell("sed -i '/^observe = true/d' /etc/colod/colod.d/host.toml && systemctl reload colod")
    job = subprocess.Popen(["colodctl", "run", "--group", "batch", "--", "sleep", "3000"]).pid
    until(lambda: held(nightly, matched, job), timeout=90)
    explained = json.loads(shell("colodctl explain --json nightly"))
    assert explained["why"][0]["rule"] == "groups.nightly.units[0]"
    assert any(entry["setting"] == "cpu.max" and entry["binds"] for entry in explained["settings"])
    assert not in_steps or "exempt from eviction: nightly." in as_documented("colodctl enforce evictions")
    assert status()["features"]["evict"]["state"] == "active"
    return job


def held(*pids):
    scores = (Path(f"/proc/{pid}/oom_score_adj").read_text() for pid in pids)
    return all(kernel.effective_quota(pid) < math.inf for pid in pids) and set(scores) == {"900\n"}


def upgrade(package, batch):
    config = {path: path.read_text() for path in CONFIG.parent.rglob("*.toml")}
    daemon, places = status()["pid"], [kernel.cgroup_of(pid) for pid in batch]
    events = all_events()
    install(package)
    assert shell("dpkg-query -Wf '${Version}' colod") == Path(package).name.split("_")[1]
    assert (
        list(Path("/usr/lib/colod/colod/__pycache__").iterdir()) and not Path("/usr/lib/colod/lib").exists()
    )
    assert [event for event in events if event not in all_events()] == []
    shell("colodctl history --since 1h")
    assert status()["pid"] != daemon
    assert {path: path.read_text() for path in CONFIG.parent.rglob("*.toml")} == config
    assert systemctl("is-enabled", "colod") == "enabled"
    until(lambda: held(*batch), timeout=60)
    assert [kernel.cgroup_of(pid) for pid in batch] == places


def main(first, second):
    arrive()
    units = Units()
    redis = units.start("redis-server.service")
    nightly = units.start("nightly.service", "/bin/sleep 3000", "Nice=19", "MemoryMax=200M")
    matched = subprocess.Popen(["sleep", "3000"], user=4711).pid
    untouched = {pid: hoststate.of_process(pid) for pid in (redis, nightly, matched)}
    before = hoststate.of_host(UNITS)

    look_first(first)
    observe(redis, nightly, untouched)
    job = enforce(nightly, matched, in_steps="_0.1.0-" not in first)
    upgrade(second, (nightly, matched, job))
    assert show("colod", "NRestarts") == "0"
    as_documented("apt purge colod")
    assert not Path("/usr/lib/colod").exists()

    untouched[job] = untouched[matched]  # both were started from here
    assert all(map(kernel.alive, untouched))
    after = {pid: hoststate.of_process(pid) for pid in untouched}
    assert after == untouched, f"{untouched}\nbecame\n{after}"

    def restored():
        now = hoststate.of_host(UNITS)
        assert now == before, "\n".join(sorted([*(f"{x} (gone)" for x in before - now), *(now - before)]))
        return True

    until(restored, timeout=10, every=1)
    assert "Traceback" not in shell("journalctl -u colod -o cat")
    print("The journey is complete.")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        subprocess.run(["journalctl", "-u", "colod", "-n", "40", "--no-pager"])
        raise
