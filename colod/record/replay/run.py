"""Replays a range of the history under a config, and says what the result cannot show."""

from typing import Any

from colod.config import Config
from colod.record.history import records
from colod.record.history.reader import Reader
from colod.record.history.times import Range
from colod.record.replay.evictions import Spells
from colod.record.replay.player import Player
from colod.record.replay.track import Stage

# CgroupControllers remember, so they are first run over this much of what came before the range.
WARM_UP_SECONDS = 600.0
_MOST_NAMED = 5
_ALWAYS = (
    "How the work would have answered. Use, waits and stalls are those that arose under the recorded decisions, "
    "so this shows neither the latency nor the throughput to expect.",
    "The effect of standing settings and fixed limits, how a ceiling is divided among groups and CPUs, "
    "the slowdown budget's trials and holds, CPU burst and resctrl.",
)
_BY_RESOURCE = {
    "memory": "Harm under the recorded memory.stall_percent and refault_rate, and other amounts of protected cache. "
    "A replayed eviction frees nothing, so only the first job of each shortage is named.",
    "disk": "What a disk could do beyond what was tried. An entry of io.disks counts only if it names the disk "
    "as the recorded config did, or as /dev/NAME.",
}
_UNRECORDED = {
    "memory": (
        "memory",
        "Memory and its evictions: they are sampled only while that feature is on and BE has a job.",
    ),
    "io": ("disk", "Disks: one is sampled only while that feature is on and BE uses it."),
    "net": ("link", "Links: one is sampled only while colod's filter is on it."),
}


def replay(reader: Reader, config: Config, span: Range) -> dict[str, Any]:
    stage = Stage(span.since)
    evictions, since = Spells(config, stage), span.since - WARM_UP_SECONDS
    run, player = None, Player(config, stage, evictions)
    setups: list[records.Setup] = []
    first = last = None
    for header, rows in reader.blocks("inputs", since, span.until):
        if header.run != run:  # the daemon started anew, and so do its controllers
            run, player = header.run, Player(config, stage, evictions)
        stage.origin, inputs = header.origin, []
        for row in rows:
            if not since <= (now := header.origin + row.at) <= span.until:
                continue
            if isinstance(row, records.Setup):
                row.at = 0.0  # each block repeats it, and only then are the repeats equal
                if now <= span.since:
                    setups = [row]
                elif row not in setups:
                    setups.append(row)
                continue
            if isinstance(row, records.Tick) and now >= span.since:
                first, last = first or now, now
            inputs.append(row)
        player.play(inputs)
    ceilings = [track.summary() for track in stage.tracks.values() if track.seconds]
    compared = evictions.summary()
    _note_limits(config, stage, setups, {ceiling["resource"] for ceiling in ceilings})
    return {
        "since": first and round(first, 1),
        "until": last and round(last, 1),
        "ceilings": ceilings,
        "evictions": compared,
        "cannot_know": [*_ALWAYS, *stage.unknowns],
    }


def _note_limits(config: Config, stage: Stage, setups: list[records.Setup], resources: set[str]) -> None:
    for resource, what in _BY_RESOURCE.items():
        if resource in resources:
            stage.cannot_know(what)
    for feature, (resource, what) in _UNRECORDED.items():
        if getattr(config, feature).enabled and resource not in resources:
            stage.cannot_know(what)
    classes = {name: str(group.qos) for name, group in config.groups.items()}
    changed = sorted({name for setup in setups for name, _ in setup.groups.items() ^ classes.items()})
    if changed:
        names = ", ".join(changed[:_MOST_NAMED]) + (" and more" if len(changed) > _MOST_NAMED else "")
        stage.cannot_know(f"The effect of adding, removing or reclassing {names}: work counts where it ran.")
    if observed := sorted({feature for setup in setups for feature in setup.observed}):
        stage.cannot_know(
            f"The effect of the recorded decisions of {', '.join(observed)}, which only observed: "
            "nothing answered them, so they may be harsher than when enforced."
        )
