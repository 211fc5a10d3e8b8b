"""CPU burst for units, whose quota is systemd's."""

import signal
from pathlib import Path

import pytest

from tests.support import kernel
from tests.support.colod import CPU_ONLY
from tests.support.units import show, systemctl
from tests.support.waiting import settles, until

CONFIG = CPU_ONLY + (
    "[probes]\nenabled = false\n[burst]\nhost_percent = 100\n"
    '[groups.web]\nqos = "LS"\nunits = "shop"\ncpu_burst = true\n'
)
SPIN = "/bin/sh -c 'while :; do :; done'"
SHOP = "/system.slice/shop.service"


def limits(path=SHOP):
    """The quota in cores, and the burst in microseconds."""
    burst = kernel.read(path, "cpu.max.burst" if kernel.V2 else "cpu.cfs_burst_us")
    return round(kernel.quota(path), 3), int(burst)


@pytest.mark.guests(full=["v2", "v1"])
def test_a_rise_survives_a_reload_and_an_admins_lower_quota_stands(colod, units):
    units.start("shop.service", SPIN, "CPUQuota=10%")
    colod.start(CONFIG)
    settles(lambda: limits() == (0.2, 10_000), seconds=1)
    assert show("shop.service", "CPUQuotaPerSecUSec") == "100ms"
    assert not Path("/run/systemd/system.control/shop.service.d/50-CPUQuota.conf").exists()

    colod.process.send_signal(signal.SIGSTOP)
    systemctl("daemon-reload")
    until(lambda: limits() == (0.1, 10_000))
    colod.process.send_signal(signal.SIGCONT)
    settles(lambda: limits() == (0.2, 10_000), seconds=1)

    # The kernel refuses this one at first, because it is below the burst.
    systemctl("set-property", "--runtime", "shop.service", "CPUQuota=4%")
    settles(lambda: limits() == (0.08, 4_000), seconds=1)
    until(lambda: colod.feature("burst")["state"] == "active")
    assert colod.stop() == 0
    assert limits() == (0.04, 0)
    assert not Path(f"{colod.socket}.journal").exists()


@pytest.mark.guests(full=["v1"])
def test_a_slice_bounds_the_rise_and_changes_made_after_a_crash_stand(colod, units):
    units.install("small.slice", "[Slice]\nCPUQuota=15%\n")
    units.start("shop.service", SPIN, "CPUQuota=10%", "Slice=small.slice")
    path = "/small.slice/shop.service"
    colod.start(CONFIG)
    settles(lambda: limits(path) == (0.15, 10_000), seconds=1)
    kernel.write(path, "cpu.max" if kernel.V2 else "cpu.cfs_quota_us", "12000")
    settles(lambda: limits(path) == (0.15, 12_000), seconds=1)
    colod.reload(CONFIG)  # a pass of the reconciler, which must not put systemd's 10% back
    assert colod.group("web")["burst"][0]["quota"] == 0.12
    assert limits(path)[1] == 12_000

    colod.kill()
    systemctl("set-property", "--runtime", "shop.service", "CPUQuota=3%")
    show("shop.service", "MainPID")  # answered only once systemd has tried to apply it
    assert limits(path)[0] > 0.1
    assert colod.restore().returncode == 0
    assert (limits(path), kernel.quota("/small.slice")) == ((0.03, 0), 0.15)
