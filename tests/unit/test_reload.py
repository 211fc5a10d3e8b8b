"""A reload is whole or nothing."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from colod.config import Config
from colod.config.schema import Daemon
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.model.layout import HostState


def test_a_config_that_fails_while_it_is_applied_gives_way_to_the_one_before():
    old, new = Config(), Config(daemon=Daemon(tick=1.0))
    reconciler = MagicMock(host=HostState(old), moved=False)

    def reconcile(config, thorough):
        reconciler.host = HostState(config)
        if config is new:
            raise OSError("halfway")

    reconciler.reconcile = reconcile
    reconciler = ReconcilerThread(
        SimpleNamespace(events=None, cgroups=None, dry_run=True), reconciler, MagicMock(), MagicMock()
    )
    with pytest.raises(OSError, match="halfway"):
        reconciler.apply(new)
    assert reconciler.host.config is old
