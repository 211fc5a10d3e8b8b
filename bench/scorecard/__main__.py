"""Measures the headline figures, and writes docs/scorecard.md.

Each part's result is stored as it ends. A part that was measured on the present code is left out, so a run can be
stopped and taken up again.
"""

import argparse
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench.scorecard import page, store
from bench.scorecard.sections import PARTS, SECTIONS


def _arguments(argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="scripts/bench scorecard", description=__doc__)
    parser.add_argument(
        "only", nargs="*", metavar="PART", help="the parts whose names start so; default: all"
    )
    parser.add_argument(
        "--list", action="store_true", help="measure nothing: list the parts, and write the page"
    )
    parser.add_argument("--again", action="store_true", help="also those that were measured on this code")
    parser.add_argument("--results", type=Path, default=store.FOLDER, metavar="DIR")
    parser.add_argument("--page", type=Path, default=store.ROOT / "docs/scorecard.md", metavar="FILE")
    options = parser.parse_args(argv)
    for start in options.only:
        if not any(name.startswith(start) for name in PARTS):
            parser.error(f"no part starts with {start!r}; --list shows them")
    if not options.list and os.geteuid() != 0:
        parser.error("it needs root")
    return options, [name for name in PARTS if name.startswith(tuple(options.only) or "")]


def main(argv: Sequence[str] | None = None) -> None:
    options, chosen = _arguments(argv)
    stored = store.load(options.results)
    codes = {
        name: code for each in SECTIONS for code in [store.code_digest(each.benches)] for name in each.parts
    }
    done = {name for name, each in stored.items() if each.code == codes.get(name)}
    due = [] if options.list else [name for name in chosen if options.again or name not in done]
    for number, name in enumerate(due):
        left = sum(PARTS[each].minutes for each in due[number:])
        progress = (
            f"part {number + 1} of {len(due)}: {name}, about {PARTS[name].minutes} min; {left} min in all"
        )
        print(time.strftime("%T"), progress, file=sys.stderr, flush=True)
        store.save(options.results, name, store.stamp(codes[name])._replace(result=PARTS[name].measure()))
        stored = store.load(options.results)
        options.page.write_text(page.whole(SECTIONS, stored))
    options.page.write_text(page.whole(SECTIONS, stored))
    if options.list:
        for name in chosen:
            state = (
                "measured" if name in done else "measured on other code" if name in stored else "not measured"
            )
            print(f"{name:22}{PARTS[name].minutes:3} min  {state}")
    else:
        print(*(page.section(each, stored) for each in SECTIONS if each.parts.keys() & chosen), sep="\n")


if __name__ == "__main__":
    for sign in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(sign, signal.default_int_handler)  # so that a part cleans up
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("interrupted; the parts that had ended are stored")
