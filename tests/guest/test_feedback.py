"""The feedback loop under systemd, and on hosts where eBPF is fragile."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from tests.support import kernel
from tests.support.colod import SPIN
from tests.support.feedback_cases import GROUPS, LoopCases, following_probes
from tests.support.units import systemctl
from tests.support.waiting import settles, until


@pytest.mark.guests(full=["v2", "v1", "debian13", "debian13-7", "old"])
class TestLoop(LoopCases):
    pass


@pytest.fixture
def shipped_unit(units):
    units.install("colod.service", subprocess.check_output(["colodctl", "example", "unit"], text=True))
    systemctl("daemon-reload")
    Path("/etc/colod").mkdir()
    yield Path("/etc/colod/colod.toml")
    systemctl("stop", "colod")
    for folder in ("/etc/colod", "/var/lib/colod", "/run/colod"):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def hide():
    """Covers a directory with an empty one."""
    covered = []

    def cover(path):
        subprocess.run(["mount", "-t", "tmpfs", "none", path], check=True)
        covered.append(path)

    yield cover
    for path in covered:
        subprocess.run(["umount", "--lazy", path], check=True)


def watches_a_unit_in_place(config, units, backend):
    def status():
        return call(DEFAULT_SOCKET, "GET", "/v1/status")

    def waits_are_seen():
        return (status()["groups"][0]["runq_blame"] or {}).get("itself", 0) > 0.3

    config.write_text('[groups.web]\nqos = "LS"\nunits = ["shop"]\n')
    systemctl("start", "colod")
    until(lambda: not status()["features"]["probes"]["loading"], timeout=240, every=1)
    probes = status()["features"]["probes"]
    assert (probes["state"], probes["backend"]) == ("active", backend), probes
    assert "not permitted" not in probes["cpi_absent"]
    assert status()["groups"][0]["runq_p99_us"] is None
    units.start("shop.service", "/usr/bin/taskset -c 0 sh -c 'yes >/dev/null & yes >/dev/null'")
    settles(waits_are_seen, timeout=60, every=0.5)


@pytest.mark.full
@pytest.mark.guests("debian13", "v2", "v1", "debian13-7", "old")
def test_the_probes_load_in_the_units_sandbox_and_watch_a_unit_in_place(shipped_unit, units):
    watches_a_unit_in_place(shipped_unit, units, "libbpf")


@pytest.mark.full
@pytest.mark.guests("v2")
def test_without_btf_the_unit_uses_bcc_and_its_helper_is_gone(shipped_unit, units, hide):
    hide("/sys/kernel/btf")
    watches_a_unit_in_place(shipped_unit, units, "bcc")
    assert len(kernel.directory("", "/system.slice/colod.service/cgroup.procs").read_text().split()) == 1


@pytest.mark.guests(full=["v2", "v1"])
def test_without_btf_or_headers_it_falls_back_and_says_what_is_missing(hide, colod):
    hide("/sys/kernel/btf")
    hide("/usr/src")
    colod.start(GROUPS).run("web", SPIN)
    following_probes(colod)
    probes = colod.feature("probes")
    assert (probes["state"], probes["backend"]) == ("degraded", "schedstat")
    assert "no BTF" in probes["reason"]
    assert f"headers of Linux {os.uname().release}" in probes["reason"]
    assert "python3-bpfcc" in probes["remedy"]
    until(lambda: colod.group("web")["runq_mean_us"] is not None)
    assert colod.group("web")["runq_p99_us"] is None
    assert colod.log.read_text().count("no BTF") == 1


CHURN = """
import os, sys, time
folder, workers = sys.argv[1], int(sys.argv[2])
for _ in range(workers - 1):
    if not os.fork():
        break
name = f"{folder}/{os.getpid()}"
while True:
    os.mkdir(name)
    os.rmdir(name)
"""
SERVICE = """
import os, sys, time
name = f"{sys.argv[1]}/service"
for line in sys.stdin:
    took, end = [], time.monotonic() + float(line)
    while (began := time.monotonic()) < end:
        os.mkdir(name)
        os.rmdir(name)
        took.append(time.monotonic() - began)
        time.sleep(0.005)
    print(len(took), max(took), flush=True)
"""


@pytest.mark.guests(full=["v2", "v1"])
def test_batch_that_holds_the_services_directory_lock_is_not_cut_into_a_stall(colod, tmp_path):
    def relieved():
        return colod.events("cpu.relief")

    def requests(service, seconds=4):
        print(seconds, file=service.stdin, flush=True)
        done, longest = service.stdout.readline().split()
        print(f"{done} requests; the longest took {longest} s")
        return int(done)

    def start(launch):
        python, piped = (
            [sys.executable, "-Sc"],
            {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True},
        )
        service = launch("web", [*python, SERVICE, str(tmp_path)], **piped)
        batch = launch("etl", [*python, CHURN, str(tmp_path), "16"])
        until(lambda: len(Path(f"/proc/{batch.pid}/task/{batch.pid}/children").read_text().split()) == 15)
        return service, batch

    service, batch = start(lambda _, command, **options: colod.spawn(command, **options))
    unmanaged = requests(service)
    colod.end(service, batch)

    colod.start(GROUPS)
    service, batch = start(colod.run)
    following_probes(colod)
    managed = requests(service)

    colod.reload('[cpu]\nmode = "threshold"\nthreshold_percent = 5\n' + GROUPS)
    until(lambda: kernel.effective_quota(batch.pid) == pytest.approx(os.cpu_count() * 0.05) or relieved())
    until(lambda: requests(service, 1) and relieved(), timeout=60)
    assert relieved()[0]["data"]["waited_us"] > 100_000
    assert kernel.effective_quota(batch.pid) == math.inf
    # Runs of one setup differ by a third under emulation; without the relief, this falls to a tenth.
    assert min(managed, requests(service)) >= unmanaged / 2
