"""Disk load, and the kernel's view of disk limits. For guests only."""

import math
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import kernel

_V1_FILES = {"rbps": "read_bps", "wbps": "write_bps", "riops": "read_iops", "wiops": "write_iops"}


def sh(script):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, f"{script}: {done.stderr}"
    return done.stdout.strip()


@contextmanager
def prepared(script, undo):
    sh(script)
    try:
        yield
    finally:
        sh(undo)


@contextmanager
def ext4(drive, options):
    sh(f"mkfs.ext4 -qF -E nodiscard,assume_storage_prezeroed=1 {drive} 1G")
    with prepared(f"mount --mkdir -o {options} {drive} /mnt/x", f"umount /mnt/x; wipefs -qa {drive}"):
        yield "/mnt/x"


def key(node):
    number = os.stat(node).st_rdev
    return f"{os.major(number)}:{os.minor(number)}"


def _file(path, field):
    name = "io.max" if kernel.V2 else f"blkio.throttle.{_V1_FILES[field]}_device"
    return kernel.directory("blkio", path) / name


def limit(path, node, field):
    """A cgroup's own limit on a device. `field` is spelled as in `io.max`."""
    for device, *words in map(str.split, _file(path, field).read_text().splitlines()):
        if device == key(node):
            value = dict(word.split("=") for word in words)[field] if kernel.V2 else words[0]
            return math.inf if value == "max" else int(value)
    return math.inf


def set_limit(path, node, field, value):
    _file(path, field).write_text(f"{key(node)} {field}={value}" if kernel.V2 else f"{key(node)} {value}")


def limits(path, node):
    return {field: value for field in _V1_FILES if (value := limit(path, node, field)) < math.inf}


def fio(target, *options):
    common = ["--name=load", "--thread", "--time_based", "--runtime=1000", "--output=/dev/null"]
    return ["fio", f"--filename={target}", *common, *options]


def random_reads(node, depth, *options):
    return fio(node, "--rw=randread", "--direct=1", "--ioengine=libaio", f"--iodepth={depth}", *options)


def reader(node, size):
    return ["dd", f"if={node}", "of=/dev/null", f"bs={size}", "iflag=direct", "status=none"]


def writer(target, size):
    return ["dd", "if=/dev/zero", f"of={target}", f"bs={size}", "oflag=direct", "status=none"]


def moved(pid):
    """The bytes that a process has read from disks and written to them."""
    counters = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(counters["read_bytes"]) + int(counters["write_bytes"])


def device_stat(node):
    """An NVMe drive with several paths counts its requests on those."""
    folder = Path(f"/sys/dev/block/{key(node)}").resolve()
    paths = Path("/sys/block").glob(folder.name.replace("n1", "c*n1")) if "nvme" in folder.name else [folder]
    rows = [map(int, (path / "stat").read_text().split()) for path in paths]
    return list(map(sum, zip(*rows, strict=True)))


def rates(read_counters, seconds):
    """How fast each of a list of counters grows."""
    before, start = read_counters(), time.monotonic()
    time.sleep(seconds)
    after, elapsed = read_counters(), time.monotonic() - start
    return [(b - a) / elapsed for a, b in zip(before, after, strict=True)]


def byte_rates(processes, seconds):
    return rates(lambda: [moved(process.pid) for process in processes], seconds)
