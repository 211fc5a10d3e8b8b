"""Says whose a job is and what it runs, also once it has ended. Never its arguments."""

import pwd
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from colod.apply.context import Context
from colod.apply.journal import JobRecord
from colod.host.kernel import process
from colod.host.kernel.cmdline import CmdlineReader
from colod.host.process_facts import LiveFacts
from colod.model.layout import Job
from colod.worker import Worker

# Programs that only start another. Its name says more.
_SHELLS = {"bash", "busybox", "dash", "sh", "zsh"}
_SWITCHERS = {"runuser", "su", "sudo"}
_PREFIXES = {"chronic", "colodctl", "env", "flock", "ionice", "nice", "nohup", "setsid", "time", "timeout"}
_WRAPPERS = _SHELLS | _SWITCHERS | _PREFIXES | {"run-parts", "tini", "xargs"}
_MOST_READ = 64
_LOOKUP_SECONDS = 0.5


class Identity(NamedTuple):
    user: str | None = None
    program: str | None = None
    pid: int | None = None

    @property
    def provisional(self) -> bool:
        """The job may not have started its real work yet."""
        return self.program is None or self.program in _WRAPPERS or self.program.startswith("(")


def fields(job: Job, identity: Identity) -> dict[str, Any]:
    """What each event about a job's end says of it."""
    return {"job": job.name, "group": job.group, "name": job.label or None, **identity._asdict()}


def in_words(job: Job, identity: Identity) -> str:
    parts = (job.label and f'"{job.label}"', identity.program, identity.user and f"user {identity.user}")
    details = ", ".join(filter(None, parts))
    return f"{job.name}{f' ({details})' * bool(details)} of group {job.group}"


class Identities:
    """Any thread may ask."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._cmdlines = CmdlineReader()
        self._users = _UserNames()
        self._known: dict[Job, Identity] = {}

    def of(self, job: Job, parts: tuple[Job, ...] = ()) -> Identity:
        """As it is now, or else as it was last seen."""
        before = self._known.get(job, Identity())
        found = self.read(job, parts)
        self._known[job] = (
            before if found.provisional and (found.pid is None or not before.provisional) else found
        )
        return self._known[job]

    def last(self, job: Job) -> Identity:
        return self._known.get(job, Identity())

    def keep_only(self, jobs: set[Job]) -> None:
        for job in set(self._known) - jobs:
            self._known.pop(job, None)

    def read(self, job: Job, parts: tuple[Job, ...] = ()) -> Identity:
        primary, found = self._context.cgroups.primary, []
        for pid in [pid for each in (job, *parts) for pid in primary.pids(each.cgroup.path)][:_MOST_READ]:
            with suppress(OSError):
                found.append(process.identify(pid))
        for oldest in sorted(found, key=lambda each: (each.comm in _WRAPPERS, each.started, each.pid)):
            with suppress(OSError):
                facts = LiveFacts(oldest, self._cmdlines)
                user, program = self._users.of(facts.uid), oldest.comm
                with suppress(OSError):
                    program = facts.name
                record = self._context.journal.get(JobRecord, job.cgroup.path)
                # `colodctl run` may not have become its command yet.
                return Identity(
                    user, record.program if record and program == "colodctl" else program, oldest.pid
                )
        return Identity()


class _UserNames:
    """The user database may be a remote one, which an eviction must not wait for."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._worker = Worker("user names")

    def of(self, uid: int) -> str:
        if uid not in self._names:
            self._names[uid] = str(uid)
            self._worker.submit(partial(self._look_up, uid), uid)
            self._worker.wait(_LOOKUP_SECONDS)
        return self._names[uid]

    def _look_up(self, uid: int) -> None:
        with suppress(KeyError):
            self._names[uid] = pwd.getpwuid(uid).pw_name
