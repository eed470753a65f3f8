"""The Mosaic GPU kernels lower for CUDA anywhere, and on their own GPU equal the portable code."""

import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest
from samples import assert_same_trees, blobs

import jaxboost as jb
from jaxboost.search import plan

CASES = pytest.mark.parametrize(
    ("rows", "features", "classes", "bins", "rule", "learner"),
    [
        (1100, 2**15 + 6, 2, None, jb.Discrete(), jb.Tree()),
        (1100, 2**15, 2, None, jb.Real(), jb.Tree()),
        (1100, 2**15, 2, None, jb.Discrete(), jb.Tree(criterion="error")),
        (70_004, 21, 10, 256, jb.Discrete(), jb.Tree(3)),
        (5001, 9, None, 300, jb.R2(), jb.Tree(2, min_leaf_rows=500)),
        (5002, 4, 2, 7, jb.Discrete(), jb.Tree()),
    ],
)


@pytest.mark.slow
@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="Mosaic GPU has another interface in JAX 0.10")
@CASES
def test_kernels_lower_for_cuda(rows, features, classes, bins, rule, learner):
    with_kernels = dataclasses.replace(plan.ACCELERATOR, kernels=True)
    shapes = jax.ShapeDtypeStruct((rows, features), np.int16), jax.ShapeDtypeStruct((rows,), np.float32)

    def fit(X, y):
        return jb.fit(jb.prepare(X, max_bins=bins), y, 2, rule=rule, learner=learner, num_classes=classes)

    with mock.patch.object(plan, "plan_for", return_value=with_kernels):
        assert "mosaic_gpu" in jax.jit(fit).trace(*shapes).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.skipif(not plan.default_plan().kernels, reason="the kernels are not used on this device")
@CASES
def test_kernels_give_the_portable_model(rows, features, classes, bins, rule, learner):
    X, y = blobs(classes, rows, features)
    X[:, 3] = X[:, 3].round()
    data = jb.prepare(X[:, ::-1], max_bins=bins)
    portable = data.replace(numeric=data.numeric.replace(plan=data.numeric.plan.portable()))
    assert_same_trees(*(jb.fit(either, y, 30, rule=rule, learner=learner) for either in (data, portable)))
