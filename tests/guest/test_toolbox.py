"""The features that reach outside cgroups, under the shipped unit: own programs, quotas, tuning and /proc."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from tests.guest.test_service import service  # noqa: F401
from tests.support import disk, kernel
from tests.support.disk import sh
from tests.support.history import samples, scrape
from tests.support.memory import MIB
from tests.support.units import show, systemctl
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("service")
ETL = '[groups.etl]\nqos = "BE"\n'
MAKE = {
    "xfs": "mkfs.xfs -qfK -d size=320m {}",
    "ext4": "mkfs.ext4 -qF -O project,quota -E nodiscard,assume_storage_prezeroed=1 {} 320M",
}


def configure(text, reload=True):
    Path("/etc/colod/colod.toml").write_text(text)
    call(DEFAULT_SOCKET, "POST", "/v1/reload") if reload else systemctl("start", "colod")


def feature(name):
    return call(DEFAULT_SOCKET, "GET", "/v1/status")["features"][name]


def crash():
    """systemd then runs `colod --restore`."""
    systemctl("kill", "--kill-who=main", "--signal=KILL", "colod")
    until(lambda: show("colod", "SubState") == "auto-restart", timeout=60)
    systemctl("stop", "colod")


@pytest.mark.full
@pytest.mark.guests("debian13", full=["v2", "hybrid", "old", "debian13-7"])
def test_the_example_program_counts_each_groups_commands(objects):
    shutil.copy(objects / "commands.o", "/etc/colod")
    configure(ETL + '[[probes.programs]]\nobject = "/etc/colod/commands.o"\n', reload=False)
    until(lambda: feature("programs")["metrics"])
    sh("/bin/true; colodctl run --quiet --group etl -- sh -c '/bin/true; /bin/true; sleep 1.2; exit'")

    def is_counted():
        found = {
            name.removeprefix("colod_program_"): n for name, n in samples(scrape(DEFAULT_SOCKET)).items()
        }
        assert found.get('commands_total{group="etl",command="true"}') == 2
        assert found.get('commands_total{group="(system)",command="true"}') == 1
        assert found.get('command_milliseconds_bucket{group="etl",le="1024"}') == 2
        assert found['command_milliseconds_count{group="etl"}'] == 4
        return 2400 < found['command_milliseconds_sum{group="etl"}'] < 10000

    until(is_counted, every=0.5)
    assert feature("health")["state"] == "active"
    systemctl("stop", "colod")
    until(lambda: "on_exec" not in sh("bpftool prog"))


@contextmanager
def mounted(kind, drive, options):
    script = f"{MAKE[kind].format(drive)}; mount --mkdir -o {options} {drive} /mnt/x"
    script += "; mkdir -p /mnt/x/jobs/old; head -c 4M /dev/zero >/mnt/x/jobs/old/file; chown -R nobody /mnt/x"
    script += "; chmod 2775 /mnt/x/jobs/old"
    with disk.prepared(script, f"systemctl stop colod; umount /mnt/x; wipefs -qa {drive}"):
        yield


def fits(folder):
    """How many MiB of 30 a user can write there."""
    command = ["dd", "if=/dev/zero", f"of={folder}/fill", "bs=1M", "count=30", "conv=fsync"]
    subprocess.run(command, user="nobody", capture_output=True)
    size = Path(folder, "fill").stat().st_size
    sh(f"truncate -s0 {folder}/fill; sync -f {folder}")
    return round(size / MIB)


def quota(size, folder="/mnt/x/jobs"):
    return ETL + f'disk_quotas = [{{ folder = "{folder}", size = "{size}" }}]\n'


@pytest.mark.guests(full=["v2", "debian13"])
@pytest.mark.parametrize("kind", list(MAKE))
def test_a_quota_limits_one_folder_and_is_undone(kind, guest):
    def project():
        return int(sh("lsattr -p /mnt/x/jobs/old/file").split()[0])

    with mounted(kind, guest.spare_drive, "prjquota"):
        assert fits("/mnt/x/jobs/old") == 30
        configure(quota("20MiB"), reload=False)
        until(lambda: 14 <= fits("/mnt/x/jobs/old") <= 16)  # what was there counts too
        assert fits("/mnt/x") == 30 and feature("space")["state"] == "active"
        configure(quota("10MiB"))
        until(lambda: 4 <= fits("/mnt/x/jobs/old") <= 6)
        crash()
        assert fits("/mnt/x/jobs/old") == 30
        systemctl("start", "colod")
        until(lambda: 4 <= fits("/mnt/x/jobs/old") <= 6)
        configure(ETL)
        until(lambda: project() == 0 and fits("/mnt/x/jobs/old") == 30)
        configure(quota("10MiB"))
        until(project)
        sh("systemctl stop colod; rm -r /run/colod; colod --restore --all")  # as after a reboot
        assert sh("stat -c %a /mnt/x/jobs/old") == "2775"
        assert project() == 0 and fits("/mnt/x/jobs/old") == 30


@pytest.mark.guests(full=["v2"])
def test_an_admins_project_is_only_tightened_and_a_folder_without_quotas_is_refused(guest):
    with mounted("xfs", guest.spare_drive, "prjquota"):
        sh(
            "xfs_quota -xc 'project -sp /mnt/x/jobs 42' -c 'limit -p bhard=20m 42' /mnt/x; ln -s jobs /mnt/x/link"
        )
        configure(quota("10MiB"), reload=False)
        until(lambda: 4 <= fits("/mnt/x/jobs") <= 6)
        sh("mv /mnt/x/jobs /mnt/x/moved; systemctl stop colod; mv /mnt/x/moved /mnt/x/jobs")
        assert 14 <= fits("/mnt/x/jobs") <= 16
        systemctl("start", "colod")
        until(lambda: 4 <= fits("/mnt/x/jobs") <= 6)
        configure(quota("100MiB"))
        until(lambda: 14 <= fits("/mnt/x/jobs") <= 16)
        for folder, cause in (
            ("/mnt/x/link", "is a link to /mnt/x/jobs"),
            ("/mnt/x/absent", "No such file"),
            ("/srv", "/ does not enforce project quotas"),
            ("/run", "is on tmpfs"),
        ):
            configure(quota("10MiB", folder))
            until(lambda cause=cause: cause in feature("space")["reason"])
        assert feature("cpu")["state"] == "active" and "without project quotas" in sh(
            "colodctl doctor || true"
        )
        assert 14 <= fits("/mnt/x/jobs") <= 16 and sh("lsattr -dp /mnt/x/jobs").split()[0] == "42"


@pytest.mark.full
@pytest.mark.guests("v2", "old", "debian13-7")
def test_tuning_is_in_force_only_while_colod_acts(guest):
    names = (
        "watermark_scale_factor",
        "dirty_bytes",
        "dirty_ratio",
        "dirty_background_bytes",
        "dirty_background_ratio",
    )
    files = [Path("/proc/sys/vm", name) for name in names]
    files.append(Path("/sys/block", guest.spare_drive.name, "queue/nr_requests"))
    tuning = '[tuning]\nwatermark_percent = 2\ndirty_limit = "32MiB"\ndirty_background = "8MiB"\n'
    tuning += f'disks = [{{ device = "{guest.spare_drive}", queue_depth = 8 }}]\n'

    def values():
        return [int(file.read_text()) for file in files]

    before, tuned = values(), [200, 32 * MIB, 0, 8 * MIB, 0, 8]
    configure(ETL + tuning + "observe = true\n", reload=False)
    assert values() == before and feature("tuning")["state"] == "observing"
    configure(ETL + tuning)
    until(lambda: values() == tuned)
    call(DEFAULT_SOCKET, "POST", "/v1/pause", {})
    until(lambda: values() == before)
    call(DEFAULT_SOCKET, "POST", "/v1/resume")
    until(lambda: values() == tuned)
    files[0].write_text("77")  # the admin's word stands
    try:
        crash()
        assert values() == [77, *before[1:]]
    finally:
        files[0].write_text(str(before[0]))


@pytest.mark.guests(full=["v2", "v1", "debian13"])
def test_free_shows_a_groups_size_to_commands_and_units(units):
    def total(prefix=""):
        done = subprocess.run(f"{prefix} free -m", shell=True, capture_output=True, text=True)
        return done.stdout and int(done.stdout.split()[7]), done.stderr

    def of_unit():
        systemctl("restart", "crunch")
        return int(until(lambda: Path("/run/seen").read_text().split())[7])

    units.define(
        "crunch.service", "/bin/sh -c 'free -m >/run/seen; exec sleep 1000'", "ExecStartPre=rm -f /run/seen"
    )
    plain = '[groups.plain]\nqos = "BE"\nmemory_limit = "200MiB"\n'
    etl = ETL + 'memory_limit = "300MiB"\nunits = ["crunch"]\nallow_users = ["nobody"]\n'
    configure(plain + etl + "own_proc = true\n", reload=False)
    whole, run = total()[0], "colodctl run --group"
    until(lambda: "lxcfs is not running" in feature("own_proc")["reason"])
    seen, said = total(f"{run} etl --")
    assert seen == whole and "lxcfs is not running" in said and feature("cpu")["state"] == "active"
    seen, said = total(f"{run} plain --own-proc --")
    assert not seen and "lxcfs is not running" in said
    try:
        sh("colodctl drop-ins --install; systemctl daemon-reload")
        assert of_unit() == whole
        systemctl("start", "lxcfs")
        until(lambda: feature("own_proc")["state"] == "active")
        assert total(f"{run} etl --") == (300, "") and total(f"{run} plain --own-proc --") == (200, "")
        assert total(f"{run} plain --")[0] == whole == total()[0]
        assert "only root" in total(f"runuser -u nobody -- {shutil.which('colodctl')} run --group etl --")[1]
        assert "%Cpu" in sh(f"{run} etl -- top -bn1") and of_unit() == 300
        if kernel.V2:
            configure(plain + etl + '[groups.db]\nqos = "LSR"\ncpus = 1\nown_proc = true\n')
            until(lambda: sh(f"{run} db -- grep -c ^processor /proc/cpuinfo") == "1")
            sh("colodctl drop-ins --install; systemctl daemon-reload")
            assert of_unit() == whole
    finally:
        sh("systemctl stop crunch lxcfs; colodctl drop-ins --remove; systemctl daemon-reload")
    assert not Path("/etc/systemd/system/crunch.service.d").exists()
