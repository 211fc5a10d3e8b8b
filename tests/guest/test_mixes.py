"""The campaign of random mixes of jobs. `-rP` shows how each went."""

import json

import pytest

from tests.support import mixes

SEEDS, IN_EVERY_RUN = range(50), (3, 39)


@pytest.mark.guests("v2")
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=() if n in IN_EVERY_RUN else pytest.mark.full) for n in SEEDS]
)
def test_colod_loses_no_service_and_no_job_but_for_a_service(seed):
    mix = mixes.mix(seed)
    control, managed = mixes.run(mix, managed=False), mixes.run(mix, managed=True)
    print(json.dumps({"seed": seed, "mix": mix._asdict(), "control": control, "managed": managed}))
    assert mixes.faults(mix, control, managed) == []
