"""Compiles eBPF programs as an operator would."""

import re
import subprocess
import tempfile
from pathlib import Path

from colod.ctl.examples import example

# What is in here reaches the guests.
FOR_GUESTS = Path(__file__).parents[2] / "build/lab"
HEADERS = '#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\nchar licence[] SEC("license") = "GPL";\n'
# Run by `bpftool prog run`, it keeps a CPU in the kernel for six seconds.
_SPIN = """
static long wait(__u32 index, __u64 *until) { return bpf_ktime_get_ns() > *until; }
static long again(__u32 index, __u64 *until) { return bpf_loop(1 << 20, wait, until, 0) < 1 << 20; }
SEC("xdp") int spin(void *packet) {
    __u64 until = bpf_ktime_get_ns() + 6000000000;
    bpf_loop(1 << 20, again, &until, 0);
    return XDP_PASS;
}
"""


def compiled(source, target):
    """With the very command that the example gives."""
    command = re.search(r"clang -.*", example("program"))[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "commands.c").write_text(source)
        subprocess.run(command, shell=True, cwd=folder, check=True)
        target.write_bytes(Path(folder, "commands.o").read_bytes())
    return target


def compile_for_guests():
    FOR_GUESTS.mkdir(parents=True, exist_ok=True)
    compiled(example("program"), FOR_GUESTS / "commands.o")
    compiled(HEADERS + _SPIN, FOR_GUESTS / "spin.o")
