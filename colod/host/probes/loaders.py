"""The two ways to get the probes into the kernel. Both block, so neither runs on the loop."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from colod.host.probes import layout
from colod.host.probes.backend import Unavailable
from colod.host.probes.ebpf import Loaded
from colod.host.probes.libbpf import BpfObject
from colod.host.probes.maps import possible_cpus

SOURCES = Path(__file__).parent / "bpf"
COMPILED = SOURCES / "core.bpf.o"
KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")
# The distribution's bcc imports only in the distribution's Python. -I keeps PyPI's unrelated `bcc` away.
BCC_HELPER = ["/usr/bin/python3", "-I", str(Path(__file__).with_name("bcc_helper.py"))]
BCC_SECONDS = 180.0


def load_core() -> Loaded:
    if not KERNEL_BTF.exists():
        raise Unavailable("the kernel has no BTF")
    if not COMPILED.exists():
        raise Unavailable(f"{COMPILED.name} is missing: install colod with pip, which compiles it")
    try:
        with BpfObject(COMPILED, {"cpus": max(possible_cpus()) + 1}) as bpf, ExitStack() as on_failure:
            loaded = Loaded({}, [])
            on_failure.callback(loaded.close)
            loaded.maps.update((name, bpf.map_fd(name)) for name in layout.SHARED_MAPS)
            loaded.links.extend(map(bpf.attach, layout.SCHEDULER_PROBES))
            for pair in layout.OPTIONAL_PROBES:
                with suppress(OSError):  # a kernel without compaction, say
                    loaded.links.extend(map(bpf.attach, pair))
            on_failure.pop_all()
            return loaded
    except OSError as error:
        raise Unavailable(error.strerror) from error


def load_bcc() -> Loaded:
    """The helper compiles and attaches, passes its descriptors here, and exits, which frees its memory."""
    request = {
        "sources": str(SOURCES),
        "cpus": max(possible_cpus()) + 1,
        "maps": layout.SHARED_MAPS,
        "required": layout.SCHEDULER_PROBES,
        "optional": layout.OPTIONAL_PROBES,
    }
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, theirs, tempfile.TemporaryFile() as output:
        try:
            argv = [*BCC_HELPER, msgspec.json.encode(request).decode()]
            helper = subprocess.run(
                argv, stdin=theirs.fileno(), stdout=output, stderr=output, timeout=BCC_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise Unavailable(f"its helper did not finish in {BCC_SECONDS:g} s") from error
        except OSError as error:
            raise Unavailable(f"cannot start {BCC_HELPER[0]}: {error.strerror}") from error
        ours.setblocking(False)
        try:
            _, fds, _, _ = socket.recv_fds(ours, 1, 64)
        except BlockingIOError:
            output.seek(0)
            said = output.read().decode(errors="replace").strip().splitlines()
            reason = said[-1][:300] if said else f"its helper exited with status {helper.returncode}"
            raise Unavailable(reason) from None
    for fd in fds:
        os.set_inheritable(fd, False)
    return Loaded(dict(zip(layout.SHARED_MAPS, fds, strict=False)), fds[len(layout.SHARED_MAPS) :])
