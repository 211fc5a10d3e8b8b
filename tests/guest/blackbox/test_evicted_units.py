"""A unit that colod ends has failed and says why. It is ended as its unit file asks, and its clean-up runs."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import kernel
from tests.support.service import journal
from tests.support.units import show, systemctl
from tests.support.waiting import holds, until

pytestmark = pytest.mark.guests("v2", full=["v1"])

CONFIG = '[evict]\ngrace = "3s"\n[groups.backup]\nqos = "BE"\nunits = ["dump", "dump.timer"]\n'
DIES = "sleep 1000 | cat"
EXITS_WELL = "trap 'exit 0' TERM; sleep 1000 & wait"
STUBBORN = "trap '' TERM; sleep 1000 & wait"


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def start(service, units, script, *directives):
    """Starts the unit `dump`, whose handlers leave a file each. Returns the PID of its `sleep`."""
    (service.folder / "script").write_text(script)
    units.define("tell@.service", f"/usr/bin/touch {service.folder}/%i", "Type=oneshot")
    handlers = ("[Unit]", "OnSuccess=tell@success.service", "OnFailure=tell@failure.service")
    units.define(
        "dump.service", f"/bin/sh {service.folder}/script", "TimeoutStopSec=90", *directives, *handlers
    )
    service.use(CONFIG)
    systemctl("start", "--no-block", "dump")
    sleeper = until(lambda: subprocess.run(["pgrep", "-fx", "sleep 1000"], capture_output=True).stdout)
    until(lambda: service.group("backup")["job_count"])
    return int(sleeper)


def evict(service, **options):
    service.post("evictions", job="dump", **options)
    return until(lambda: service.events("evict.end"), timeout=60)[0]["data"]


@pytest.mark.parametrize(
    ("script", "directives", "now"),
    [
        pytest.param(DIES, [], False, id="simple"),
        pytest.param(EXITS_WELL, ["Restart=always", "RestartSec=0"], False, id="exits-with-0"),
        *(
            pytest.param(*case, id=name, marks=pytest.mark.full)
            for name, case in {
                "exec": (EXITS_WELL, ["Type=exec", "User=nobody", "ProtectSystem=strict"], False),
                "oneshot": (EXITS_WELL, ["Type=oneshot"], False),
                "forking": ("sleep 1000 &", ["Type=forking"], False),
                "notify": (
                    f"systemd-notify --ready; {EXITS_WELL}",
                    ["Type=notify", "NotifyAccess=all"],
                    False,
                ),
                "tolerant": (DIES, ["SuccessExitStatus=1 2 SIGKILL SIGTERM"], False),
                "leaves-processes": (DIES, ["KillMode=process"], False),
                "restarts-at-once": (DIES, ["Restart=always", "RestartSec=0"], True),
                "stubborn": (STUBBORN, ["Restart=on-failure"], False),
            }.items()
        ),
    ],
)
def test_it_has_failed_and_stays_down(service, units, script, directives, now):
    sleeper = start(service, units, script, *directives)
    assert evict(service, reason="rack 7", now=now)["ended"]
    until(lambda: show("dump", "ActiveState") == "failed" and (service.folder / "failure").exists())
    holds(lambda: show("dump", "ActiveState") == "failed", seconds=1)
    assert not kernel.alive(sleeper) and not (service.folder / "success").exists()
    assert "an administrator asked for it: rack 7" in journal("dump")
    assert "rack 7" in service.ctl("explain", "dump").stdout

    # Its next run is judged on its own.
    until(lambda: not list(Path("/run/systemd/system").glob("dump*")))
    (service.folder / "script").write_text("sleep 1000 &" if "Type=forking" in directives else script)
    systemctl("start", "--no-block", "dump")
    until(lambda: subprocess.run(["pgrep", "-fx", "sleep 1000"], capture_output=True).stdout)
    if script is not STUBBORN:
        systemctl("stop", "dump")
        assert show("dump", "Result") == "success"
    systemctl("kill", "--signal=KILL", "dump", check=False)


@pytest.mark.parametrize("now", [False, full(True)])
def test_its_own_clean_up_runs_to_the_end_and_is_told_of_the_failure(service, units, now):
    note = service.folder / "note"
    after = f"ExecStopPost=/bin/sh -c 'sleep 4; echo $SERVICE_RESULT >{note}'"
    start(
        service,
        units,
        STUBBORN if now else f"(trap '' TERM; sleep 1001) & {EXITS_WELL}",
        "Type=oneshot",
        after,
    )
    assert evict(service, now=now)["sigkill_count"]
    assert until(note.read_text).strip() in ("exit-code", "signal")


@pytest.mark.full
def test_its_stop_command_runs_before_any_signal_and_outlasts_the_grace(service, units):
    note = service.folder / "note"
    stop = f"ExecStop=/bin/sh -c 'kill -0 $MAINPID && sleep 6 && touch {note}'"
    sleeper = start(service, units, DIES, stop)
    assert evict(service)["ended"] and not kernel.alive(sleeper)
    until(lambda: note.exists() and show("dump", "ActiveState") == "failed")


@pytest.mark.full
def test_its_own_signals_are_used(service, units):
    script = f"trap 'touch {service.folder}/usr1' USR1; trap '' TERM; while :; do sleep 1000; done"
    start(service, units, script, "KillSignal=SIGUSR1", "FinalKillSignal=SIGUSR2")
    assert evict(service)["ended"] and (service.folder / "usr1").exists()
    until(lambda: show("dump", "ExecMainStatus") == str(signal.SIGUSR2.value))


@pytest.mark.full
def test_a_unit_that_forbids_sigkill_gets_none(service, units):
    sleeper = start(service, units, STUBBORN, "SendSIGKILL=no")
    try:
        end = evict(service)
        assert not end["ended"] and not end["sigkill_count"] and kernel.alive(sleeper)
    finally:
        systemctl("kill", "--signal=KILL", "dump")
