"""The job that is lost is the one that caused the shortage, and its owner can find out."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support import kernel, memory
from tests.support.memory import HOG, MIB, PIPES, Hog
from tests.support.service import SOCKET, journal, output
from tests.support.waiting import holds, settles, until

pytestmark = pytest.mark.guests("v2", full=["v1"])

ETL = '[groups.etl]\nqos = "BE"\nallow_users = ["nobody"]\n'


def hog(service, group, *flags):
    return Hog(service.run(group, HOG, "--quiet", *flags, **PIPES))


def metric(name, group):
    page = output("curl", "--silent", "--unix-socket", SOCKET, "http://colod/metrics")
    return float(re.search(rf'^{name}{{group="{group}",\S* (\S+)$', page, re.MULTILINE)[1])


def test_every_record_names_its_user_program_and_group(service):
    hook = ["/bin/sh", "-c", 'echo "$COLOD_NAME/$COLOD_USER/$COLOD_PROGRAM/$COLOD_GROUP" >/run/colod/told']
    service.use(f"{ETL}evict_hook = {json.dumps(hook)}\n")
    before, label = metric("colod_group_evictions_total", "etl"), "night <b>run</b>"
    job = service.run("etl", ["sh", "-c", "sleep 1000 ; : hunter2"], "--name", label, user="nobody", cwd="/")
    child = until(lambda: Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().strip())
    until(lambda: Path(f"/proc/{child}/comm").read_text() == "sleep\n")
    service.post("evictions", job=label)
    assert job.wait(30) == -signal.SIGTERM

    data = until(lambda: service.events("evict.end"))[0]["data"]
    assert [data[key] for key in ("name", "user", "program", "group")] == [label, "nobody", "sleep", "etl"]
    assert Path("/run/colod/told").read_text() == f"{label}/nobody/sleep/etl\n"
    until(lambda: not service.group("etl")["job_count"])
    words = f'("{label}", sleep, user nobody) of group etl'
    assert words in " ".join(service.ctl("explain", label).stdout.split())
    for target in (job.pid, data["job"]):
        assert words in service.get(f"explain?target={target}")["lost"]["message"]
    assert words in journal(data["job"]) and words in journal("lab")
    until(lambda: metric("colod_group_evictions_total", "etl") == before + 1)
    assert "hunter2" not in json.dumps(service.events())

    page = service.folder / "report.html"
    until(lambda: service.ctl("report", "--output", page).returncode == 0, timeout=60)
    assert "<td>etl</td><td>nobody</td><td>sleep</td>" in page.read_text() and label not in page.read_text()


@pytest.mark.parametrize(
    ("steady", "leaker"),
    [
        (8, "batch"),
        (20, "batch"),
        (8, "mid"),
    ],
    ids=["large", "small", "higher-priority"],
)
@pytest.mark.full
def test_a_leak_costs_only_the_job_that_leaks(service, guest, steady, leaker):
    service.use('[memory]\nmax_stall = "4s"\n[groups.mid]\nqos = "BE"\npriority = "mid"\n')
    room = memory.beyond(12)
    size = room * steady // 70
    innocents = [hog(service, "batch").do("hold", size) for _ in range(3)]
    kills, leak = memory.oom_kills(), hog(service, leaker).tell("hold", 2000, 30)
    # On v1 nothing slows it once it is thawed, so it can use up the last memory before SIGTERM is sent.
    assert -leak.process.wait(120) in {
        signal.SIGTERM,
        signal.SIGTERM if guest.layout == "v2" else signal.SIGKILL,
    }
    holds(lambda: all(job.alive for job in innocents) and memory.oom_kills() == kills, seconds=3)
    assert [event["data"]["pid"] for event in service.events("evict.start")] == [leak.pid]


@pytest.mark.parametrize(
    "change",
    [
        '[groups.web]\nqos = "LS"\nmemory_min = "70%"\n' + ETL,
        pytest.param(ETL + 'memory_limit = "100MiB"\ntasks_limit = 1\n', marks=pytest.mark.full),
        pytest.param("[memory]\nbackstop_percent = 10\n" + ETL, marks=pytest.mark.full),
    ],
    ids=["memory_min", "fixed-limits", "backstop"],
)
def test_a_new_limit_waits_until_the_jobs_fit_under_it(service, change):
    service.use(ETL)
    jobs, kills = [hog(service, "etl").do("hold", 130) for _ in range(2)], memory.oom_kills()
    own = service.group("etl")["cgroup"]

    def limit():
        return min(kernel.memory_limit(own), kernel.memory_limit(os.path.dirname(own)))

    service.use(change)
    holds(lambda: all(job.alive for job in jobs) and memory.oom_kills() == kills, seconds=3)
    assert "waits until that fits" in service.feature("limits")["reason"]
    assert not service.events("evict")
    for job in jobs:
        job.do("hold", 0)
    settles(lambda: limit() < 250 * MIB)
    assert all(job.alive for job in jobs)


@pytest.mark.full
def test_a_running_unit_survives_becoming_be_and_is_evicted_by_the_usual_steps_if_it_grows(service, units):
    orders = service.folder / "orders"
    os.mkfifo(orders)
    with open(orders, "r+b", buffering=0) as pipe:
        main = units.start("big.service", " ".join(HOG), f"StandardInput=file:{orders}")
        pipe.write(b"hold 150\n")
        until(lambda: memory.used("/system.slice/big.service") > 150)
        service.use(f'{ETL}units = ["big"]\nmemory_limit = "64MiB"\n')
        holds(lambda: kernel.alive(main), seconds=3)
        kills = memory.oom_kills()
        pipe.write(b"hold 200\n")
        assert until(lambda: service.events("evict.end"))[0]["data"]["trigger"] == "limit"
        assert not kernel.alive(main) and memory.oom_kills() == kills


@pytest.mark.guests("v2", full=["v1"])
def test_a_limit_covers_swap_and_the_kernels_kill_is_on_record(service, guest):
    service.use(f'{ETL}memory_limit = "32MiB"\n')
    with memory.swap(guest.spare_drive):
        job = hog(service, "etl", "--name", "greedy").do("hold", 40)
        assert not job.tell("hold", 100).done() and job.process.wait(30) == -signal.SIGKILL
    data = until(lambda: service.events("job.oom"))[0]["data"]
    assert [data[key] for key in ("name", "user", "program", "group")] == ["greedy", "root", "python", "etl"]
    until(lambda: "OOM killer" in service.get("explain?target=greedy")["lost"]["message"])
