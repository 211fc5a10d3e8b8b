"""The feedback loop on this machine's kernel."""

import math

from tests.support import kernel
from tests.support.colod import SLEEP, SPIN
from tests.support.feedback_cases import GROUPS, LoopCases, following_probes, in_kernel, pinned, start_harm
from tests.support.probe_rig import programs_of
from tests.support.waiting import holds, settles, until


class TestLoop(LoopCases):
    pass


def test_without_a_signal_the_threshold_is_fixed_and_status_says_why(colod):
    batch = colod.start('[groups.etl]\nqos = "BE"\n').run("etl", SLEEP)
    until(lambda: "fixed, because the config has no service group" in colod.feature("cpu")["reason"])
    assert kernel.effective_quota(batch.pid) < math.inf

    colod.reload(GROUPS)
    colod.run("web", SLEEP)
    settles(lambda: kernel.effective_quota(batch.pid) == math.inf, seconds=1)
    programs = programs_of(colod.process.pid)

    colod.reload("[probes]\nenabled = false\n[latency]\nenabled = false\n" + GROUPS)
    until(lambda: "fixed, because the probes are disabled" in colod.feature("cpu")["reason"])
    settles(
        lambda: kernel.effective_quota(batch.pid) < math.inf and not any(map(in_kernel, programs)), seconds=1
    )
    assert colod.feature("probes")["state"] == "off"
    assert colod.group("web")["runq_p99_us"] is None
    assert "disabled" in colod.events("cpu.mode")[-1]["message"]


def test_a_group_sets_its_own_target_at_run_time(colod):
    # The programs that time requests are loaded later, and by another thread.
    config = '[latency]\nenabled = false\n[cpu]\nidle = "off"\n[groups.etl]\nqos = "BE"\n[groups.web]\nqos = "LS"\n'
    start_harm(colod.start(config + 'runq_target = "1s"\n'))
    programs = programs_of(colod.process.pid)
    until(lambda: (colod.group("web")["runq_blame"] or {}).get("batch"))
    assert colod.feature("cpu")["alarm_cuts"] == 0

    colod.reload(config + 'runq_target = "0.5ms"\n')
    assert until(lambda: colod.events("cpu.alarm"))[0]["data"]["target_us"] == 500
    assert programs_of(colod.process.pid) == programs


def test_a_pause_ends_the_cuts(colod):
    _, batch = start_harm(colod.start('[cpu]\nidle = "off"\n' + GROUPS))
    until(lambda: colod.feature("cpu")["alarm_cuts"])
    colod.post("pause")
    until(lambda: colod.feature("cpu")["threshold_fixed"])
    holds(lambda: kernel.effective_quota(batch.pid) == math.inf, seconds=1, every=0.01)


def harm_under_the_cpuset_policy(colod):
    """Returns the batch job, and a check that BE has a single CPU."""
    _, batch = start_harm(colod.start('[cpu]\nidle = "off"\npolicy = "cpuset"\n' + GROUPS))
    top = colod.top("etl")
    return batch, lambda: kernel.read(top, "cpuset.cpus").isdecimal()


def test_under_the_cpuset_policy_lasting_harm_confines_batch(colod):
    batch, confined = harm_under_the_cpuset_policy(colod)
    until(confined, every=0.01)
    holds(lambda: kernel.cores_used([batch.pid], seconds=0.7)[0] < 0.35)  # half a core without the loop
    assert colod.events("cpu.alarm")


def test_on_schedstat_a_cut_that_does_not_help_is_taken_back(colod):
    colod.start('[probes]\nbackend = "schedstat"\n' + GROUPS)
    for _ in range(4):
        colod.run("web", pinned(0, SPIN))
    batch = colod.run("etl", pinned(1, SPIN))
    following_probes(colod)
    assert until(lambda: colod.events("cpu.excuse"), timeout=60)[0]["data"]["service"] == "web"
    until(lambda: kernel.effective_quota(batch.pid) == math.inf, timeout=2)
    holds(lambda: kernel.effective_quota(batch.pid) == math.inf, seconds=1)
    assert colod.events("cpu.alarm")[0]["data"]["attributed"] is False
    web = colod.group("web")
    assert web["runq_mean_us"] > 1000
    assert web["runq_p99_us"] is None
