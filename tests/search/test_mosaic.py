"""The Mosaic GPU kernels lower for CUDA anywhere, and on their own GPU equal the portable code."""

import contextlib
import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest
from samples import assert_same_trees, blobs

import jaxboost as jb
from jaxboost._backend import trial, tuning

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
@CASES
def test_kernels_lower_for_cuda(rows, features, classes, bins, rule, learner):
    X, y = jax.ShapeDtypeStruct((rows, features), np.int16), jax.ShapeDtypeStruct((rows,), np.float32)
    data = jax.eval_shape(lambda X: jb.prepare(X, max_bins=bins), X)
    data = data.replace(
        features=data.features.replace(tuning=dataclasses.replace(tuning.ACCELERATOR, mosaic=True))
    )
    fit = jax.jit(lambda data, y: jb.fit(data, y, 2, rule=rule, learner=learner, num_classes=classes))
    with mock.patch.object(trial, "passes", return_value=True):
        assert "mosaic_gpu" in fit.trace(data, y).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        (lambda tuning: np.arange(3), None),
        (lambda tuning: np.arange(3) + tuning.mosaic, "Not equal"),
        (lambda tuning: tuning.renamed, "AttributeError"),
    ],
)
def test_a_kernel_is_used_only_if_it_passes_its_trial(outcome, cause, monkeypatch):
    devices = jax.devices()
    monkeypatch.setattr(jax, "local_devices", lambda backend: devices)
    monkeypatch.setattr(trial, "tuning_for", lambda _: dataclasses.replace(tuning.ACCELERATOR, mosaic=True))
    with pytest.warns(RuntimeWarning, match=cause) if cause else contextlib.nullcontext():
        assert trial.passes(outcome) == (cause is None)


@pytest.mark.skipif(not tuning.default_tuning().mosaic, reason="the kernels are not used on this device")
@pytest.mark.filterwarnings("error:A GPU kernel")
@CASES
def test_kernels_give_the_portable_model(rows, features, classes, bins, rule, learner):
    X, y = blobs(classes, rows, features)
    X[:, 3] = X[:, 3].round()
    data = jb.prepare(X[:, ::-1], max_bins=bins)
    found = jb.fit(data, y, 30, rule=rule, learner=learner)
    with mock.patch("jaxboost._search.features.tuning_for", return_value=tuning.ACCELERATOR):
        assert not data.features.tuning.mosaic
        assert_same_trees(found, jb.fit(data, y, 30, rule=rule, learner=learner))
