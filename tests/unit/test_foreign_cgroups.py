"""Which of another scheduler's cgroups a group gets."""

from types import SimpleNamespace

import pytest

from colod.config import Config, Group, Qos
from colod.config.manager import Manager
from colod.config.reader import load_table
from colod.errors import ConfigError
from colod.groups.members import foreign
from colod.model.layout import Cgroup, GroupLayout, Layout

PATHS = [
    *(
        "/farm/job_1",
        "/farm/job_2",
        "/farm/agent",
        "/system.slice/a.scope/job_3",
        "/system.slice/web.service/job_4",
    ),
    *("/system.slice/nm.service/job_5", "/system.slice/colod.service/job_6", "/user.slice/job_7"),
]


def taken(*patterns):
    def children(parent):
        below = (
            path.removeprefix(parent.rstrip("/"))
            for path in PATHS
            if path.startswith(parent.rstrip("/") + "/")
        )
        return {path.split("/")[1] for path in below}

    listings = SimpleNamespace(children=children, populated=lambda path: path != "/farm/job_2", inode=len)
    config = Config(groups={"be": Group(Qos.BE, cgroups=patterns, manager=Manager("yarn", "nm.service"))})
    web = GroupLayout("web", Qos.LS, None, in_place=(Cgroup("/system.slice/web.service"),))
    layout = Layout(groups={"be": GroupLayout("be", Qos.BE, None), "web": web})
    owners = foreign.Owners(config, layout, ["/", "/system.slice/colod.service"])
    return foreign.amend(config, layout, listings, owners).groups["be"]


def test_the_children_that_run_are_jobs_and_their_parent_is_in_place():
    group = taken("/farm/job_*", "/farm/job_1")
    assert [job.name for job in group.jobs] == ["job_1"] and not group.has_jobs_inside and not group.notes
    assert [each.path for each in group.in_place] == ["/farm"]


def test_a_wide_glob_takes_no_service_manager_or_slice_nor_colod_itself():
    group = taken("/system.slice/*/job_*", "/*/job_7")
    assert [job.name for job in group.jobs] == ["job_3"]
    notes = " ".join(group.notes)
    for words in ("of group web", "holds a manager", "colod itself", "it is a slice", "yields CPU only"):
        assert words in notes


@pytest.mark.parametrize(
    ("qos", "pattern", "cause"),
    [
        ("BE", "/hadoop-yarn", "which of its children"),
        ("BE", "hadoop-yarn/*", "absolute"),
        ("BE", "/a/../*", "which of its children"),
        ("BE", "/sys/fs/cgroup/cpu/hadoop-yarn/*", "mounted"),
        ("BE", "/system.slice/*", "`units` selects"),
        ("LS", "/farm/*", "for batch jobs"),
    ],
)
def test_an_entry_that_cannot_be_meant_is_refused(tmp_path, qos, pattern, cause):
    (tmp_path / "group.toml").write_text(f'qos = "{qos}"\ncgroups = ["{pattern}"]')
    with pytest.raises(ConfigError, match=cause):
        load_table(Group, tmp_path / "group.toml")
