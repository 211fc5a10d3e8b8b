"""Writes the proposal as TOML. No I/O. A name reaches it only quoted, or escaped inside a comment."""

import glob
import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from colod.config import Qos
from colod.config.keys import UNIT, USER
from colod.config.switches import features
from colod.core.readings.links import Link
from colod.ctl.init.sorting import Workload
from colod.text import printable, size_text

_MOST_GROUPS = 50
_WIDTH = 100
_HEAD = """\
# Proposed by `colodctl init` from what was running. Each class is a guess, so read it before use.
# colod.toml(5) describes every key, and `colod --check` checks the whole config.
#
# Every feature only observes: it decides and records, and holds nothing back. Watch it with
# `colodctl top` and `colodctl events`. Then `colodctl enforce limits` holds batch work (BE) back
# for the services (LS), and `colodctl enforce evictions` also lets colod end BE jobs.
"""
_BATCH = """
# A BE group may get almost no CPU, disk or network for as long as the services are busy. Uncomment
# one only if its work can wait. Leave out what a service depends on, such as WAL shipping.
#
# A database dump does most of its work inside the database server, where it counts as LS. Making
# the dump BE holds back only the client, and keeps its snapshot and locks for longer. What helps
# is to dump from a replica, or to limit the rate: `pg_basebackup --max-rate`, `pg_dump | pv -L`.

# Filled by `colodctl run --group batch -- COMMAND`.
[groups.batch]
qos = "BE"\
"""
_ABOUT = {
    "cpu": "Gives BE the idle class, and a ceiling while it harms a service.",
    "probes": "While this observes, [cpu] shows its fixed threshold. Set it to false first to preview feedback.",
    "latency": "Times the services' requests. Acting, it also finds and holds the jobs that slow them.",
    "memory": "Protects the services' memory, and moves a ceiling on BE's.",
    "evict": "Ends BE jobs when memory runs out.",
    "io": "Gives BE the disk bandwidth that services leave.",
    "space": "Holds a batch job that is about to fill a filesystem which a service writes to.",
    "tuning": "Sets the host's watermarks, dirty limits and queue depths, once you give a value.",
    "net": "Gives BE the network bandwidth that services leave.",
    "burst": "Lets a group with cpu_burst = true exceed its CPU quota in bursts.",
    "resctrl": "Divides the L3 cache and memory bandwidth, once a class is given a share.",
    "vendor": "Sets the extra cgroup files of Alibaba Cloud Linux, Anolis and openEuler.",
}


def proposal(
    workloads: list[Workload],
    links: Mapping[str, Link | None],
    systemd: bool,
    notes: list[str],
    sockets: Sequence[str] = (),
) -> str:
    lines = [_HEAD.rstrip(), *(line for note in notes for line in ["#", *_comment(note)])]
    for name in features():
        lines += ["", *_comment(_ABOUT.get(name, "")), f"[{name}]", "observe = true"]
        if name == "net":
            lines += _rates(links)
    if sockets:
        lines += [
            "",
            "[containers]",
            f"sockets = [{', '.join(_quoted(printable(path)) for path in sockets)}]",
        ]
    lines.append(_BATCH)
    taken = {"batch"}
    for workload in sorted(workloads[:_MOST_GROUPS], key=lambda w: (w.qos is None, w.qos is Qos.BE)):
        lines += ["", *_group(workload, _free_name(workload.name, taken), systemd)]
    if left := workloads[_MOST_GROUPS:]:
        lines += ["", *_comment(f"These quieter ones are left out: {', '.join(w.name for w in left)}.")]
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    return textwrap.wrap(
        printable(text), _WIDTH, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _rates(links: Mapping[str, Link | None]) -> list[str]:
    slow = [name for name, link in links.items() if link and not link.speed]
    if not slow:
        return []
    rate = ', egress = "1Gbit"'
    entries = ", ".join(f"{{ name = {_quoted(printable(name))}{rate * (name in slow)} }}" for name in links)
    advice = f"BE is not shaped on {', '.join(slow)}, which reports no speed. Put the real rate here:"
    return [*_comment(advice), f"# interfaces = [{entries}]"]


def _free_name(wanted: str, taken: set[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", wanted).strip("-_")[:40] or "group"
    names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 2))
    name = next(name for name in names if name not in taken)
    taken.add(name)
    return name


def _group(workload: Workload, name: str, systemd: bool) -> Iterator[str]:
    first = workload.processes[0]
    who = first.holder.job_name if first.holder else workload.unit or f"{first.name}, run by {first.user}"
    yield from _comment(
        f"{who} ({workload.cores:.2f} cores, {size_text(workload.memory)}): {workload.evidence}."
    )
    if first.holder and first.holder.uid and workload.qos is not Qos.BE:
        yield "# It is rootless, so it can only be BE, and no group is proposed."
        return
    rootless = first.holder and first.holder.uid  # its user could pick a name that root's container has
    by_rule = not (workload.unit or workload.container)
    live = workload.sure and not rootless and not (by_rule and (systemd or workload.qos is Qos.BE))
    if (selector := _selector(workload, exact=live and workload.qos is Qos.BE)) is None:
        yield "# No rule is proposed, because its name cannot be read or cannot be written here."
        return
    body = [f"[groups.{name}]", f'qos = "{workload.qos or Qos.LS}"', selector]
    if workload.qos and by_rule:
        yield "# This rule takes every run of that program by that user, whatever its priority."
    if rootless:
        body.append(f"allow_users = [{rootless}]")
    if workload.qos is Qos.BE:
        body.append("evict_exempt = true  # delete this line if colod may end its jobs")
    yield from body if live else (f"# {line}" for line in body)


def _selector(workload: Workload, exact: bool) -> str | None:
    """`exact` names only the instances of a template that were seen, since others may have another priority."""
    first = workload.processes[0]
    if workload.container:
        return f"containers = [{{ name = {_quoted(workload.container)} }}]"
    try:
        if workload.unit:
            units = sorted({seen.unit or "" for seen in workload.processes}) if exact else [workload.unit]
            return f"units = [{', '.join(_quoted(UNIT.parse(unit)) for unit in units)}]"
        fields = {"user": USER.parse(first.user), "exe": glob.escape(first.exe or "")}
    except ValueError:
        return None
    if first.name != fields["exe"].rpartition("/")[2][:15]:  # an interpreter runs many programs
        fields["name"] = glob.escape(first.name) + "*" * (len(first.name) == 15)
    if not all(text and text.isprintable() and text == text.strip() for text in fields.values()):
        return None
    return f"match = [{{ {', '.join(f'{key} = {_quoted(text)}' for key, text in fields.items())} }}]"
