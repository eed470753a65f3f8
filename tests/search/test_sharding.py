"""The number of devices is fixed when JAX starts, so these tests run sharded_fits.py in new processes."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest
from samples import blobs

import jaxboost as jb

COMMAND = [sys.executable, str(Path(__file__).with_name("sharded_fits.py"))]


@pytest.mark.slow
@pytest.mark.parametrize("shard", ["features", "rows"])
def test_four_devices_give_the_model_of_one(shard):
    assert subprocess.check_output([*COMMAND, "devices", shard]).endswith(b"all equal\n")


@pytest.mark.slow
def test_haar_features_can_be_sharded():
    assert subprocess.check_output([*COMMAND, "haar"]).endswith(b"all equal\n")


@pytest.mark.slow
def test_two_processes_give_the_model_of_one(on_two_hosts):
    outputs = on_two_hosts(lambda address, host: [COMMAND[1], "hosts", address, host])
    assert all(output.endswith("all equal\n") for output in outputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": "rows"}, "needs max_bins"),
        ({}, "shard must be"),
        ({"mesh": None, "shard": "rows"}, "needs mesh"),
    ],
)
def test_incomplete_sharding_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jb.prepare(blobs()[0], **{"mesh": jax.make_mesh((1,), ("data",)), **options})
