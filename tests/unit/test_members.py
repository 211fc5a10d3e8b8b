"""Which group gets a process, and who may ask."""

import os
import threading
import time
from types import SimpleNamespace

import pytest

from colod.config import Group, Qos
from colod.errors import DeniedError
from colod.groups.members.admission import admit
from colod.groups.members.rules import Rules, may_take
from colod.host.cgroups.mounts import parse_mounts
from colod.host.kernel.cmdline import MAX_READERS, CmdlineReader
from colod.model.layout import Cgroup, GroupLayout, HostState, Layout

CONFIG = """
[groups.all]
qos = "BE"
match = [{ name = "*" }]
exclude = [{ name = "sshd" }, { user = "ops", cmdline = '--keep\\b' }]
allow_users = ["ops"]
[groups.db]
qos = "LS"
match = [{ user = "db", exe = "/bin/post*" }]
allow_users = ["ops"]
"""
UIDS = {"db": 70, "ops": 71}


@pytest.mark.parametrize(
    ("facts", "inherited", "owner"),
    [
        ({}, None, "all"),
        ({"name": "sshd"}, None, None),
        ({"name": "sshd"}, "all", None),
        ({"uid": 71, "cmdline": "x --keep"}, None, None),
        ({"cmdline": "x --keep"}, None, "all"),
        ({"exe": "/usr/bin/postgres"}, None, "all"),
        ({"uid": 70, "exe": "/usr/bin/postgres"}, "all", "db"),
        ({}, "db", "db"),
    ],
)
def test_fields_are_anded_exclusions_win_and_the_more_protected_group_claims(
    read_config, facts, inherited, owner
):
    rules = Rules(read_config(CONFIG), UIDS, {"/bin/post*": "/usr/bin/post*"})
    process = SimpleNamespace(**{"uid": 1000, "exe": "/usr/bin/x", "name": "x", "cmdline": "x"} | facts)
    assert rules.owner(process, inherited, lambda _: True) == owner


def test_a_protected_process_that_may_not_move_is_not_left_to_be(read_config):
    rules = Rules(read_config(CONFIG), UIDS, {"/bin/post*": "/usr/bin/post*"})
    process = SimpleNamespace(uid=70, exe="/usr/bin/postgres", name="postgres", cmdline="")
    assert rules.owner(process, None, lambda group: group.qos is Qos.BE) is None


def test_a_pattern_that_runs_away_is_cut_short(read_config):
    rules = Rules(read_config("[groups.a]\nqos = 'BE'\nmatch = [{ cmdline = '^(a|aa|a?a)+$' }]"), {}, {})
    with pytest.raises(TimeoutError):
        rules.owner(SimpleNamespace(cmdline="a" * 5000 + "!"), None, lambda _: True)


@pytest.mark.parametrize(
    ("path", "taken"),
    [
        ("/", True),
        ("/user.slice/user-1000.slice/session-3.scope", True),
        ("/system.slice/cron.service", True),
        ("/system.slice/nginx.service", False),
        ("/user.slice/user-1000.slice/user@1000.service/app.slice/x.scope", False),
        ("/system.slice/docker-0123abcd.scope", False),
        ("/docker/0123abcd", False),
        ("/system.slice/cron.service/libpod-payload-0123", False),
        ("/machine.slice/machine-vm.scope", False),
        ("/other_be.slice/other_be-x.slice/job.scope", False),
        ("/init.scope", False),
        ("/system.slice/machine-learning.service", True),
    ],
)
def test_match_takes_from_named_services_only_and_never_from_containers(path, taken):
    assert may_take(Group(Qos.BE, take_from=("cron.service", "machine-*")), path) == taken


def test_a_user_enters_only_allowed_groups_and_never_leaves_be(read_config):
    groups = {n: GroupLayout(n, q, None, Cgroup(f"/{q}/{n}")) for n, q in (("all", Qos.BE), ("db", Qos.LS))}
    host = HostState(read_config(CONFIG), Layout(Cgroup("/BE"), Cgroup("/LS"), groups))
    assert admit(host, "db", 71, "/", UIDS).name == "db"
    assert admit(host, "db", 0, "/BE/all/job", UIDS).name == "db"
    for group, uid, place in (("all", 70, "/"), ("db", 71, "/BE/all/job"), ("all", 71, "/docker/0123")):
        with pytest.raises(DeniedError):
            admit(host, group, uid, place, UIDS)


def test_reads_that_hang_do_not_pile_up():
    release, before = threading.Event(), threading.active_count()
    reader = CmdlineReader(lambda pid: release.wait() and ["late"] if pid else ["fine"], patience=0.05)
    with pytest.raises(TimeoutError):
        reader.get(1)
    assert reader.get(0) == ["fine"]
    for pid in range(1, 200):
        with pytest.raises(TimeoutError):
            reader.get(pid)
    assert threading.active_count() - before == len(reader.stuck) == MAX_READERS
    release.set()
    while reader.stuck:
        time.sleep(0.01)
    assert reader.get(os.getpid()) == ["late"]


def test_hierarchies_are_found_in_mountinfo():
    mountinfo = (
        "1 0 0:1 / / rw - ext4 /dev/a rw\n"
        "2 1 0:2 /box /srv/a\\040b/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
        "3 1 0:2 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "4 1 0:3 /box /cg/a\\040b rw - cgroup cgroup rw,blkio\n"
        "5 1 0:4 / /cg/unified rw - cgroup2 cgroup2 rw,nsdelegate\n"
    )
    trees = parse_mounts(mountinfo, "3:cpu,cpuacct:/\n2:blkio:/box\n1:net_cls:/\n0::/\n")
    assert [(tree.mount, tree.root, sorted(tree.controllers), tree.v1) for tree in trees] == [
        ("/cg/cpu,cpuacct", "/", ["cpu", "cpuacct"], True),
        ("/cg/a b", "/box", ["io"], True),
        ("/cg/unified", "/", [], False),
    ]
