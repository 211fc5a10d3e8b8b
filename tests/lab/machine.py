"""Starts a job in a freshly booted guest.

Each guest really boots only once. Its memory and root drive are saved at the moment when it asks for a job,
and every start restores that moment, which takes a fraction of the time. A guest with NVMe boots each time.
"""

import codecs
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.lab import LabError
from tests.lab.cache import cached
from tests.lab.guests import Guest
from tests.lab.image import image
from tests.lab.payload import DRIVE_SIZE, GUEST_CHECKOUT, GUEST_VENV, venv_drive, write_checkout_drive
from tests.lab.qemu import PROGRAM, Qemu, drive, hardware
from tests.lab.tools import call

BOOT_SECONDS = 600
# A boot takes about 20 s. Under emulation it can stall, idle and silent, so a slow first one is made again.
FIRST_BOOT_SECONDS = 150
STATUS_MARK = b"\0colod lab: exit status "

# The status follows the output down one pipe, so none is lost, and no process left behind can delay it.
JOB = """\
cd {checkout}
cp .lab/bin/* /usr/local/bin
echo started >&3
exec </dev/null > >(cat >&3) 2>&1 3>&-
(PATH={venv}/bin:$PATH; exec {command})
status=$?
{afterwards}
printf '\\0colod lab: exit status %d\\n' $status
sleep infinity
"""


class Job:
    """A command that runs in a guest. Its output and errors go to `show` as they arrive."""

    def __init__(self, qemu: Qemu, outbox: str, show: Callable[[str], object]) -> None:
        self.qemu = qemu
        self.outbox = outbox
        self.status: int | None = None
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def wait(self, seconds: float | None, doing: str, until: Callable[[], object] = lambda: False) -> None:
        """Pass output on until the command has ended or the condition holds."""

        def over() -> bool:
            self._pass_output_on()
            return self.status is not None or bool(until())

        self.qemu.wait(over, seconds, doing)

    def _pass_output_on(self) -> None:
        pending = self.qemu.received["job"]
        output, nul, rest = pending.rpartition(b"\0")
        if (nul + rest).startswith(STATUS_MARK):
            if b"\n" in rest:
                self.status = int(rest.partition(b"\n")[0].split()[-1])
        elif not nul or not STATUS_MARK.startswith(nul + rest):
            output = pending[:]
        del pending[: len(output)]
        if output:
            self._show(self._decoder.decode(output))


def prepare(guest: Guest) -> None:
    """Build what the guest's first start would."""
    base = image(guest.system)
    venv_drive(guest.system)
    if not guest.nvme:
        _booted(guest, base, hardware(guest, base))


@contextmanager
def start(
    guest: Guest, command: Sequence[str], show: Callable[[str], object], afterwards: str = ""
) -> Iterator[Job]:
    """Run a command as root in the guest's copy of the checkout, then the shell code `afterwards`.

    The guest is destroyed when the block ends.
    """
    base = image(guest.system)
    arguments = hardware(guest, base)
    script = JOB.format(
        checkout=GUEST_CHECKOUT, venv=GUEST_VENV, command=shlex.join(command), afterwards=afterwards
    )
    with ExitStack() as stack:
        blank = _blank_drives(stack, "checkout", "spare", "outbox")
        write_checkout_drive(blank["checkout"], script, guest.system, _java_folders(guest))
        drives = _other_drives(guest, blank | {"venv": str(venv_drive(guest.system))})
        if guest.nvme:
            arguments += drive("root", base / "root.img", "format=raw,snapshot=on") + drives
            qemu = stack.enter_context(Qemu(guest.name, arguments))
            qemu.wait(lambda: b"ready\n" in qemu.received["job"], BOOT_SECONDS, "booting")
        else:
            booted = _booted(guest, base, arguments)
            memory = stack.enter_context((booted / "memory").open("rb")).fileno()
            arguments += drive("root", booted / "root.qcow2", "format=qcow2,snapshot=on") + drives
            qemu = stack.enter_context(Qemu(guest.name, [*arguments, "-incoming", f"fd:{memory}"], (memory,)))
        _start_job(qemu)
        yield Job(qemu, blank["outbox"], show)


def _java_folders(guest: Guest) -> dict[str, Path]:
    if not guest.java:
        return {}
    from tests.yarn.jars import java_folders  # the rest of the lab needs nothing from the tests

    return java_folders()


def _start_job(qemu: Qemu) -> None:
    # A line sent before the machine is restored would be lost.
    deadline = time.monotonic() + BOOT_SECONDS
    while "running" not in _ask_monitor(qemu, "info status"):
        if time.monotonic() > deadline:
            raise qemu.error("could not be restored")
        time.sleep(0.05)
    qemu.send("job", f"{time.time():.3f}")
    qemu.wait(lambda: b"started\n" in qemu.received["job"], BOOT_SECONDS, "starting its job")
    qemu.received["job"][:] = qemu.received["job"].partition(b"started\n")[2]


def _booted(guest: Guest, base: Path, arguments: list[str]) -> Path:
    """A directory with the `memory` and the `root.qcow2` of this guest while it waits for a job."""

    def boot(target: Path, seconds: float) -> None:
        print(f"lab: booting guest {guest.name} for the first time", file=sys.stderr, flush=True)
        root = target / "root.qcow2"
        call("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base / "root.img", root)
        with ExitStack() as stack:
            drives = drive("root", root, "format=qcow2")
            drives += _other_drives(guest, _blank_drives(stack, "checkout", "spare", "outbox", "venv"))
            qemu = stack.enter_context(Qemu(guest.name, arguments + drives))
            qemu.wait(lambda: b"ready\n" in qemu.received["job"], seconds, "booting")
            _ask_monitor(qemu, "migrate_set_parameter max-bandwidth 100G")
            memory = stack.enter_context((target / "memory").open("wb"))
            _ask_monitor(qemu, f'migrate "exec:cat >{_path_of(memory.fileno())}"')
            if "status: completed" not in (answer := _ask_monitor(qemu, "info migrate")):
                raise qemu.error(f"could not be saved: {answer}")

    def build(target: Path) -> None:
        try:
            boot(target, FIRST_BOOT_SECONDS)
        except LabError as error:
            print(f"lab: {error}", file=sys.stderr, flush=True)
            boot(target, BOOT_SECONDS)

    # A saved machine fits only the very image that it booted from, and the same emulated hardware.
    lab = [Path(__file__).with_name(name).read_bytes() for name in ("machine.py", "qemu.py")]
    inputs = (arguments, (base / "root.img").stat().st_mtime_ns, call(PROGRAM, "--version"), lab)
    return cached("booted", inputs, build)


def _ask_monitor(qemu: Qemu, command: str) -> str:
    answer = qemu.received["monitor"]
    qemu.wait(lambda: answer.endswith(b"(qemu) "), BOOT_SECONDS, "starting")
    answer.clear()
    qemu.send("monitor", command)
    qemu.wait(lambda: answer.endswith(b"(qemu) "), BOOT_SECONDS, f"answering {command!r}")
    return answer.decode().partition("\n")[2]


def _blank_drives(stack: ExitStack, *names: str) -> dict[str, str]:
    """Paths to sparse files without names, which cannot be left behind."""
    paths = {}
    for name in names:
        file = stack.enter_context(tempfile.TemporaryFile(dir="/var/tmp"))  # noqa: SIM115
        file.truncate(DRIVE_SIZE)
        paths[name] = _path_of(file.fileno())
    return paths


def _path_of(descriptor: int) -> str:
    return f"{Path('/proc/self').resolve()}/fd/{descriptor}"


def _other_drives(guest: Guest, paths: dict[str, str]) -> list[str]:
    """In a fixed order, since a restored machine must find each drive in the slot where it was."""
    return [
        argument
        for name, path in sorted(paths.items())
        for argument in drive(
            name,
            path,
            "format=raw,snapshot=on" if name == "venv" else "format=raw,cache=unsafe",
            guest.nvme and name == "spare",
        )
    ]
