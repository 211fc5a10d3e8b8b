import signal

import pytest

from tests.lab.guests import current

pytest_plugins = ["tests.lab.plugin"]

# A run that is told to end still tears its fixtures down, and so leaves no cgroup or process behind.
signal.signal(signal.SIGTERM, signal.default_int_handler)

# Property tests run on the host. In a guest, importing hypothesis would take seconds.
if current() is None:
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        max_examples=100,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.register_profile(
        "long", settings.get_profile("seeded"), max_examples=2000, derandomize=False, database=None
    )
    settings.load_profile("seeded")

pytest.register_assert_rewrite(
    *(f"tests.support.{name}_cases" for name in ("feedback", "latency", "perf", "probe"))
)
