"""The slowdown budget on a real kernel, for this machine and the guests alike."""

import math
import statistics
import time

import pytest

from tests.lab.guests import current
from tests.support import answering, kernel
from tests.support.colod import CPU_ONLY, SPIN
from tests.support.waiting import holds, until

# The metrics of a service that answers requests.
TIMED = {
    f"colod_group_{name}"
    for name in (
        *("requests_per_second", "latency_p50_seconds", "latency_p99_seconds", "latency_target_seconds"),
        *("slowdown_ratio", "slowdown_range_ratio", "over_budget"),
    )
}
WORK_MS = 8 if current() else 1  # emulation adds about a millisecond to each request


def config(service="", more=""):
    return f'{CPU_ONLY}{more}\n[groups.web]\nqos = "LS"\n{service}\n[groups.etl]\nqos = "BE"\n'


def from_its_page(port):
    return f'latency_from = {{ url = "http://127.0.0.1:{port}/metrics", histogram = "took_seconds" }}'


class Scene:
    """A service in `web` with a steady client, and the makings of a job that trebles its response time."""

    def __init__(self, colod, verb="work", port=None, target=""):
        self.colod, self.port, self.file = colod, port or answering.free_port(), colod.folder / "clock"
        self.request = f"{verb} {WORK_MS} {target}"
        self.server = colod.run("web", answering.command("serve", self.port, self.file))
        self.clients = [colod.spawn(answering.command("client", self.port, self.request)) for _ in range(2)]

    def harmful_job(self):
        return self.colod.run("etl", answering.command("job", self.file))

    def mean(self):
        with answering.connect(self.port) as connection:
            return statistics.fmean(answering.ask(connection, self.request) for _ in range(400 // WORK_MS))

    def held(self):
        return [hold["cgroup"] for hold in self.colod.feature("latency")["holds"]]


def holds_only_the_cause(colod, scene):
    harmless, harmful = colod.run("etl", SPIN), scene.harmful_job()
    until(scene.held, timeout=120, every=0.5)
    holds(lambda: scene.held() == [kernel.cgroup_of(harmful.pid)], seconds=3, every=0.5)
    used = kernel.cores_used([harmful.pid], [harmless.pid], seconds=2)
    assert used[0] < 0.15 and used[1] > 3 * used[0]
    with_colod = scene.mean()
    colod.post("pause")
    assert kernel.effective_quota(harmful.pid) == math.inf
    assert scene.mean() > 1.7 * with_colod
    return harmful


class LatencyCases:
    pytestmark = pytest.mark.timeout(300)

    def test_the_job_that_slows_a_service_is_held_and_its_neighbour_is_not(self, colod):
        scene = Scene(colod.start(config()))
        holds_only_the_cause(colod, scene)
        (event,) = colod.events("latency.hold")
        assert event["data"].items() >= {"service": "web", "group": "etl", "resource": "cpu"}.items()
        assert event["data"]["slowdown_percent"] > 50

    @pytest.mark.guests(full=["v2", "hybrid", "old"])
    def test_a_crash_lifts_a_hold_with_no_restore(self, colod):
        scene = Scene(
            colod.start(
                config(more="[probes]\nenabled = false\n[cpu]\nthreshold_percent = 100") + "cpu_limit = 1.5"
            )
        )
        job = scene.harmful_job()
        until(scene.held, timeout=120, every=0.5)
        assert kernel.quota(kernel.cgroup_of(job.pid)) < 0.2
        colod.kill()
        time.sleep(0.5)
        assert kernel.quota(kernel.cgroup_of(job.pid)) == math.inf
        assert colod.restore().returncode == 0
        assert kernel.effective_quota(job.pid) == pytest.approx(1.5)
