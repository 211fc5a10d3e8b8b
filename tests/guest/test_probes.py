"""All three back ends, on every cgroup layout."""

from pathlib import Path

import pytest

from tests.support.perf_cases import PerfCases
from tests.support.probe_cases import EbpfCases, SchedstatCases
from tests.support.probe_rig import DELAY, REPEATS, long_waits, read, spin


class GuestCases(EbpfCases):
    def test_reclaim_at_a_cgroups_limit_is_timed(self, monitor, rig, guest, tmp_path):
        if guest.layout == "v2":
            (rig.root / "cgroup.subtree_control").write_text("+memory")
            limited, file = rig.cgroup("web"), "memory.max"
        else:
            limited, file = rig.make(Path("/sys/fs/cgroup/memory") / rig.root.name), "memory.limit_in_bytes"
        (limited / file).write_text("16M")

        def fill_the_page_cache():
            with open(guest.spare_drive, "rb") as drive:
                for _ in range(48):
                    drive.read(1 << 20)

        rig.start(fill_the_page_cache, [rig.cgroup("web"), limited], rig.cpus).join()
        web, db = read(monitor, "web", "db")
        assert sum(web.stalls.latency.counts) > 10
        assert 0 < web.stalls.cgroup_reclaim_seconds < web.seconds
        assert web.stalls.direct_reclaim_seconds == web.stalls.compaction_seconds == 0
        assert sum(db.stalls.latency.counts) == 0

    def test_compaction_is_timed(self, monitor, rig):
        rig.start(
            lambda: Path("/proc/sys/vm/compact_memory").write_text("1"), [rig.cgroup("db")], rig.cpus
        ).join()
        web, db = read(monitor, "web", "db")
        assert db.stalls.compaction_seconds > 0 == web.stalls.compaction_seconds

    @pytest.mark.parametrize("service", ["web/two", "db"])
    def test_batch_is_to_blame_while_it_holds_a_cpu_that_would_part_two_services(self, monitor, rig, service):
        def occupy():
            rig.start(lambda: spin(3 * DELAY * REPEATS), [rig.cgroup("etl")], rig.cpus[1:2], realtime=True)

        rig.delay(rig.cgroup("web/one"), rig.cgroup(service), victim_cpus=rig.cpus[:2], between=occupy)
        (web,) = read(monitor, "web")
        assert long_waits(web.waits.by_batch) >= REPEATS - 2
        assert long_waits(web.waits.by_itself + web.waits.by_other) <= 1


class TestLibbpf(GuestCases):
    backend = "libbpf"

    @pytest.mark.guests(full=["v2-big"])
    @pytest.mark.parametrize(("other", "culprit"), [(2, "by_batch"), (4, "by_itself")])
    def test_batch_under_another_cache_is_not_blamed(self, monitor, rig, other, culprit):
        """CPUs 0 to 3 share one."""

        def occupy():
            rig.start(lambda: spin(3 * DELAY * REPEATS), [rig.cgroup("etl")], [other], realtime=True)

        rig.delay(rig.cgroup("web/one"), rig.cgroup("web/two"), victim_cpus=[0, other], between=occupy)
        (web,) = read(monitor, "web")
        assert long_waits(getattr(web.waits, culprit)) >= REPEATS / 2
        assert culprit == "by_batch" or monitor.alarms() == []


@pytest.mark.guests(full=["v2", "v1"])  # compiling takes half a minute under emulation
class TestBcc(GuestCases):
    backend = "bcc"


class TestSchedstat(SchedstatCases):
    pass


@pytest.mark.full
@pytest.mark.guests("v2")
class TestPerf(PerfCases):
    pass
