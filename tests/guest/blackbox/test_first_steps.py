"""What `init` proposes for real units, what `doctor` says of cron's relatives, and the steps to enforcement."""

import json
import re
from pathlib import Path

import pytest
import tomli

from tests.support.service import DROP_IN, journal
from tests.support.units import systemctl
from tests.support.waiting import until

SLEEP = "/bin/sleep 1000"
DIRECTIVES = {
    "idle-policy": "CPUSchedulingPolicy=idle",
    "idle-weight": "CPUWeight=idle",
    "idle-disk": "IOSchedulingClass=idle",
    "in-slice": "Slice=spare.slice",
    "backup-urgent": "Nice=-5",
}


@pytest.mark.guests("v2", full=["v1"])
def test_init_makes_batch_work_only_of_what_its_owner_marked_and_nothing_evictable(service, units):
    units.install("spare.slice", "[Slice]\nCPUWeight=5\n")
    for name, directive in DIRECTIVES.items():
        units.define(f"{name}.service", SLEEP, directive)
    listeners = {
        "volunteer": ("127.0.0.1", "Nice=10"),
        "volunteer6": ("::1", "Nice=10"),
        "backend": ("127.0.0.1", ""),
        "seeder": ("0.0.0.0", "Nice=10"),
    }
    for port, (name, (address, directive)) in enumerate(listeners.items(), 0x7000):
        units.define(f"{name}.service", f"/usr/bin/iperf3 --server --bind {address} --port {port}", directive)
    for name, directive in (("wal-ship", ""), ("wal-nice", "Nice=19")):
        units.define(f"{name}.service", SLEEP, directive)
        units.install(f"{name}.timer", "[Timer]\nOnActiveSec=1h\n")
    systemctl("start", *DIRECTIVES, *listeners, "wal-ship.timer", "wal-nice.timer", "wal-nice.service")
    tables = [Path("/proc/net/tcp"), Path("/proc/net/tcp6")]
    until(lambda: sum(len(re.findall(r":700[0-3] 0+:0000 0A", each.read_text())) for each in tables) == 4)

    text = service.ctl("init").stdout
    print(text)
    live = tomli.loads(text)["groups"]
    ours = [*DIRECTIVES, *listeners, "wal-ship", "wal-nice"]
    assert {name: live[name]["qos"] for name in ours if name in live} == {
        **dict.fromkeys(("idle-policy", "idle-weight", "in-slice", "volunteer", "volunteer6"), "BE"),
        **dict.fromkeys(("backup-urgent", "backend"), "LS"),
    }
    assert [name for name, group in live.items() if group["qos"] == "BE" and "evict_exempt" not in group] == [
        "batch"
    ]
    for name in ("idle-disk", "seeder", "wal-ship", "wal-nice"):
        assert f'# [groups.{name}]\n# qos = "BE"\n# units = ["{name}.service"]\n' in text
    assert "inside the database server" in text


@pytest.mark.guests(full=["v2", "v1"])
def test_doctor_names_each_unit_in_which_scheduled_jobs_escape_a_rule(service, units):
    def remedies(*take_from):
        rule = f'match = {{ exe = "/usr/bin/restic" }}\ntake_from = {json.dumps(take_from)}\n'
        DROP_IN.write_text(f'[groups.nightly]\nqos = "BE"\n{rule}')
        findings = json.loads(service.ctl("doctor", "--json").stdout)["findings"]
        open_ones = (each for each in findings if each["check"] == "cron" and each["remedy"])
        return {re.search(r'"(.*)"', each["remedy"])[1]: each["verdict"] for each in open_ones}

    crond = service.folder / "crond"
    crond.symlink_to("/bin/sleep")
    units.start("site-scheduler.service", f"{crond} 1000")
    for name in ("anacron.service", "atd.service", "cron-etl-etl-0.service"):
        units.define(name, SLEEP)
    units.install("cron.target", "[Unit]\n")
    found = remedies("cron.service")
    assert found == {
        "anacron.service": "gap",
        "site-scheduler.service": "gap",
        "cron-*.service": "gap",
        "atd.service": "note",
    }
    assert remedies("cron.service", *found) == {}


@pytest.mark.guests(full=["v2", "v1"])
def test_a_job_is_held_after_the_first_step_and_can_be_ended_only_after_the_second(service):
    def step(*arguments):
        done = service.ctl(*arguments)
        assert done.returncode == 0 and "reloaded /etc/colod/colod.toml" in done.stdout, done

    def ends(job):
        return service.post("evictions", job=str(job.pid), now=True)["applied"]

    service.use("[cpu]\nobserve = true\n[memory]\nobserve = true\n")
    job = service.run("batch", SLEEP.split())
    score = Path(f"/proc/{job.pid}/oom_score_adj")
    assert score.read_text() == "0\n"
    step("enforce", "limits")
    until(lambda: int(score.read_text()) > 0)
    assert not ends(job)
    until(lambda: service.events("evict.would"))
    assert job.poll() is None
    step("enforce", "evictions")
    assert ends(job)
    assert job.wait(60) != 0
    step("observe")
    assert "active" not in {service.feature(name)["state"] for name in ("cpu", "memory", "evict", "io")}


@pytest.mark.guests(full=["v2"])
def test_a_missing_hook_keeps_colod_from_neither_a_reload_nor_a_start(service):
    service.use('[evict]\nhook = "/usr/local/bin/not-installed"\n')
    systemctl("restart", "colod")
    assert service.running
    assert "/usr/local/bin/not-installed does not exist" in journal("colod")
