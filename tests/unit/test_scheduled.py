"""Which group a timer's unit goes to between runs, and whose jobs cron has."""

import pytest

from colod.config.keys import UNIT, UNIT_OR_TIMER
from colod.ctl.crontabs import cron_service, jobs_by_user
from colod.ctl.init.scheduled import cron_groups
from colod.groups.members.timers import cgroup_path
from colod.groups.members.units import claim_units
from colod.model.layout import Cgroup
from colod.model.timers import Timer


@pytest.mark.parametrize(
    ("slice_name", "unit", "path"),
    [
        ("system.slice", "a-b.service", "/system.slice/a-b.service"),
        (r"system-a\x2db.slice", "a-b@1.service", r"/system.slice/system-a\x2db.slice/a-b@1.service"),
        ("-.slice", "a.service", "/a.service"),
        ("io.slice", "_a.service", "/_io.slice/__a.service"),
    ],
)
def test_a_units_cgroup_follows_from_its_slice(slice_name, unit, path):
    assert cgroup_path(slice_name, unit) == path


def test_a_timer_may_be_managed_but_not_taken_from():
    assert UNIT_OR_TIMER.parse("backup-*.Timer") == "backup-*.timer"
    assert UNIT_OR_TIMER.parse("backup") == "backup.service"
    for kind, text in ((UNIT, "backup.timer"), (UNIT_OR_TIMER, "a/b.timer"), (UNIT_OR_TIMER, "a.socket")):
        with pytest.raises(ValueError):
            kind.parse(text)


def test_a_timers_unit_has_one_group_whether_or_not_it_runs(read_config):
    config = read_config(
        '[groups.all]\nqos = "BE"\nunits = ["*.timer", "none.timer"]\n[groups.web]\nqos = "LS"\nunits = ["renew"]\n'
    )
    homes = {"all": "/be.slice/be-all.slice", "web": "/ls.slice/ls-web.slice"}
    timers = [
        Timer("nightly.timer", "dump.service", "/system.slice/dump.service", True),
        Timer("renew.timer", "renew.service", "/system.slice/renew.service", True),
        Timer("sliced.timer", "sliced.service", "/be.slice/be-all.slice/sliced.service", True),
    ]
    for running in ({}, {timer.unit: Cgroup(timer.path, timer.unit, inode=7) for timer in timers}):
        claims, timed = claim_units(config, running, {}, homes, [], timers)
        held, other = (claims.in_place, timed.dormant) if running else (timed.dormant, claims.in_place)
        assert [(c.unit, c.be) for c in held["all"] + held["web"]] == [
            ("dump.service", True),
            ("renew.service", False),
        ]
        assert not any(other.values())
        assert timed.timers == {"all": [timers[0], timers[2]], "web": [timers[1]]}
        assert claims.notes == {
            "web": [],
            "all": [
                "no timer that starts a service matches none.timer",
                "renew.service belongs to group web, which claims it first",
            ],
        }


def test_crontabs_give_their_users_and_a_proposal_that_can_be_used(tmp_path, read_config):
    for name, text in {
        "etc/crontab": "SHELL=/bin/sh\n# 1 1 * * * nobody x\n17 *\t* * *\troot\tcd /\n",
        "etc/cron.d/app": 'MAILTO = a b c d e f\n*/5 1-3 * jan mon etl load\n @daily we"b x\n\n',
        "etc/cron.d/app.dpkg-old": "* * * * * old x\n",
        "var/spool/cron/crontabs/etl": "# mine\n0 0 * * * secret --now\n",
        "var/spool/cron/crontabs/idle": "# nothing\n",
        "lib/systemd/system/crond.service": "",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "lib/systemd/system/cron.service").symlink_to("crond.service")
    jobs = jobs_by_user(tmp_path)
    assert jobs == {"etl": 2, "root": 1, 'we"b': 1}

    lines = list(cron_groups(jobs | {"a\nb": 1}, [cron_service(tmp_path)], {"cron-etl"}))
    assert read_config("\n".join(lines)).groups == {}
    groups = read_config("\n".join(line[2:] for line in lines if "[" in line or " = " in line)).groups
    assert {name: (group.match[0].user, group.take_from) for name, group in groups.items()} == {
        "cron-etl_": ("etl", ("crond.service",)),
        "cron-we-b": ('we"b', ("crond.service",)),
    }
