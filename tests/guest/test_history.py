"""History and metrics under the shipped unit, on a full disk, and with every feature at work."""

import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from colod.record.history.reader import Reader
from colod.record.metrics.families import FAMILIES
from tests.guest.test_service import service  # noqa: F401
from tests.lab.drive import spare_drive_held
from tests.support import disk, kernel, memory
from tests.support.history import DASHBOARD, RULES, asked, fetch, metrics_named, replayed, samples, scrape
from tests.support.latency_cases import TIMED
from tests.support.memory import Hog
from tests.support.network import MBIT, NetColod, Network
from tests.support.traffic import Traffic
from tests.support.units import systemctl
from tests.support.waiting import until


@pytest.mark.guests("v2")
@pytest.mark.usefixtures("service")
@pytest.mark.full
def test_in_the_sandbox_metrics_are_served_and_a_full_disk_loses_no_history():
    Path("/etc/colod/colod.toml").write_text('[history]\nstep = "1s"\n[metrics]\nlisten = 9842\n')
    state, filler = Path("/var/lib/colod"), Path("/var/lib/colod/filler")

    def problem():
        return call(DEFAULT_SOCKET, "GET", "/v1/history")["problem"]

    def figures():
        problem()
        reader = Reader(state / "history")
        rows = list(reader.rows("figures", 0, time.time()))
        assert not reader.warnings()
        return rows

    mount = f"ip link set lo up; mount --mkdir -t tmpfs -o size=1M none {state}"
    with disk.prepared(mount, f"systemctl stop colod; umount {state}"):
        systemctl("start", "colod")
        until(lambda: samples(fetch(9842, "/metrics"))["colod_ticks_total"])
        before = until(figures, every=0.5)
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}"], capture_output=True)
        assert "is full" in until(problem, every=0.5)
        degraded = 'colod_feature_state{feature="history",state="degraded"}'
        until(lambda: samples(fetch(9842, "/metrics"))[degraded], every=0.5)
        stored, freed = len(figures()), time.time()
        filler.unlink()
        rows = until(lambda: (rows := figures())[-1].at > freed and rows, every=0.5)
        assert problem() is None and rows[: len(before)] == before and len(rows) > stored
        assert [row.at + row.seconds for row in rows[:-1]] == approx([row.at for row in rows[1:]], abs=0.5)


def config(extra):
    def table(name, keys):
        return f"[{name}]\n{keys}\n{extra.get(name, '')}\n"

    return (
        table("history", 'step = "1s"\nio_stall_percent = 10')
        + table("cpu", 'mode = "threshold"\nmin_percent = 50')
        + table("memory", "")
        + table("evict", extra.get("marks", "low_percent = 66\nhigh_percent = 70"))
        + table("io", 'max_delay = "40ms"')
        + table("net", f'interfaces = [{{ name = "eth0", egress = {MBIT}, ingress = {MBIT} }}]')
        + '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
    )


@pytest.fixture
def everything():
    with closing(Network().connect()) as network, closing(NetColod(network.host, forced="")) as daemon:
        traffic = Traffic(network)
        yield daemon, traffic
        traffic.stop()


@pytest.mark.guests(full=["v2"])
def test_every_feature_is_measured_recorded_and_replayed(everything, guest):
    colod, traffic = everything
    colod.start(config({}))
    until(colod.side)
    traffic.job(lambda command: colod.run("etl", command))
    with spare_drive_held(iops=200):
        readers = [colod.run("etl", disk.random_reads(guest.spare_drive, 64))]
        until(
            lambda: any(each["delay_ms"] > 40 for each in colod.feature("io")["disks"]), timeout=60, every=0.5
        )
        readers.append(colod.run("web", disk.random_reads(guest.spare_drive, 8, "--rate_iops=50")))
        readers.append(colod.run("web", disk.reader(guest.spare_drive, "4k")))  # only this one stalls
        live = set()

        def measured():
            live.update(series.partition("{")[0] for series in samples(scrape(colod.socket)))
            assert metrics_named(RULES.read_text() + DASHBOARD.read_text()) - live <= TIMED
            return True

        until(measured, timeout=90, every=1)
        # These need hardware counters, stalls in reclaim, or other settings.
        rare = "group_cpi group_cache_misses_per_second group_cpu_cap_cores group_alloc_p99_seconds"
        rare += " memory_level_info be_cpu_wanted_cores"
        rare += " resctrl_share_ratio burst_raised_quotas group_burst_cores"
        rare += " container_engines group_containers group_containers_in_place"
        assert {family.name for family in FAMILIES} - live - TIMED <= {
            f"colod_{name}" for name in rare.split()
        }
        until(
            lambda: [e for e in colod.events("incident") if e["data"]["trigger"] == "io"], timeout=60, every=1
        )
        colod.end(*readers)
    job, other, cramped = Hog.start(colod, "etl").do("hold", 100), Hog.start(colod), Hog.start(colod, "web")
    kernel.write(colod.group("web")["cgroup"], "memory.high", "20M")
    cramped.tell("hold", 60)
    until(
        lambda: [e for e in colod.events("incident") if e["data"]["trigger"] == "memory"], timeout=60, every=1
    )
    colod.end(cramped.process)
    colod.run("web", ["sleep", "1000"])
    other.do("hold", memory.beyond(25))
    victim = until(lambda: colod.events("evict.end"), every=0.5)[0]["data"]["job"]
    assert job.process.wait(30)
    until(lambda: samples(scrape(colod.socket))['colod_evictions_total{trigger="watermark"}'], every=1)

    same, reply = replayed(colod, config({}))
    print(reply)
    assert reply["warnings"] == []
    assert same.keys() >= {"cpu", "memory", f"disk {guest.spare_drive.name}", "link eth0 egress"}
    for name, ceiling in same.items():
        assert ceiling["replayed"]["mean"] == approx(ceiling["recorded"]["mean"], rel=0.1), name
    assert [(e["recorded"]["job"], e["replayed"]["job"]) for e in reply["evictions"]][:1] == [
        (victim, victim)
    ]
    changes = {"memory": "reserve_percent = 40", "io": "target_percent = 20", "net": "max_percent = 30"}
    new, reply = replayed(colod, config(changes | {"marks": "high_percent = 96"}))
    for name in ("memory", f"disk {guest.spare_drive.name}", "link eth0 egress"):
        assert new[name]["tighter_seconds"] > new[name]["looser_seconds"], name
    assert reply["evictions"][0]["replayed"] is None

    (point, *_) = asked(colod, "history", "--step", "3000d")["points"]
    assert (
        point["node"]["evictions"] >= 1 and point["node"]["be_memory"] and point["node"]["memory_ceiling_low"]
    )
    assert any(each["ceiling_low_percent"] for each in point["disks"]) and any(
        each["be"] for each in point["links"]
    )
    incidents = asked(colod, "incidents")["incidents"]
    suspects = [(each["kind"], suspect) for each in incidents for suspect in each["suspects"]]
    assert ("io", "etl") in [(kind, suspect["name"]) for kind, suspect in suspects], incidents
    assert ("memory", victim) in [(kind, suspect["job"]) for kind, suspect in suspects], incidents
    page = colod.ctl("report", "-o", "-").stdout
    assert all(words in page for words in (f"evicting {victim}", "Link eth0 egress", "ceiling on"))
