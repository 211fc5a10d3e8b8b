"""The times that `--since` and `--until` take."""

import json
import os
from datetime import datetime, time, timedelta, timezone
from pathlib import Path

import pytest

ZONE = timezone(timedelta(hours=3))
STATE = Path(__file__).parents[1] / "released" / "state"


def history(etc, *flags):
    arguments = ("history", "--json", "--state-dir", STATE, *flags)
    return etc.run("colodctl", *arguments, env=os.environ | {"TZ": "MSK-3"})


def span(etc, since, until):
    done = history(etc, "--since", since, "--until", until)
    assert done.returncode == 0, done.stderr
    reply = json.loads(done.stdout)
    return [datetime.fromtimestamp(reply[end], ZONE) for end in ("since", "until")]


@pytest.mark.parametrize(
    ("since", "until"),
    [
        ("yesterday 22:00", "Today 6:30"),
        ("10pm yesterday", "today at 6:30 AM"),
        ("yesterday 19:00 UTC", "today, 06:30:00 MSK"),
        ("{yesterday:%A} 22:00", "{today:%a %F} 6:30 +0300"),
        ("{yesterday:%b %d} 22:00:00", "{today:%Y/%m/%d} 06:30"),
    ],
)
def test_a_day_with_a_time_of_day(etc, since, until):
    today = datetime.now(ZONE).date()
    if "UTC" in since and today != datetime.now(timezone.utc).date():
        since = "today 19:00 UTC"
    days = {"today": today, "yesterday": today - timedelta(1)}
    assert span(etc, since.format(**days), until.format(**days)) == [
        datetime.combine(days["yesterday"], time(22), ZONE),
        datetime.combine(today, time(6, 30), ZONE),
    ]


def test_times_ago_as_other_tools_spell_them(etc):
    since, until = span(etc, "-3h", "an hour ago")
    assert (until - since).total_seconds() == pytest.approx(7200, abs=1)


@pytest.mark.parametrize(
    ("text", "hint"),
    [("01/02/2026 9:00", '"2026-02-01" or "2026-01-02"'), ("1 30min", '"1h 30min" or "130min"')],
)
def test_an_ambiguous_time_is_refused_with_its_readings(etc, text, hint):
    done = history(etc, "--since", text)
    assert done.returncode == 2 and hint in done.stderr
