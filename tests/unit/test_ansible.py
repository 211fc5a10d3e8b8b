from pathlib import Path

import yaml

from colod.config.switches import features

ROLE = Path(__file__).parents[2] / "ansible/roles/colod"


def test_the_first_stage_has_every_feature_observe():
    assert yaml.safe_load((ROLE / "vars/main.yml").read_text())["colod_observers"]["observe"] == features()


def test_the_manual_explains_every_variable():
    manual = (ROLE.parents[2] / "docs/fleet.md").read_text()
    assert [
        name for name in yaml.safe_load((ROLE / "defaults/main.yml").read_text()) if name not in manual
    ] == []
