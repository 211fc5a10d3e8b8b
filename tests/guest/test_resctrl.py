"""The real daemon on a stand-in for resctrl, which no emulated CPU has."""

import math
import os
import time
from pathlib import Path

import pytest

from tests.support import answering, fuse, kernel
from tests.support.colod import SLEEP, SPIN
from tests.support.latency_cases import Scene
from tests.support.resctrl import AMD, INTEL, Resctrl
from tests.support.waiting import settles, until

QUIET = "".join(f"[{table}]\nenabled = false\n" for table in ("memory", "evict", "io", "net"))
GROUPS = '[probes]\nbackend = "schedstat"\n[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'


def config(path, *lines):
    return f'{QUIET}{GROUPS}[resctrl]\npath = "{path}"\n' + "".join(f"{line}\n" for line in lines)


def each(cpu, mask, bandwidth):
    return {"L3": dict.fromkeys(cpu.caches, mask), "MB": dict.fromkeys(cpu.caches, bandwidth)}


@pytest.mark.guests("v2")
def test_fixed_shares_leave_others_alone_and_end_with_a_crash(mounts, colod):
    tree = Resctrl(INTEL)
    tree.write("/schemata", "L3:0=7fc\n")
    tree.mkdir("/vm")
    tree.write("/vm/schemata", "L3:0=3;1=1\n")
    tree.write("/schemata", "L3:1=7fe\n")
    tree.exclusive.add("/vm")
    tree.mkdir("/mon_groups/watched")
    tree.mkdir("/spare")
    theirs = {group: dict(tree.values[group]) for group in ("", "/vm")}
    root, be, ls = mounts.enter_context(fuse.mounted(tree)), f"/{colod.prefix}_be", f"/{colod.prefix}_ls"
    shares = "be = { cache_percent = 30, bandwidth_percent = 35 }", "ls = { cache_percent = 70 }"
    colod.start(config(root, *shares))
    service, job = colod.run("web", SLEEP), colod.run("etl", SLEEP)
    until(lambda: tree.members(be) == {job.pid})
    assert tree.values[be] == {"L3": {0: 0x00C, 1: 0x00E}, "MB": {0: 40, 1: 40}}

    until(lambda: "Out of CLOSIDs" in colod.feature("resctrl")["reason"])
    assert colod.feature("resctrl")["state"] == "degraded"
    tree.rmdir("/spare")
    pinned, watched = colod.spawn(SLEEP), colod.spawn(SLEEP)
    tree.homes |= {pinned.pid: "/vm", watched.pid: "/mon_groups/watched"}
    for process in (pinned, watched):
        (kernel.directory("", kernel.cgroup_of(job.pid)) / "cgroup.procs").write_text(str(process.pid))
    Path(f"{root}{be}/schemata").write_text("L3:0=7fc\n")
    stranger = colod.spawn(SLEEP)
    tree.homes[stranger.pid] = be
    later = colod.run("etl", SLEEP)
    until(lambda: tree.members(be) == {job.pid, later.pid} and tree.members(ls) == {service.pid})
    until(lambda: tree.values[be]["L3"] == {0: 0x00C, 1: 0x00E})
    assert tree.values[ls] == {"L3": {0: 0x7E0, 1: 0x7F0}, "MB": {0: 100, 1: 100}}
    figures = {
        "cache_percent": 30,
        "bandwidth_percent": 35,
        "schemata": ["L3:0=c;1=e", "MB:0=40;1=40"],
        "threads": 2,
        "foreign_threads": 2,
    }
    until(
        lambda: (shown := colod.feature("resctrl"))["state"] == "active" and shown["classes"]["BE"] == figures
    )

    colod.kill()
    assert be in tree.values
    assert colod.restore().returncode == 0
    assert tree.values == theirs
    assert (tree.members("/vm"), tree.members("/mon_groups/watched")) == ({pinned.pid}, {watched.pid})
    assert set(tree.refusals) == {"Out of CLOSIDs"}


@pytest.mark.guests(full=["v2"])
def test_groups_follow_the_config_and_a_restart_and_a_name_that_is_taken_is_refused(mounts, colod):
    tree = Resctrl(AMD)
    root, be, ls = mounts.enter_context(fuse.mounted(tree)), f"/{colod.prefix}_be", f"/{colod.prefix}_ls"
    share = "be = { cache_percent = 25, bandwidth_percent = 20 }"

    def degraded(cause):
        until(lambda: cause in colod.feature("resctrl")["reason"])
        assert colod.feature("resctrl")["state"] == "degraded"

    colod.start(config("/sys/fs/resctrl", share))
    degraded("has no resctrl")
    colod.reload(config(root, share, 'bandwidth = "40GB/s"', "observe = true"))
    until(lambda: colod.feature("resctrl")["reason"].startswith("BE has 25% of the cache"))
    assert (colod.feature("resctrl")["state"], list(tree.values)) == ("observing", [""])
    colod.reload(config(root, share))
    degraded("takes a rate")
    until(lambda: tree.values.get(be) == each(AMD, 0xF, 2048))
    tree.mkdir(ls)
    colod.reload(config(root, share, 'bandwidth = "40GB/s"', "ls = { cache_percent = 50 }"))
    degraded("colod did not make it")
    assert tree.values[be] == each(AMD, 0xF, 64)

    colod.kill()
    colod.start(config(root, "be = { cache_percent = 50 }", 'mode = "feedback"', 'bandwidth = "40GB/s"'))
    until(lambda: tree.values[be] == each(AMD, 0xFF, 2048))
    colod.reload(config(root, 'mode = "feedback"', 'bandwidth = "40GB/s"', "[latency]", "observe = true"))
    degraded("share is fixed")
    colod.reload(config(root, share, "enabled = false"))
    until(lambda: be not in tree.values)
    colod.reload(config(root, share))
    until(lambda: be in tree.values)
    assert colod.stop() == 0
    assert tree.values == {"": each(AMD, 0xFFFF, 2048), ls: each(AMD, 0xFFFF, 2048)}
    assert not tree.refusals
    assert not os.path.exists(f"{colod.socket}.journal")


@pytest.mark.guests(full=["v2"])
def test_the_cache_is_cut_while_that_helps_a_service_and_calm_brings_it_back(mounts, colod):
    tree = Resctrl(INTEL)
    root, be = mounts.enter_context(fuse.mounted(tree)), f"/{colod.prefix}_be"
    colod.start(config(root, 'mode = "feedback"', 'calm = "1s"', "be = { cache_percent = 80 }"))
    scene = Scene(colod)
    job = colod.run("etl", SPIN)
    settles(lambda: tree.values.get(be) == each(INTEL, 0xFF, 100), seconds=0.05, every=0.01)

    def is_held():
        """Meanwhile, the service is slow whenever BE has over half of its ways."""
        answering.clock_in(scene.file)[0] = math.inf if tree.values[be]["L3"][0] > 0xF else 0
        return (time.monotonic() % 1 < 0.01) and colod.feature("latency")["holds"]

    (hold,) = until(is_held, timeout=200, every=0.004)
    assert (hold["job"], hold["resource"]) == (None, "cache")
    answering.clock_in(scene.file)[0] = 0
    settles(lambda: tree.values[be]["L3"][0] <= 0xF and tree.values[be]["MB"][0] == 100, seconds=0.3)
    assert kernel.quota(kernel.cgroup_of(job.pid)) == math.inf
    until(lambda: colod.events("latency.loosen"), timeout=200, every=1)
    colod.post("pause")
    settles(lambda: tree.values[be] == each(INTEL, 0xFF, 100))
    assert not tree.refusals
