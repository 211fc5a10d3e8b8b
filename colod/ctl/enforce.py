"""`colodctl enforce` and `colodctl observe`: from observing, to holding batch work back, to ending jobs."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from colod.config import Config, Group, load, switches
from colod.ctl.client import NotRunningError, call
from colod.ctl.drafts import draft_of
from colod.errors import ColodError
from colod.host.cores.sysfs import check_host
from colod.host.kernel import cpus, memory

# Each feature's new `observe`, in the order in which to write them.
Changes = dict[str, bool]


def _enforce_limits(config: Config) -> Changes:
    tables = {name: getattr(config, name) for name in switches.features() if name != "evict"}
    changes = {name: False for name, table in tables.items() if table.enabled and table.observe}
    # [evict] may be free to act and still end nothing, as long as the features that call for it observe.
    would_arm = config.evict.acts and not config.memory.acts and changes.keys() & {"cpu", "memory"}
    return {"evict": True} | changes if would_arm else changes


def _enforce_evictions(config: Config) -> Changes:
    if not config.evict.enabled:
        raise ColodError("eviction is disabled in the config", "set enabled = true in [evict]")
    needed = "memory" if config.memory.enabled else "cpu"
    if getattr(config, needed).observe:
        cause = f"[{needed}] only observes, and jobs are ended only when holding them back is not enough"
        raise ColodError(cause, "run `colodctl enforce limits` first")
    return {"evict": False} if config.evict.observe else {}


def _observe_evictions(config: Config) -> Changes:
    return {} if config.evict.observe else {"evict": True}


def _observe_all(config: Config) -> Changes:
    acting = (name for name in switches.features() if not getattr(config, name).observe)
    return _observe_evictions(config) | dict.fromkeys(acting, True)


_STEPS: dict[tuple[str, str | None], Callable[[Config], Changes]] = {
    ("enforce", "limits"): _enforce_limits,
    ("enforce", "evictions"): _enforce_evictions,
    ("observe", "evictions"): _observe_evictions,
    ("observe", None): _observe_all,
}


def switch(command: str, what: str | None, main: Path, socket: str | None, dry_run: bool) -> list[str]:
    """Returns what to tell the operator. Without a `socket`, the config's own is used."""
    step = _STEPS[command, what]
    with _locked(main):
        config = load(
            main, cpus.present(), memory.meminfo().usable, check_host, hooks=step is _enforce_evictions
        )
        changes = step(config)
        changes = {
            name: observe
            for name, observe in changes.items()
            if name not in switches.FOLLOWERS or switches.is_set(main, name)
        }
        edits = switches.edits(main, changes)
        lines = [*_changed(changes, edits, dry_run), *_outcome(config, changes, dry_run)]
        if dry_run:
            return [*lines, "This was a dry run, so nothing has changed."]
        with ExitStack() as undo:
            for file, data in edits.items():
                undo.callback(_write, file, _write(file, data))
            # Also with no edit: the daemon may not have read the files since someone else changed them.
            running = _reload(socket or config.daemon.socket)
            undo.pop_all()
    return [*lines, *running]


@contextmanager
def _locked(main: Path) -> Iterator[None]:
    """Two of these commands at once would each act on what the other is changing."""
    with ExitStack() as held:
        try:
            folder = os.open(main.parent, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ColodError(f"another command has locked {main.parent}", "try again") from None
        except OSError as error:
            raise ColodError(f"{main.parent}: {error.strerror}", "name the config with --config") from None
        yield


def _write(file: Path, data: bytes | None) -> bytes | None:
    """Returns what the file held. None stands for no file."""
    try:
        target = file.resolve()
        before = target.read_bytes() if target.exists() else None
        if data is None:
            target.unlink()
        else:
            with draft_of(target, data) as draft:
                draft.replace(target)
    except OSError as error:
        hint = "use sudo" if isinstance(error, PermissionError) else "set the `observe` keys by other means"
        raise ColodError(f"cannot write {file}: {error.strerror}", hint) from None
    return before


def _reload(socket: str) -> list[str]:
    try:
        call(socket, "POST", "/v1/reload")
    except NotRunningError:
        return ["colod is not running. This applies once it starts."]
    except ColodError as error:
        cause = f"colod did not reload, so the config is left as it was: {error.message}"
        raise ColodError(cause, error.hint) from None
    with suppress(ColodError, IndexError):  # its own words name its config, which could be another
        return [f"colod {call(socket, 'GET', '/v1/events?kind=reload&limit=1')['events'][0]['message']}."]
    return ["colod reloaded its config."]


def _changed(changes: Changes, edits: Mapping[Path, bytes], dry_run: bool) -> Iterator[str]:
    if not changes:
        yield "The config needs no change."
        return
    for value in (False, True):
        if names := [name for name, observe in changes.items() if observe is value]:
            yield f"{'Would set' if dry_run else 'Set'} observe = {str(value).lower()} for {', '.join(names)}."
    yield f"{'Would change' if dry_run else 'Changed'} {', '.join(map(str, edits))}."


def _outcome(config: Config, changes: Changes, dry_run: bool) -> Iterator[str]:
    def acts(name: str) -> bool:
        table = getattr(config, name)
        return bool(table.enabled and not changes.get(name, table.observe))

    groups = config.be_groups()
    if not any(acts(name) for name in switches.features() if name not in switches.FOLLOWERS):
        yield "Every feature only observes. Next: `colodctl enforce limits` holds batch work back."
    elif not groups:
        yield "There is no BE group, so no work is held back or ended."
    elif not acts("evict"):
        yield "Batch work is held back in these groups:"
        yield from (f"  {name}: {_members(name, group)}" for name, group in groups.items())
        next_step = " To allow that: `colodctl enforce evictions`." * config.evict.enabled
        yield f"colod evicts no job.{next_step}"
    else:
        if endable := {name: group for name, group in groups.items() if not group.evict_exempt}:
            yield f"Jobs of these groups {'could' if dry_run else 'can'} be ended:"
            yield from (f"  {name}: {_members(name, group)}" for name, group in endable.items())
        if exempt := [name for name in groups if name not in endable]:
            yield f"Held back, but exempt from eviction: {', '.join(exempt)}."
        yield "`evict_exempt = true` spares a group, and `colodctl observe evictions` spares all."


def _members(name: str, group: Group) -> str:
    found = list(group.units)
    for kind, rules in (("processes", group.match), ("containers", group.containers)):
        for rule in rules:
            fields = ((field, getattr(rule, field)) for field in rule.__struct_fields__)
            found.append(
                f"{kind} with {' and '.join(f'{field} {value}' for field, value in fields if value)}"
            )
    if group.cgroups:
        found.append(f"the cgroups {', '.join(group.cgroups)}")
    if group.manager.user:
        found.append(f"the jobs that {group.manager.user} registers")
    return ", ".join(found) or f"what `colodctl run --group {name}` starts"
