"""The undo journal: a folder with one small JSON file for each thing that colod has changed.

A damaged file costs only its own record. An update overwrites the file in place with one write, so it
cannot be torn by a kill and needs no free space: a ceiling keeps moving on a full disk.
"""

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import structlog

from colod.errors import ColodError
from colod.host.kernel.boot import boot_id
from colod.model.layout import Cgroup
from colod.storage import replace_file

FORMAT_VERSION = 1
_BLOCK = 1024

log = structlog.get_logger()


class JournalError(ColodError):
    """An undo record could not be stored, so the change must not be made."""


class Record(msgspec.Struct, frozen=True, tag_field="kind"):
    cgroup: Cgroup
    name: str  # tells apart the records of one kind for one cgroup


class ValueRecord(Record, frozen=True, tag="value"):
    """A cgroup setting. Its texts are as the kernel shows them."""

    inode: int  # in the setting's own hierarchy
    original: str
    ours: tuple[str, ...]  # what it may read as if nobody else has changed it
    standing: str | None = None  # what stays after a stop, while the cgroup holds processes


class PropertyRecord(Record, frozen=True, tag="property"):
    """A runtime property of a unit."""

    signature: str
    original: Any
    ours: tuple[Any, ...]
    drop_in: str | None  # the file that systemd writes for it, unless that file was there before


class TasksRecord(Record, frozen=True, tag="tasks"):
    """An idle class on a cgroup's threads: SCHED_IDLE, or an I/O class if the name starts with "io"."""

    policies: dict[int, int]  # by thread, for those that had another than the default


class ScoreRecord(Record, frozen=True, tag="score"):
    """`oom_score_adj` on a cgroup's processes."""

    score: int
    usual: int  # what they had before, and what those that were forked since would have had
    originals: dict[int, int]  # by process, for those that had another


class FreezeRecord(Record, frozen=True, tag="freeze"):
    """A job that colod has frozen."""


class TopRecord(Record, frozen=True, tag="top"):
    """A top-level cgroup that colod made. The name is the driver's."""


class ControllerRecord(Record, frozen=True, tag="controller"):
    """A v2 controller that colod switched on at the root."""


class JobRecord(Record, frozen=True, tag="job"):
    """Processes that colod moved."""

    origin: dict[str, str]  # where they came from, by hierarchy
    rules: str = ""  # a digest of the rules that matched them
    unannounced: bool = False  # its cgroup was made without systemd, which may not know of it yet
    label: str = ""  # what its owner calls it
    ends_with: Cgroup | None = None  # the unit that they came from, if its end is theirs
    invocation: str = ""  # the id of that unit's run
    part_of: str = ""  # the cgroup of the job whose work they are
    part_of_run: int = 0  # its inode, if that job is a unit
    whole_unit: bool = False  # they are all of a unit that runs in the wrong slice
    program: str = ""  # what `colodctl run` was about to start


class MirrorRecord(Record, frozen=True, tag="mirror"):
    """Another scheduler's cgroup, which colod made in more hierarchies."""

    origin: dict[str, str]  # where its processes came from, in each of those


class AdoptionRecord(Record, frozen=True, tag="adoption"):
    """A service that belongs to a group because its main process joined that."""

    group: str
    pid: int  # 0 once that process has ended, and left the service running
    started: int
    invocation: str
    rules: str = ""  # a digest of the rules that matched the process
    label: str = ""


class FailureRecord(Record, frozen=True, tag="failure"):
    """The runtime drop-in that makes one run of an evicted service end as failed."""


class LinkRecord(Record, frozen=True, tag="link"):
    """Filters on a network link, and the devices that they send to. Any part may be missing."""

    namespace: int
    index: int
    link: str
    handle: int  # of colod's filters
    clsact: bool = False  # colod adds that qdisc too
    devices: tuple[str, ...] = ()
    stripped: bool = False  # only the clsact is left


class NetClassRecord(Record, frozen=True, tag="net_class"):
    """A cgroup that colod made in the net_cls hierarchy."""


class QuotaRecord(Record, frozen=True, tag="quota"):
    """What systemd last gave as the CPU quota of a unit that has a burst, in microseconds."""

    per_second: int
    period: int


class ResctrlRecord(Record, frozen=True, tag="resctrl"):
    """A resctrl group that colod made. The path is its whole directory's."""


class PinsRecord(Record, frozen=True, tag="pins"):
    """The affinity that threads chose for themselves, while their cpusets may change."""

    scope: str  # the cgroup whose threads are looked at
    without: str  # the one below it whose threads are not
    online: str  # the CPUs at the last look: for BE's record, those of its cpuset
    settled: bool  # False while cpusets may be changing
    pins: dict[int, tuple[int, str, str]]  # by thread: its start, the CPUs that it chose, those that it has


class MasksRecord(Record, frozen=True, tag="masks"):
    """The CPUs of interrupts, workqueues and kernel threads: the original, then what each may read as."""

    masks: dict[str, tuple[str, ...]]


class SystemCpusetRecord(Record, frozen=True, tag="shelter"):
    """The cpuset that colod made for the root cgroup's processes."""


class CookieRecord(Record, frozen=True, tag="cookie"):
    """BE's core-scheduling cookie. The threads that got it had none."""

    cookie: int


class ContainersRecord(Record, frozen=True, tag="containers"):
    """Containers' own v1 limits, while a change of properties may have systemd remove their cgroups."""

    limits: dict[str, dict[str, dict[str, str]]]  # by hierarchy, path and setting


class HostFileRecord(Record, frozen=True, tag="host_file"):
    """A sysctl or a drive's setting. The path is its file's."""

    original: tuple[str, str]  # the file to write, which may be its counterpart, and the text
    ours: tuple[str, ...]


class FolderQuotaRecord(Record, frozen=True, tag="folder_quota"):
    """The limit of a folder's project. The path is the folder's."""

    device: str
    project: int
    original: int  # KiB; 0 for none
    ours: tuple[int, ...]
    labelled: bool  # False until all of the folder is in the project


R = TypeVar("R", bound=Record)


class _Header(msgspec.Struct):
    version: int
    boot: str


class _File(_Header):
    record: (
        ValueRecord
        | PropertyRecord
        | TasksRecord
        | TopRecord
        | ControllerRecord
        | JobRecord
        | MirrorRecord
        | AdoptionRecord
        | FailureRecord
        | ScoreRecord
        | FreezeRecord
        | PinsRecord
        | MasksRecord
        | SystemCpusetRecord
        | CookieRecord
        | ContainersRecord
        | LinkRecord
        | NetClassRecord
        | QuotaRecord
        | ResctrlRecord
        | HostFileRecord
        | FolderQuotaRecord
    )


class Journal:
    def __init__(self, folder: Path, load: bool = True, lasting: bool = False) -> None:
        """A `lasting` one is for changes that outlive a reboot."""
        self._folder = folder
        self.sealed = False  # once set, a thread that outlasts the stop can change nothing more
        self._boot = "" if lasting else boot_id()
        self._records: dict[tuple[type[Record], str, str], Record] = {}
        self._lock = threading.Lock()
        self.damaged: set[str] = set()  # the names of the files that were dropped as damaged
        for file in sorted(folder.glob("*")) if load else ():
            self._load(file)

    def _load(self, file: Path) -> None:
        try:
            data = file.read_bytes()
            header = msgspec.json.decode(data, type=_Header)
            if header.version > FORMAT_VERSION:
                raise ColodError(
                    f"{file} is from a newer colod", "run that version's `colod --restore` first"
                )
            record = msgspec.json.decode(data, type=_File).record
        except OSError as error:
            log.warning("cannot read an undo record; it stays", file=str(file), cause=error.strerror)
            return
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            if file.suffix == ".json":
                self.damaged.add(file.name)
                log.warning("dropped a damaged undo record", file=str(file), cause=str(error))
        else:
            if header.boot == self._boot and file.suffix == ".json":
                self._records[_key(record)] = record
                return
        with suppress(OSError):
            file.unlink()

    def get(self, kind: type[R], path: str, name: str = "") -> R | None:
        record = self._records.get((kind, path, name))
        return record if isinstance(record, kind) else None

    def all(self, kind: type[R]) -> list[R]:
        with self._lock:
            return [record for record in self._records.values() if isinstance(record, kind)]

    def put(self, record: Record) -> None:
        """Stores a record, or raises JournalError."""
        if self.sealed:
            raise JournalError("colod is stopping")
        key = _key(record)
        if self._records.get(key) == record:
            return
        try:
            data = msgspec.json.encode({"version": FORMAT_VERSION, "boot": self._boot, "record": record})
            self._store(self._file(record), data.ljust(-(-len(data) // _BLOCK) * _BLOCK))
        except (OSError, UnicodeError) as error:
            cause = f"cannot write the undo journal in {self._folder}: {getattr(error, 'strerror', error)}"
            raise JournalError(
                cause, "free space there; colod changes nothing that it could not undo"
            ) from None
        with self._lock:
            self._records[key] = record

    def drop(self, record: Record) -> None:
        with self._lock:
            self._records.pop(_key(record), None)
        self._file(record).unlink(missing_ok=True)

    def lost(self, record: Record) -> bool:
        """Whether a damaged file was that of this kind of record, for this cgroup and name."""
        return self._file(record).name in self.damaged

    def close(self) -> None:
        """Removes the folder if nothing is left to undo."""
        with suppress(OSError):
            self._folder.rmdir()

    def _file(self, record: Record) -> Path:
        digest = hashlib.sha256(os.fsencode(f"{record.cgroup.path}\0{record.name}")).hexdigest()[:32]
        return self._folder / f"{record.__struct_config__.tag}-{digest}.json"

    def _store(self, file: Path, data: bytes) -> None:
        with suppress(FileNotFoundError), open(file, "r+b", buffering=0) as stream:
            if os.fstat(stream.fileno()).st_size == len(data) == _BLOCK:
                stream.write(data)
                return
        if not os.path.isdir(self._folder):
            self._folder.mkdir(mode=0o700, exist_ok=True)
        replace_file(file, data)


def _key(record: Record) -> tuple[type[Record], str, str]:
    return type(record), record.cgroup.path, record.name
