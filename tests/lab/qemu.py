"""One QEMU process: the hardware that it emulates, and the sockets that lead into it."""

import os
import re
import selectors
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from tests.lab import LabError
from tests.lab.guests import NAME_PARAMETER, OWN_KERNEL, Guest
from tests.lab.kernel import own_kernel
from tests.lab.tools import tail

PROGRAM = "qemu-system-x86_64"
PORTS = ("job", "reports")
LAYOUT_PARAMETERS = {
    "v2": "systemd.unified_cgroup_hierarchy=1",
    "hybrid": "systemd.unified_cgroup_hierarchy=0",
    "v1": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1",
}
# An emulated clock looks unstable on a busy host, and the kernel would fall back to a far slower one.
KERNEL_PARAMETERS = (
    "console=ttyS0 loglevel=4 panic=-1 systemd.show_status=error tsc=reliable no_timer_check "
    "mitigations=off init_on_alloc=0 cryptomgr.notests"
)


def hardware(guest: Guest, image: Path) -> list[str]:
    """QEMU's arguments for everything but the drives and the sockets."""
    parameters = f"{KERNEL_PARAMETERS} {LAYOUT_PARAMETERS[guest.layout]} {NAME_PARAMETER}={guest.name}"
    arguments = [
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"),
        *_processor(guest),
        *("-smp", f"{guest.cpus},sockets={guest.sockets},cores={guest.cores},threads={guest.threads}"),
        *("-m", f"{guest.memory_mib}M"),
        *_boot_files(guest, image),
        *("-append", f"{parameters} {guest.parameters}"),
        *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci,max_ports=4"),
    ]
    if guest.nodes > 1:
        for node in range(guest.nodes):
            arguments += [
                *("-object", f"memory-backend-ram,id=ram{node},size={guest.memory_mib // guest.nodes}M"),
                *("-numa", f"node,nodeid={node},memdev=ram{node}"),
                *("-numa", f"cpu,node-id={node},socket-id={node}"),
            ]
    return arguments


def _boot_files(guest: Guest, image: Path) -> list[str]:
    if guest.kernel == OWN_KERNEL:  # it has its drivers built in, so any initrd will do
        return ["-kernel", str(own_kernel()), "-initrd", f"{image}/initrd-6.1"]
    return ["-kernel", f"{image}/vmlinux-{guest.kernel}", "-initrd", f"{image}/initrd-{guest.kernel}"]


def _cpu_flags() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())


def has_kvm() -> bool:
    # /dev/kvm can exist on a CPU that cannot virtualize.
    return bool(_cpu_flags() & {"vmx", "svm"}) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _processor(guest: Guest) -> list[str]:
    if has_kvm():
        return ["-accel", "kvm", "-cpu", "host,topoext=on" if "svm" in _cpu_flags() else "host"]
    # An Intel model, for SMT, and an old one, because wide vector instructions are slow to emulate.
    # A kernel that cannot load recipe/patch_twice.c is safe from that fault only with one thread.
    threads = "single" if guest.kernel in ("5.10", OWN_KERNEL) else "multi"
    return ["-accel", f"tcg,thread={threads}", "-cpu", "Nehalem"]


def drive(name: str, file: Path | str, options: str, nvme: bool = False) -> list[str]:
    """Arguments for a drive that the guest finds as /dev/disk/by-id/virtio-NAME, or else by NVMe."""
    escaped = str(file).replace(",", ",,")
    devices = [f"virtio-blk-pci,drive={name},serial={name}"]
    if nvme:
        controllers = [f"nvme,serial={name},subsys=shared"] * 2
        devices = ["nvme-subsys,id=shared", *controllers, f"nvme-ns,drive={name},shared=on"]
    return [
        *("-drive", f"if=none,id={name},file={escaped},{options}"),
        *(argument for device in devices for argument in ("-device", device)),
    ]


class Qemu:
    """A running machine. `received` holds what has arrived on its console, its monitor and each port."""

    def __init__(self, name: str, arguments: list[str], pass_fds: tuple[int, ...] = ()) -> None:
        self.name = name
        pairs = {channel: socket.socketpair() for channel in ("console", "monitor", *PORTS)}
        self._sockets = {channel: ours for channel, (ours, _) in pairs.items()}
        self.received = {channel: bytearray() for channel in pairs}
        self._selector = selectors.DefaultSelector()
        # The kernel kills QEMU when the thread that started it ends, however it ends.
        command = ["setpriv", "--pdeathsig=KILL", PROGRAM, *arguments]
        for channel, (ours, theirs) in pairs.items():
            self._selector.register(ours, selectors.EVENT_READ, channel)
            command += ["-chardev", f"socket,id={channel},fd={theirs.fileno()}"]
        for port in PORTS:
            command += ["-device", f"virtserialport,chardev={port},name={port}"]
        command += ["-serial", "chardev:console", "-mon", "chardev=monitor"]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=pairs["console"][1],
            stderr=subprocess.STDOUT,
            pass_fds=[*pass_fds, *(theirs.fileno() for _, theirs in pairs.values())],
            start_new_session=True,
        )
        for _, theirs in pairs.values():
            theirs.close()

    def __enter__(self) -> "Qemu":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._selector.close()
        for ours in self._sockets.values():
            ours.close()

    def send(self, channel: str, line: str) -> None:
        try:
            self._sockets[channel].sendall(f"{line}\n".encode())
        except ConnectionError:
            self.wait(lambda: False, 10, "starting")

    def wait(self, condition: Callable[[], object], seconds: float | None, doing: str) -> None:
        """Receive until the condition holds. Raise LabError if the machine or the time ends first."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while not condition():
            if not self._selector.get_map():
                raise self.error(f"died while {doing} (QEMU's exit status: {self._process.wait()})")
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                raise self.error(f"hung: still {doing} after {seconds:g} s")
            for key, _ in self._selector.select(left):
                self._receive(key.data)

    def _receive(self, channel: str) -> None:
        try:
            data = self._sockets[channel].recv(1 << 16)
        except ConnectionResetError:
            data = b""
        self.received[channel] += data
        if not data:
            self._selector.unregister(self._sockets[channel])

    def error(self, problem: str) -> LabError:
        console = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self.received["console"].decode(errors="replace"))
        return LabError(f"guest {self.name} {problem}\n--- end of its console ---\n{tail(console, 60)}")
