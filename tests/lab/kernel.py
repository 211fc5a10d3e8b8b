"""A small kernel from Debian's source, with the options that Red Hat's have and Debian's lack."""

import os
import shutil
import sys
from pathlib import Path

from tests.lab import LabError
from tests.lab.cache import cached
from tests.lab.tools import call

OPTIONS = """
SCHED_CORE RT_GROUP_SCHED 64BIT SMP SCHED_SMT SCHED_MC NUMA ACPI PCI PCI_MSI HYPERVISOR_GUEST PVH
HIGH_RES_TIMERS NO_HZ_IDLE HZ_250 PREEMPT_VOLUNTARY BINFMT_ELF BINFMT_SCRIPT BLK_DEV_INITRD DEVTMPFS TMPFS
TMPFS_XATTR TMPFS_POSIX_ACL EXT4_FS AUTOFS_FS INOTIFY_USER SYSVIPC POSIX_MQUEUE SECCOMP SWAP PROC_CHILDREN
TTY SERIAL_8250 SERIAL_8250_CONSOLE HW_RANDOM HW_RANDOM_VIRTIO BLK_DEV VIRTIO_MENU VIRTIO_PCI VIRTIO_BLK
VIRTIO_CONSOLE NET UNIX INET CONNECTOR PROC_EVENTS BPF_SYSCALL CGROUPS CGROUP_SCHED FAIR_GROUP_SCHED
CFS_BANDWIDTH CGROUP_CPUACCT CPUSETS CGROUP_FREEZER CGROUP_PIDS CGROUP_PERF CGROUP_BPF CGROUP_DEVICE MEMCG
BLK_CGROUP BLK_DEV_THROTTLING PSI DEBUG_KERNEL SCHEDSTATS TASKSTATS TASK_XACCT TASK_IO_ACCOUNTING NET_NS
PID_NS UTS_NS IPC_NS IKCONFIG IKCONFIG_PROC
"""


def own_kernel() -> Path:
    return cached("kernel", OPTIONS, _build) / "vmlinux"


def _build(target: Path) -> None:
    if not (sources := sorted(Path("/usr/src").glob("linux-source-*.tar.xz"))):
        raise LabError("Debian's linux-source is missing; `scripts/setup full` installs it")
    print("lab: building a kernel, which takes about ten minutes", file=sys.stderr, flush=True)
    tree = target / "tree"
    tree.mkdir()
    call("tar", "-xf", sources[0], "-C", tree, "--strip-components=1")
    wanted = [f"CONFIG_{name}=y" for name in OPTIONS.split()]
    (tree / "wanted").write_text("\n".join([*wanted, ""]))
    make = ("make", "-C", tree, "CC=/usr/bin/gcc", "HOSTCC=/usr/bin/gcc")  # Debian's compiler, for its source
    call(*make, "KCONFIG_ALLCONFIG=wanted", "allnoconfig")
    if missing := set(wanted) - set((tree / ".config").read_text().split()):
        raise LabError(f"the kernel's config did not take {', '.join(sorted(missing))}")
    call("setpriv", "--pdeathsig=KILL", *make, f"-j{os.cpu_count()}", "vmlinux")
    (tree / "vmlinux").rename(target / "vmlinux")
    shutil.rmtree(tree)
