"""The `colod-yarn` command line."""

import argparse
import signal
import sys
import time
from collections.abc import Sequence

import structlog

from colod import __version__
from colod.ctl.examples import example
from colod.daemon import logs
from colod.errors import ColodError, UsageError
from colod.text import printable
from colod.yarn import check, config, hook, sweep
from colod.yarn.bridge import Bridge
from colod.yarn.cluster import Cluster
from colod.yarn.node import Resizer
from colod.yarn.site import LAZY_PREEMPTION, Site, UnknownVariableError

Options = argparse.Namespace
_START_RETRY_SECONDS = 2.0

log = structlog.get_logger()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="colod-yarn",
        description="Makes a YARN NodeManager grow and shrink with the host's spare capacity.",
    )
    parser.add_argument("--config", metavar="FILE", help=f"default: {config.DEFAULT_FILE}, if it exists")
    parser.add_argument("--version", action="version", version=f"colod-yarn {__version__}")
    parser.set_defaults(act=_run)
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, act, text in (
        ("run", _run, "follow colod, in the foreground; the default"),
        ("check", _check, "name what would stop it from working, and print the lines to add"),
        ("release", _release, "give the node the size in yarn-site.xml again"),
        ("example", _example, "print the example config, the systemd unit, or the containers' hook"),
    ):
        command = commands.add_parser(name, help=text, description=text)
        command.add_argument(
            "--config", default=argparse.SUPPRESS, metavar="FILE", help="the bridge's config"
        )
        command.set_defaults(act=act)
    command.add_argument("file", choices=("config", "unit", "hook"))
    return parser


def _site_to_resize(settings: config.Settings) -> Site:
    site = Site(settings.conf_dir, sweep.java_properties())
    if others := site.other_resources():
        raise UsageError(
            f"resizing this node would take away its other resources: {', '.join(others)}",
            "use the bridge only on nodes that have just memory and vcores",
        )
    return site


def _await_cluster(settings: config.Settings) -> Cluster:
    """The site's files may take values from a NodeManager that has yet to start."""
    said = None
    while True:
        try:
            site = _site_to_resize(settings)
            if site.preempts_lazily():
                cause = "with lazy preemption, a smaller node ends no container"
                raise UsageError(cause, f"set {LAZY_PREEMPTION} to false")
            return Cluster(settings, site)
        except UnknownVariableError as error:
            if said != (said := str(error)):
                log.warning(f"waiting for the NodeManager: {error}")
        time.sleep(_START_RETRY_SECONDS)


def _run(options: Options) -> int:
    settings = config.load(options.config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cluster = _await_cluster(settings)
        log.info(f"colod-yarn {__version__} follows {settings.socket} for {cluster.nodemanager.url}")
        if cluster.mb_per_vcore and not settings.memory_per_vcore:
            log.warning(
                f"the scheduler ignores vcores, so each comes with {cluster.mb_per_vcore:.0f} MB at most"
            )
        Bridge(settings, cluster).run()
    except KeyboardInterrupt:
        log.info("stopping; the node keeps its size")
        return 0


def _check(options: Options) -> int:
    settings = config.load(options.config)
    findings = check.check(settings, Site(settings.conf_dir, sweep.java_properties()))
    print("\n".join(map(printable, check.report(findings))))
    return int(any(finding.level == check.PROBLEM for finding in findings))


def _release(options: Options) -> int:
    settings = config.load(options.config)
    site = _site_to_resize(settings)
    if site.sizes_itself():
        cause = "the NodeManager takes its size from the hardware, or from yarn.nodemanager.resource-type"
        raise ColodError(cause, "restart it instead")
    cluster = Cluster(settings, site)
    resizer = Resizer(cluster.resourcemanager, cluster.nodemanager.node_id(), cluster.scheduler())
    size = resizer.resize(resizer.read(), site.own_size())
    print(printable(f"{resizer.name} offers {size}"))
    if size != site.own_size().at_least(resizer.minimum):
        cause = "its containers hold more than its own size, which FairScheduler does not allow safely"
        raise ColodError(cause, "run this again when they have ended")
    return 0


def _example(options: Options) -> int:
    is_hook = options.file == "hook"
    sys.stdout.write(hook.script(config.load(options.config)) if is_hook else example(f"yarn-{options.file}"))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    writer = logs.configure(sys.stderr, verbose=False)
    try:
        return int(options.act(options))
    except ColodError as error:
        for each in error.each():
            print(f"colod-yarn: {printable(str(each))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    finally:
        writer.flush()
