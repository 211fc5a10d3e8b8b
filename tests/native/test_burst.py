"""CPU burst on this machine's kernel, for a quota on a group's own cgroup. A rise needs half an idle core."""

import signal

import pytest

from tests.support import kernel
from tests.support.colod import SPIN
from tests.support.waiting import settles, until

QUOTA, BURST = ("cpu.max", "cpu.max.burst") if kernel.V2 else ("cpu.cfs_quota_us", "cpu.cfs_burst_us")


def config(*lines):
    groups = '[groups.web]\nqos = "LS"\ncpu_burst = true\n[groups.plain]\nqos = "LS"\n'
    return f'{groups}[probes]\nenabled = false\n[daemon]\ntick = "50ms"\n[burst]\n' + "\n".join(lines)


def limits(path):
    """The quota in cores, and the burst in microseconds."""
    return round(kernel.quota(path), 3), int(kernel.read(path, BURST))


def reaches(colod, path, *expected):
    def check():
        assert limits(path) == expected, colod.feature("burst")
        return True

    settles(check, timeout=20, seconds=0.5)


def test_a_throttled_quota_rises_within_bounds_and_every_change_by_the_admin_stands(colod):
    colod.start(config("host_percent = 100", 'calm = "1s"'))
    web, plain = (colod.group(name)["cgroup"] for name in ("web", "plain"))
    kernel.write(plain, QUOTA, "5000")
    service, _ = colod.run("web", SPIN), colod.run("plain", SPIN)
    until(lambda: "no CPU quota" in colod.feature("burst")["reason"])
    assert colod.feature("burst")["state"] == "degraded"

    kernel.write(web, QUOTA, "10000")
    reaches(colod, web, 0.2, 10_000)
    settles(lambda: kernel.cores_used([service.pid], seconds=0.5)[0] > 0.16, seconds=1)
    assert limits(plain) == (0.05, 0)
    assert colod.events("burst.rise")[0]["data"].items() >= {"group": "web", "quota": 0.1}.items()
    service.send_signal(signal.SIGSTOP)
    reaches(colod, web, 0.1, 10_000)
    service.send_signal(signal.SIGCONT)
    reaches(colod, web, 0.2, 10_000)

    kernel.write(web, QUOTA, "20000")  # the very value that colod seems to have set
    reaches(colod, web, 0.4, 20_000)
    colod.post("pause")
    reaches(colod, web, 0.2, 0)
    kernel.write(web, BURST, "7000")
    colod.post("resume")
    reaches(colod, web, 0.4, 7_000)
    colod.kill()
    assert colod.restore().returncode == 0
    assert limits(web) == (0.2, 7_000)


@pytest.mark.full
def test_a_rise_needs_room_and_observing_changes_nothing(colod):
    colod.start(config("host_percent = 100", "observe = true"))
    web = colod.group("web")["cgroup"]
    kernel.write(web, QUOTA, "10000")
    colod.run("web", SPIN)
    settles(lambda: colod.group("web")["burst"] == [{"cgroup": web, "quota": 0.1, "extra": 0.1}], seconds=1)
    assert (limits(web), colod.feature("burst")["state"]) == ((0.1, 0), "observing")
    colod.reload(config("host_percent = 100"))
    reaches(colod, web, 0.2, 10_000)
    colod.reload(config("host_percent = 1"))
    colod.run("plain", SPIN)
    reaches(colod, web, 0.1, 10_000)
    assert colod.events("burst.cut")
    assert colod.stop() == 0
    assert limits(web) == (0.1, 0)
