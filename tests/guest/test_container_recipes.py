"""The recipes of docs/containers.md as they stand there, with the engines' own programs and colod's shipped unit."""

import os
import re
import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from tests.support import kernel
from tests.support.engines import Engine, image_tar
from tests.support.units import systemctl
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
UID = 4800
AS_USER = {"user": UID, "group": UID, "extra_groups": [], "cwd": "/"}
AS_USER["env"] = {"PATH": os.environ["PATH"], "HOME": "/home/ann", "XDG_RUNTIME_DIR": f"/run/user/{UID}"}


def block(heading, language):
    section = (ROOT / "docs/containers.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def shell(script, data=None, **options):
    done = subprocess.run(["sh", "-ec", script], input=data, capture_output=True, **options)
    assert done.returncode == 0, (script, done.stderr)
    return done.stdout.decode()


def jobs(name):
    group = next(
        group for group in call(DEFAULT_SOCKET, "GET", "/v1/groups")["groups"] if group["name"] == name
    )
    return {job["name"]: job["cgroup"] for job in group["jobs"]}


@pytest.fixture
def host(units):
    with ExitStack() as undo:
        units.install(
            "colod.service",
            (ROOT / "systemd/colod.service").read_text().replace("/usr/bin/", "/usr/local/bin/"),
        )
        Path("/etc/colod").mkdir()
        Path("/etc/colod/colod.toml").write_text(block("Containers", "toml") + "[evict]\ngrace = 1\n")
        for folder in ("/etc/colod", "/var/lib/colod", "/run/colod"):
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
        undo.callback(lambda: print(shell("journalctl -u colod -o cat")))
        undo.callback(systemctl, "stop", "colod")
        undo.callback(systemctl, "disable", "podman.socket")
        for kind in ("docker", "podman"):
            engine = undo.enter_context(closing(Engine(kind, "systemd")))
            if kind == "docker":
                undo.callback(engine.call, "POST", "/networks/prune")
                engine.call("POST", "/images/localhost/busybox/tag?repo=busybox")
            undo.callback(engine.remove_containers)
        shell(f"useradd --create-home --uid {UID} ann")
        undo.callback(shell, "userdel --force --remove ann")
        undo.callback(systemctl, "stop", f"user@{UID}", f"user-runtime-dir@{UID}", f"user-{UID}.slice")
        systemctl("start", f"user@{UID}", "colod")
        undo.callback(shell, "podman rm --all --force --time 0", **AS_USER)
        undo.callback(lambda: print(shell("colodctl status")))
        yield


@pytest.mark.guests(full=["v2"])
@pytest.mark.timeout(900)
def test_each_recipe_works_from_inside_the_units_sandbox(host, tmp_path):
    shell(block("docker run", "sh"))
    (tmp_path / "docker-compose.yml").write_text(block("Compose", "yaml"))
    shell(block("Compose", "sh"), cwd=tmp_path)
    shell(block("Podman", "sh"))
    shell("podman import - localhost/busybox", image_tar(), **AS_USER)
    shell(block("Rootless Podman", "sh"), **AS_USER)

    rootless = f"podman@{UID}:convert"
    inside = {"docker:crunch", "docker:shop_worker_1", "podman:encode"}
    until(lambda: jobs("etl").keys() == {"docker:report", rootless, *inside}, 90)
    found = jobs("etl")
    assert {name for name, path in found.items() if path.startswith("/colod_be.slice/")} == inside
    assert list(jobs("web")) == ["docker:web"]
    until(
        lambda: (
            kernel.read(found[rootless], "cpu.idle") == kernel.read(found["docker:report"], "cpu.idle") == "1"
        )
    )
    assert '# containers = [{ name = "shop_worker_[0-9]*" }]' in shell("colodctl init")

    for name, options, command in (("report", {}, "docker"), ("convert", AS_USER, "podman")):
        assert "of group etl" in shell(f"colodctl evict {name}")
        state = f"{command} inspect -f '{{{{.State.Status}}}}' {name}"
        until(lambda state=state, options=options: shell(state, **options).strip() == "exited", 90)
    ends = call(DEFAULT_SOCKET, "GET", "/v1/events?kind=evict.end")["events"]
    assert [end["data"]["stopped_by_engine"] for end in ends] == [True, True]
