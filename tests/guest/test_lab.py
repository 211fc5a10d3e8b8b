"""Each guest is what the table says, and has what the other tests rely on."""

import os
import platform
import subprocess
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.guests("v2", "v1", full=["hybrid", "v2-6.12", "v2-big", "v1-big"])

SYSTEM = Path("/sys/devices/system")


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_systemd_booted_it_without_a_failed_unit():
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    assert output("systemctl", "is-system-running") == "running", output("systemctl", "--failed")
    assert output("systemctl", "is-active", "dbus", "redis-server").split() == ["active", "inactive"]
    assert os.geteuid() == 0


def test_cgroup_layout(guest):
    mounts = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    unified = [path for path, kind in mounts.items() if kind == "cgroup2"]
    legacy = {Path(path).name for path, kind in mounts.items() if kind == "cgroup"}
    assert unified == {"v2": ["/sys/fs/cgroup"], "hybrid": ["/sys/fs/cgroup/unified"], "v1": []}[guest.layout]
    if guest.layout == "v2":
        assert not legacy
    else:
        assert legacy >= {"cpu,cpuacct", "cpuset", "memory", "blkio", "freezer", "pids"}


def test_kernel_has_btf_and_headers(guest):
    assert platform.release().startswith(f"{guest.kernel}.")
    assert Path("/sys/kernel/btf/vmlinux").exists()
    assert Path("/lib/modules", platform.release(), "build/include").is_dir()


def test_processors(guest):
    def distinct(name):
        return len({path.read_text() for path in SYSTEM.glob(f"cpu/cpu[0-9]*/topology/{name}")})

    assert len(os.sched_getaffinity(0)) == guest.cpus
    assert distinct("physical_package_id") == guest.sockets
    assert distinct("thread_siblings_list") == guest.sockets * guest.cores
    assert len({path.read_text() for path in SYSTEM.glob("node/node*/cpulist")}) == guest.nodes


def test_memory(guest):
    assert 0.85 * guest.memory_mib < psutil.virtual_memory().total >> 20 <= guest.memory_mib
    assert Path("/proc/swaps").read_text().splitlines()[1:] == []


def test_the_kernel_writes_its_patches_twice():
    assert "[patch_twice]" in Path("/sys/kernel/tracing/enabled_functions").read_text()


def test_there_is_no_network_card():
    assert not list(Path("/sys/class/net").glob("*/device"))


def test_the_spare_drive_can_be_swap(guest):
    subprocess.run(["mkswap", guest.spare_drive], check=True)
    subprocess.run(["swapon", guest.spare_drive], check=True)
    try:
        assert psutil.swap_memory().total > 1 << 30
    finally:
        subprocess.run(["swapoff", guest.spare_drive], check=True)
        subprocess.run(["wipefs", "--all", guest.spare_drive], check=True)


@pytest.mark.parametrize("command", ["colod", "colodctl"])
def test_commands_use_the_checkout(command):
    interpreter = Path("/usr/local/bin", command).read_text().splitlines()[0].removeprefix("#!")
    found = output(interpreter, "-I", "-c", "import colod; print(colod.__file__)")
    assert Path(found) == Path(__file__).parents[2] / "colod/__init__.py"
