"""The feedback loop with the real daemon on a real kernel. The native and the guest tests both run these."""

import math
import os
import struct
import time

from colod.host.kernel.syscalls import syscall
from tests.support import kernel
from tests.support.colod import SLEEP, SPIN
from tests.support.probe_rig import programs_of
from tests.support.waiting import holds, settles, until

GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
_PROGRAM_BY_ID = 13


def pinned(position, command):
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[position]), *command]


def following_probes(colod):
    until(lambda: not colod.feature("cpu")["threshold_fixed"], timeout=240, every=0.3)


def start_harm(colod):
    """Needs `idle = "off"`. With the service at BE's weight, the two take turns on one CPU.

    Other work on that CPU would take the blame, so the machine must not be saturated.
    """
    service = colod.run("web", pinned(-1, SPIN))
    following_probes(colod)
    batch = colod.run("etl", pinned(-1, SPIN))
    _level_weights(colod)
    return service, batch


def _level_weights(colod):
    kernel.write(colod.top("web"), *(("cpu.weight", "1") if kernel.V2 else ("cpu.shares", "10")))


def in_kernel(program):
    try:
        os.close(syscall("bpf", _PROGRAM_BY_ID, struct.pack("III", program, 0, 0), 12))
    except FileNotFoundError:
        return False
    return True


class LoopCases:
    def test_harm_cuts_batch_to_its_floor_with_a_reason_and_calm_gives_all_back(self, colod):
        colod.start('[cpu]\nidle = "off"\nmin_percent = 4\n' + GROUPS)
        service, batch = start_harm(colod)
        until(lambda: kernel.effective_quota(batch.pid) == os.cpu_count() * 0.04, every=0.005)
        until(lambda: colod.feature("cpu")["alarm_cuts"] >= 8)
        holds(lambda: kernel.cores_used([batch.pid], seconds=1)[0] < 0.35)  # half a core without the loop
        web = colod.group("web")
        assert web["runq_p99_us"] > 1000
        assert web["runq_blame"]["batch"] > 0

        colod.end(service)
        colod.run("web", SLEEP)
        settles(
            lambda: kernel.effective_quota(batch.pid) == math.inf and not colod.feature("cpu")["ceiling"],
            seconds=1,
        )
        first, *later = colod.events("cpu.alarm")
        assert first["data"]["service"] == "web"
        assert first["data"]["waited_us"] > first["data"]["target_us"] == 1000
        assert len(later) < 4
        assert "made web wait" not in colod.log.read_text()

    def test_batch_work_has_no_ceiling_until_a_service_starts_and_waits(self, colod):
        colod.start('[cpu]\nidle = "off"\nthreshold_percent = 20\n' + GROUPS)
        batch = colod.run("etl", pinned(-1, SPIN))
        following_probes(colod)
        settles(lambda: kernel.effective_quota(batch.pid) == math.inf, seconds=1)
        assert colod.feature("cpu")["alarm_cuts"] == 0

        colod.run("web", pinned(-1, SPIN))
        _level_weights(colod)
        until(lambda: kernel.effective_quota(batch.pid) == os.cpu_count() * 0.05, every=0.005)

    def test_a_service_that_crowds_itself_costs_batch_nothing(self, colod):
        colod.start(GROUPS)
        for _ in range(3):
            colod.run("web", pinned(0, SPIN))
        batch = colod.run("etl", pinned(1, SPIN))
        following_probes(colod)
        cuts = colod.feature("cpu")["alarm_cuts"]
        until(lambda: (colod.group("web")["runq_blame"] or {}).get("itself"))
        time.sleep(1)
        assert colod.group("web")["runq_p99_us"] > 2000
        assert colod.group("web")["runq_blame"]["batch"] < 0.1
        assert colod.feature("cpu")["alarm_cuts"] == cuts
        assert kernel.effective_quota(batch.pid) == math.inf

    def test_the_probes_vanish_with_a_killed_daemon(self, colod):
        colod.start(GROUPS).run("web", SLEEP)
        following_probes(colod)
        assert colod.feature("probes")["backend"] == "libbpf"
        # While libbpf loads anything, it holds some programs for a moment to try the kernel's features.
        programs = until(lambda: all(map(in_kernel, held := programs_of(colod.process.pid))) and held)
        assert len(programs) >= 3
        colod.kill()
        until(lambda: not any(map(in_kernel, programs)))
