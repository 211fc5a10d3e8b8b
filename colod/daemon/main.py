"""The `colod` command line."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import structlog

from colod import __version__
from colod.apply.journal import FolderQuotaRecord, Journal, ValueRecord
from colod.apply.quotas.backend import quota_journal
from colod.config import load
from colod.config.hooks import unusable_hooks
from colod.config.reader import Candidate, is_drop_in, load_daemon
from colod.config.schema import Daemon
from colod.daemon import logs
from colod.daemon.lock import exclusive, journal_folder
from colod.daemon.release import release_all
from colod.daemon.restore import restore
from colod.daemon.salvage import salvage
from colod.errors import ColodError
from colod.host.cores.sysfs import check_host
from colod.host.kernel import cpus, memory, syscalls
from colod.host.systemd.bus import Systemd
from colod.paths import DEFAULT_CONFIG
from colod.text import printable

log = structlog.get_logger()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="colod",
        description="Runs batch work in the capacity that this host's services leave idle. SIGHUP reloads.",
    )
    parser.add_argument("--config", default=DEFAULT_CONFIG, metavar="FILE", help="default: %(default)s")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--check", action="store_true", help="check the config and its drop-ins, then exit")
    action.add_argument("--dry-run", action="store_true", help="show each decision, and change nothing")
    action.add_argument("--restore", action="store_true", help="undo what a daemon that is gone has left")
    parser.add_argument(
        "--with",
        dest="candidates",
        action="append",
        metavar="FILE",
        help="with --check: merge this drop-in in, in place of an installed one of the same name",
    )
    parser.add_argument(
        "--as", dest="name", metavar="NAME", help="with --with: its name once it is installed"
    )
    parser.add_argument(
        "--all", action="store_true", help="with --restore: also release running jobs from standing settings"
    )
    parser.add_argument("--verbose", action="store_true", help="log every decision")
    parser.add_argument("--version", action="version", version=f"colod {__version__}")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.all and not options.restore:
        parser.error("--all goes only with --restore")
    candidate = _candidate(parser, options)
    writer = logs.configure(sys.stdout if options.dry_run else sys.stderr, options.verbose)
    try:
        if options.check:
            _check(options.config, candidate)
        elif options.restore:
            _restore_alone(load_daemon(options.config), options.all)
        else:
            _serve(options.config, options.dry_run)
    except ColodError as error:
        writer.flush()
        for each in error.each():
            print(f"colod: {printable(str(each))}", file=sys.stderr)
        return error.exit_status
    finally:
        writer.flush()
    return 0


def _candidate(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Candidate | None:
    if options.candidates is None:
        if options.name is not None:
            parser.error("--as goes only with --with")
        return None
    if not options.check:
        parser.error("--with goes only with --check")
    if len(options.candidates) > 1 or not options.candidates[0]:
        parser.error("--with takes one file")
    file = Path(options.candidates[0])
    if options.name is None:
        return Candidate(file, file.name)
    if not is_drop_in(name := Path(options.name).name):
        parser.error("--as: a drop-in's name ends in .toml, and does not start with a dot")
    return Candidate(file, name)


def _check(path: str, candidate: Candidate | None) -> None:
    config = load(path, cpus.present(), memory.meminfo().usable, check_host, hooks=True, candidate=candidate)
    checked = f"{path} with {candidate.file}" if candidate else path
    print(printable(f"{checked}: OK, with {len(config.groups)} groups"))


def _serve(path: str, dry_run: bool) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    syscalls.use_one_heap()
    config = load(path, cpus.present(), memory.meminfo().usable, check_host)
    for flaw in unusable_hooks(config):  # No reason to leave services unprotected: it may be installed later.
        log.warning("a hook cannot be run", key=".".join(flaw.key), cause=str(flaw), remedy=flaw.hint)
    from colod.daemon.app import App  # Most of the start-up time, which --check and --restore are spared.

    systemd, folder = Systemd(), journal_folder(config.daemon.socket)
    if dry_run:
        App(path, config, Journal(folder, load=False), systemd, dry_run=True).run()
        return
    _require_root()
    with exclusive(config.daemon.socket):
        journal = Journal(folder)
        salvage(config.daemon, journal, systemd)
        app = App(path, config, journal, systemd, dry_run=False)
        try:
            app.run()
        finally:
            journal.sealed = True
            _restore(config.daemon, Journal(folder), Systemd())


def _restore_alone(daemon: Daemon, everything: bool) -> None:
    _require_root()
    folder = journal_folder(daemon.socket)
    if not (folder.exists() or quota_journal(daemon.state_dir).all(FolderQuotaRecord)):
        log.info("nothing to undo", journal=str(folder))
        return
    with exclusive(daemon.socket):
        _restore(daemon, Journal(folder), Systemd(), everything)


def _restore(daemon: Daemon, journal: Journal, systemd: Systemd, everything: bool = False) -> None:
    if problems := (release_all if everything else restore)(daemon, journal, systemd):
        raise ColodError(
            f"could not undo everything: {'; '.join(problems[:5])}",
            f"run `colod --restore{' --all' * everything}` again",
        )
    if any(record.standing is not None for record in journal.all(ValueRecord)):
        log.info(
            "colod's ceilings are removed; running batch jobs keep their standing limits until `--restore --all`"
        )
    else:
        log.info("all limits that colod set are removed")


def _require_root() -> None:
    if os.geteuid() != 0:
        raise ColodError("changing cgroups needs root", "use sudo; --check and --dry-run work without it")
