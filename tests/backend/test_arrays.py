"""The array forms that are written for each device."""

import jax
import numpy as np
import pytest
from brute_force import TUNINGS

from jaxboost._backend import tuning
from jaxboost._backend.arrays import count_below
from jaxboost._backend.sums import group_sum


@pytest.mark.parametrize("tuning_name", ["cpu", "accelerator"])
@pytest.mark.parametrize("size", [1, 16, 17, 300])
def test_counting_below_is_searchsorted(tuning_name, size):
    rng = np.random.default_rng(0)
    ordered, values = np.sort(rng.integers(200, size=size)), np.arange(-1, 202)
    found = jax.jit(count_below, static_argnums=2)(ordered, values, TUNINGS[tuning_name])
    np.testing.assert_array_equal(found, np.minimum(np.searchsorted(ordered, values), size - 1))


@pytest.mark.parametrize(("rows", "groups"), [(100, 3), (200_000, 30), (200_000, 1000)])
def test_group_sums_are_accurate_in_light_groups_too(rows, groups):
    rng = np.random.default_rng(0)
    group = np.minimum(rng.integers(2 * groups, size=rows), groups) * (rng.random(rows) < 0.5)
    values = (rng.random(rows) * 10.0 ** -(group % 25)).astype(np.float32)
    expected = np.bincount(group, values.astype(float))[:groups]
    np.testing.assert_allclose(
        jax.jit(group_sum, static_argnums=(2, 3))(values[:, None], group, groups, tuning.default_tuning())[
            :, 0
        ],
        expected,
        rtol=2e-6,
    )
