"""Run by the system's Python, not imported: loads the probes with bcc and hands them to the daemon.

The request is JSON in the first argument. The descriptors go back through the socket on standard input.
"""

import json
import os
import socket
import sys
from pathlib import Path
from typing import Any


def compile_probes(sources: Path, cpus: int) -> Any:
    try:
        from bcc import BPF
    except ImportError:
        sys.exit("bcc is not installed (Debian: python3-bpfcc)")
    text = (sources / "bcc.c").read_text()
    for header in ("layout.h", "logic.h"):  # bcc rewrites only the main file
        text = text.replace(f'#include "{header}"', (sources / header).read_text())
    # A task's state was renamed in Linux 5.14, and distributions carry the change back.
    for field in ("__state", "state"):
        try:
            return BPF(text=text, cflags=[f"-DPOSSIBLE_CPUS={cpus}", f"-DSTATE_FIELD={field}", "-w"])
        except Exception:  # bcc raises nothing narrower
            continue
    sys.exit(f"bcc cannot compile the probes; it needs the headers of Linux {os.uname().release}")


def attach(bpf: Any, point: str) -> int:
    bpf.attach_raw_tracepoint(tp=point.encode(), fn_name=f"on_{point}".encode())
    return int(bpf.raw_tracepoint_fds[point.encode()])


def main() -> None:
    os.nice(19)
    request = json.loads(sys.argv[1])
    bpf = compile_probes(Path(request["sources"]), request["cpus"])
    fds = [bpf[name.encode()].map_fd for name in request["maps"]]
    fds += [attach(bpf, point) for point in request["required"]]
    for pair in request["optional"]:
        try:
            for point in pair:
                fds.append(attach(bpf, point))
        except Exception:
            continue
    socket.send_fds(socket.socket(fileno=0), [b"\0"], fds)


if __name__ == "__main__":
    main()
