"""What is remembered or held open of real cgroups must follow them as they come and go."""

import os
import secrets
import subprocess

import pytest

from colod.config import Config, Qos
from colod.core.snapshot import Snapshot
from colod.host.cgroups.listings import Listings
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.host.cpu import CpuReader
from colod.host.kernel import inotify
from colod.host.kernel.held import Held
from colod.host.reader import Request
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout
from tests.support.colod import SLEEP
from tests.support.waiting import until


@pytest.fixture
def place():
    cgroups, top = Cgroups(systemd=False), f"/t{secrets.token_hex(4)}_ls"
    cgroups.primary.make(top)
    yield cgroups, cgroups.primary, top
    assert cgroups.primary.remove(top)


@pytest.mark.parametrize("watched", [True, False])
def test_listings_follow_the_tree_with_or_without_watches(place, monkeypatch, watched):
    cgroups, tree, top = place
    if not watched:
        monkeypatch.setattr(inotify.Inotify, "watch", lambda *_: None)
    listings, group, job = Listings(cgroups), f"{top}/group", f"{top}/group/job"

    def seen():
        listings.catch_up()
        return listings.children(group), listings.populated(job)

    assert seen() == ({}, False)
    for _ in range(2):  # the second time, other cgroups have the same names
        tree.make(group)
        assert seen() == ({}, False)
        tree.make(job)
        assert seen() == ({"job": tree.inode(job)}, False)
        with subprocess.Popen(SLEEP) as child:
            try:
                tree.attach(job, child.pid)
                until(lambda: seen()[1])
            finally:
                child.kill()
        until(lambda: not seen()[1])
        assert tree.remove(group)
    assert seen() == ({}, False)


def test_an_unchanged_cgroup_is_not_listed_again(place, monkeypatch):
    cgroups, tree, top = place
    tree.make(f"{top}/group")
    listed, children = [], Tree.children
    monkeypatch.setattr(Tree, "children", lambda self, path: listed.append(path) or children(self, path))
    listings = Listings(cgroups)
    for _ in range(3):
        listings.catch_up()
        assert list(listings.children(top)) == ["group"]
        listings.prune()
    assert listed.count(top) == 1


def test_a_held_file_follows_a_cgroup_that_is_made_anew(place):
    cgroups, tree, top = place
    held, file, before = Held(), cgroups.cpu_file(f"{top}/job"), len(os.listdir("/proc/self/fd"))
    for _ in range(2):
        tree.make(f"{top}/job")
        assert held.read(file) and held.read(file)
        assert tree.remove(f"{top}/job")
    assert held.read(file) is None
    assert len(os.listdir("/proc/self/fd")) <= before


def test_every_group_is_measured_although_the_layout_keeps_changing(place):
    cgroups, tree, top = place
    groups = {}
    for name in map(str, range(40)):
        tree.make(path := f"{top}/{name}")
        own = Cgroup(path, inode=tree.inode(path))
        groups[name] = GroupLayout(name, Qos.LS, None, own, jobs=(Job(name, name, JobKind.RUN, own),))
    reader = CpuReader(cgroups, lambda: False)
    for tick in range(1, 30):
        use = reader.read(Request(HostState(Config(), Layout(groups=groups)), Snapshot(), tick / 5))
    assert len(use.used) == len(groups)
