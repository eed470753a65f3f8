"""Comparing what was loaded with what was saved."""

import json
from pathlib import Path

import jax
import numpy as np
from saved import specimens

SAVED = Path(__file__).parent


def assert_identical(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_array_equal(np.asarray(x), np.asarray(y), strict=True)


def assert_predicts_as_saved(name, obj, folder="v1"):
    expected = json.loads((SAVED / folder / f"{name}.json").read_text())
    found = specimens.predictions(name, obj)
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=0, atol=1e-5)
        else:
            assert found[method] == values
