"""Trials and holds, on this machine's kernel."""

import json
import math
import signal
import time

import pytest

from tests.support import answering, kernel
from tests.support.colod import SPIN
from tests.support.history import samples, scrape
from tests.support.latency_cases import (
    TIMED,
    LatencyCases,
    Scene,
    config,
    from_its_page,
    holds_only_the_cause,
)
from tests.support.waiting import holds, until


class TestBudget(LatencyCases):
    pass


@pytest.mark.full
def test_every_view_shows_the_hold_and_the_next_run_starts_with_it(colod):
    scene = Scene(colod.start(config(more='[history]\nstep = "1s"')))
    command = answering.command("job", scene.file)
    job = colod.spawn(
        colod.ctl_command("run", "--group", "etl", "--name", "<b>dump", "--quiet", "--", *command)
    )
    until(lambda: scene.held() and colod.group("web")["slowdown_range"], timeout=60)
    time.sleep(2)
    for flags in ((), ("--since", "5min")):
        (web,) = json.loads(colod.ctl("impact", "--json", *flags).stdout)["services"]
        assert web["slowdown_range"][0] <= web["slowdown_percent"] <= web["slowdown_range"][1]
        assert [(each["job"], each["resource"]) for each in web["jobs"]] == [("<b>dump", "cpu")]
        assert web["latency_source"] == "kernel" and 1000 < web["latency_p50_us"] <= web["latency_p99_us"]
        assert "<b>dump" in colod.ctl("impact", *flags).stdout
    assert "held <b>dump (cpu, for web)" in colod.ctl("top", "-n", "1").stdout
    for target in ("web", str(job.pid)):
        assert "<b>dump is held on cpu, because it slowed web by" in colod.ctl("explain", target).stdout
    found = {series.partition("{")[0]: value for series, value in samples(scrape(colod.socket)).items()}
    assert TIMED - found.keys() == {"colod_group_latency_target_seconds"}
    assert (found["colod_group_held_jobs"], found["colod_group_max_slowdown_ratio"]) == (1, 0.1)
    page = colod.ctl("report", "-o", "-").stdout
    assert "core-hours and slowed web by" in page and "&lt;b&gt;dump" in page and "<b>dump" not in page

    colod.end(job)
    until(lambda: colod.events("latency.release"))
    again = scene.harmful_job()
    until(lambda: scene.held() == [kernel.cgroup_of(again.pid)])
    assert "another run" in colod.events("latency.hold")[-1]["message"]


@pytest.mark.full
def test_a_services_own_histogram_finds_the_same_job(colod):
    port = answering.free_port()
    holds_only_the_cause(colod, Scene(colod.start(config(from_its_page(port))), port=port))
    assert colod.group("web")["latency_source"] == "histogram"


@pytest.mark.parametrize(
    "end", ["crash", *(pytest.param(end, marks=pytest.mark.full) for end in ("pause", "observe", "stop"))]
)
def test_a_trial_ends_at_once(colod, end):
    """At so few requests, each turn lasts a second."""
    Scene(colod.start(config()), verb="wait 60 and no")
    job = colod.run("etl", SPIN)
    until(lambda: kernel.effective_quota(job.pid) > 0.01)
    until(lambda: kernel.effective_quota(job.pid) == 0.01, every=0.005)
    began = time.monotonic()
    {
        "pause": lambda: colod.post("pause"),
        "observe": lambda: colod.reload(config(more="[latency]\nobserve = true")),
        "stop": lambda: colod.process.send_signal(signal.SIGTERM),
        "crash": colod.kill,
    }[end]()
    until(lambda: kernel.effective_quota(job.pid) > 0.01, every=0.005)
    assert time.monotonic() < began + 0.35
    holds(lambda: kernel.effective_quota(job.pid) > 0.01, seconds=1.5, every=0.02)


@pytest.mark.full
def test_it_only_measures_while_the_resource_only_observes(colod):
    scene = Scene(colod.start(config()))
    until(lambda: colod.group("web")["latency_p50_us"])
    job = colod.run("etl", ["sh", "-c", 'sleep 2; exec "$@"', "sh", *answering.command("job", scene.file)])
    colod.reload(config(more="[cpu]\nobserve = true"))
    pairs = colod.feature("latency")["trial_pairs"]
    holds(lambda: kernel.effective_quota(job.pid) == math.inf, seconds=6, every=0.02)
    feature = colod.feature("latency")
    assert (feature["state"], feature["trial_pairs"], feature["holds"]) == ("observing", pairs, [])
    assert colod.group("web")["latency_p50_us"] and colod.group("web")["slowdown_percent"] is None


@pytest.mark.full
def test_trials_stop_for_a_service_that_waits_for_batch_work(colod):
    scene = Scene(colod.start(config()), verb="need")
    job = scene.harmful_job()
    until(lambda: colod.events("latency.stall"), timeout=60)
    feature = colod.feature("latency")
    assert (feature["state"], feature["holds"]) == ("degraded", [])
    holds(lambda: kernel.effective_quota(job.pid) > 0.01, seconds=3, every=0.02)


@pytest.mark.full
@pytest.mark.parametrize("manner", ["floods", "stalls"])
def test_a_client_that_misuses_its_connections_gets_no_harmless_job_held(colod, manner):
    scene = Scene(colod.start(config()))
    script = {
        "floods": "while :; do echo 'work 1'; done",  # and never reads a reply
        "stalls": "while :; do printf work; sleep 0.0$((RANDOM % 9 + 1)); echo ' 1'; read -r _ <&1; done",
    }[manner]
    until(lambda: colod.group("web")["latency_p50_us"])
    for _ in range(4):
        colod.spawn(["bash", "-c", f"exec >/dev/tcp/127.0.0.1/{scene.port}; {script}"])
    for _ in range(2):
        colod.run("etl", SPIN)
    until(lambda: colod.group("web")["slowdown_range"], timeout=60)
    holds(lambda: not scene.held(), seconds=25, every=0.5)
