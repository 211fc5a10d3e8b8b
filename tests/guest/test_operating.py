"""explain and `--restore --all` with systemd's units, and the limits that only a guest may set."""

import json
import math
import subprocess
from urllib.parse import urlencode

import pytest

from colod.errors import ColodError
from tests.support import hoststate, kernel
from tests.support.colod import SLEEP
from tests.support.units import systemctl
from tests.support.waiting import until

CONFIG = """[cpu]
mode = "threshold"
policy = "cpuset"
threshold_percent = 20
[groups.web]
qos = "LS"
units = ["absent", "sh*"]
memory_low = "64MiB"
[groups.etl]
qos = "BE"
units = ["crunch"]
match = [{ user = 4711 }]
tasks_limit = 77
io_limits = [{ device = "%s", read_bps = "8MiB" }]
"""


@pytest.mark.guests(full=["v2", "v1"])
def test_explain_on_units_then_a_full_restore_with_units_and_orphans_in_be(colod, units, guest):
    def explain(target):
        return colod.get(f"explain?{urlencode({'target': target})}")

    def limits(target):
        found = (entry for entry in explain(target)["settings"] if entry["binds"])
        return {entry["setting"].split()[0]: (entry["value"], bool(entry["asked_by"])) for entry in found}

    shop = units.start("shop.service", "/bin/sleep 1000")
    crunch = units.start("crunch.service", "/bin/sleep 1000", "MemoryMax=64M")
    kept = units.start("kept.service", "/bin/setpriv --reuid=4711 /bin/sleep 1000")
    before = {pid: hoststate.of_process(pid) for pid in (shop, crunch, kept)}
    colod.start(CONFIG % guest.spare_drive)
    sliced = units.start("sliced.service", "/bin/sleep 1000", f"Slice={colod.group('etl')['slice']}")
    # This job's origin is gone by the time that it is released.
    scope = ["systemd-run", "--scope", "--quiet", "--collect"]
    orphan = colod.spawn([*scope, *colod.ctl_command("run", "--quiet", "--group", "etl", "--", *SLEEP)]).pid
    until(lambda: colod.group("etl")["job_count"] == 3, timeout=60)

    assert explain("shop")["why"][0]["rule"] == "groups.web.units[1]"
    assert "Slice=" in explain("sliced.service")["why"][0]["text"]
    assert "groups.etl.take_from does not name" in explain(kept)["why"][1]["text"]
    # It shares the group's limit with the unit in place.
    until(lambda: limits(sliced).get("io.max") == (4 << 20, True) and "cpuset.cpus" in limits(sliced))
    assert limits(sliced)["pids.max"] == (77, True)
    assert limits("crunch")["memory.max"][0] == 64 << 20
    assert "cpu.max" not in limits("shop")
    assert colod.get("usage")["groups"]["web"]["memory_used"] > 0
    with pytest.raises(ColodError, match=r"absent\.service is not running"):
        explain("absent")
    shown = colod.ctl("explain", "crunch")
    print(shown.stdout)
    assert "memory.max 64 MiB on /system.slice/crunch.service" in shown.stdout
    findings = json.loads(colod.ctl("doctor", "--json", "--config", colod.config).stdout)["findings"]
    verdicts = {f"{each['area']}.{each['check']}": each["verdict"] for each in findings}
    assert [verdicts[name] for name in ("cpu.idle", "cpu.quota", "io.throttle", "net.modules")] == ["ok"] * 4
    assert verdicts["memory.protection"] == ("ok" if kernel.V2 else "gap")

    colod.kill()
    done = subprocess.run(colod.command("--restore", "--all"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "sliced.service" in done.stderr
    assert {pid: hoststate.of_process(pid) for pid in before} == before
    assert kernel.cgroup_of(orphan) == f"/system.slice/{colod.prefix}-released-{orphan}.scope"
    for pid in (sliced, orphan):
        assert hoststate.of_process(pid) | {"cgroups": ""} == before[shop] | {"cgroups": ""}
        assert kernel.effective_quota(pid) == math.inf
        assert not [entry for entry in _settings(pid) if entry not in ("0", "max")]
    systemctl("stop", "sliced.service")


def _settings(pid):
    """The standing settings on the slices above a process."""
    path = kernel.cgroup_of(pid).rpartition("/")[0]
    while path:
        for name in ("cpu.idle", "pids.max"):
            if (kernel.directory(name.partition(".")[0], path) / name).exists():
                yield kernel.read(path, name)
        path = path.rpartition("/")[0]
