"""The backend for sysctls and drives' queue depths."""

import os
from collections.abc import Iterator, Sequence

from colod.apply.journal import HostFileRecord
from colod.apply.kept import KeptBackend
from colod.control.tuning import QueueDepth, Sysctl
from colod.errors import ColodError
from colod.host.disks.devices import Devices
from colod.host.kernel import files
from colod.model.layout import Cgroup
from colod.model.status import Problem


class TuningBackend(KeptBackend):
    takes = (Sysctl, QueueDepth)
    records = HostFileRecord

    def sync(self, wanted: Sequence[Sysctl | QueueDepth]) -> list[Problem]:
        problems: list[Problem] = []
        values: dict[str, str | None] = {each.cgroup.path: None for each in self._journal.all(HostFileRecord)}
        for want in wanted:
            try:
                values |= dict.fromkeys(_files(want), str(want.value))
            except ColodError as error:
                problems.append(Problem(f"tuning.disks: {error.message}", "correct the device"))
        for file, text in values.items():
            try:
                self._set(file, text) if text else self._restore(file)
            except ColodError as error:
                problems.append(Problem(error.message, error.hint))
            except OSError as error:
                cause = f"cannot set {file} to {text or 'what it was'}: {error.strerror}"
                problems.append(Problem(cause, "choose a value that the kernel takes"))
        return problems

    def _set(self, file: str, text: str) -> None:
        now, record = files.read(file).strip(), self._journal.get(HostFileRecord, file)
        if record and now not in record.ours:
            hint = "set it in one place only; colod leaves it as it is"
            raise ColodError(f"something else has changed {file} to {now}", hint)
        if now != text:
            original = record.original if record else _original(file, now)
            self._journal.put(HostFileRecord(Cgroup(file), "", original, (now, text)))
            files.write(file, text)
            self._journal.put(HostFileRecord(Cgroup(file), "", original, (files.read(file).strip(),)))

    def _restore(self, file: str) -> None:
        if record := self._journal.get(HostFileRecord, file):
            if os.path.exists(file) and files.read(file).strip() in record.ours:
                files.write(*record.original)
            self._journal.drop(record)


def _files(want: Sysctl | QueueDepth) -> Iterator[str]:
    if isinstance(want, Sysctl):
        yield f"/proc/sys/vm/{want.name}"
        return
    devices = Devices()
    for key in devices.disks[devices.resolve(want.device).disk].drives:
        yield os.path.realpath(f"/sys/dev/block/{key}/queue/nr_requests")


def _original(file: str, text: str) -> tuple[str, str]:
    """A dirty limit is either a size or a ratio. Setting the one clears the other."""
    if file.endswith("_bytes") and text == "0":
        file = file.replace("_bytes", "_ratio")
        text = files.read(file).strip()
    return file, text
