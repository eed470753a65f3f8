"""The CPU's layout for prediction, against the plain sum over rounds that runs under a trace."""

import functools
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from samples import blobs

import jaxboost as jb
from jaxboost._model import dispatch, packed

CASES = {
    "stumps": (2, 1, jb.Real()),
    "shallow": (3, 2, jb.Discrete()),
    "deep": (2, None, jb.Gentle()),
    "deep classes": (3, 5, jb.MH()),
    "regression": (None, 4, jb.R2()),
}


def table(classes, rows, seed):
    """Features with ties and missing values, of which the second can serve as categories."""
    X, y = blobs(classes, rows, features=6, seed=seed)
    rng = np.random.default_rng(seed)
    X[:, 1], X[:, 2] = np.floor(np.clip(X[:, 1] * 8 + 20, 0, 39)), X[:, 2].round(1)
    return np.where(rng.random(X.shape) < 0.15, np.nan, X), y


@functools.cache
def fitted(name):
    classes, depth, rule = CASES[name]
    learner, categorical = jb.Tree(depth, min_leaf_rows=3), [1] if classes == 3 else None
    return jb.fit(
        jb.prepare(table(classes, 96, 0)[0], categorical=categorical),
        table(classes, 96, 0)[1],
        21,
        rule=rule,
        learner=learner,
    )


def rows_for(model):
    """New rows, with unknown categories, and with cells that lie exactly on thresholds."""
    X = table(2, 150, 1)[0]
    X[:4, 1] = -1, 0.5, 63, 1000
    X[-21:] = np.asarray(model.hypotheses.threshold)[:21, :1]
    return X


def plain(model, X):
    return jax.jit(jb.Model.decision_function)(model, X)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(packed, "_PACK_TREES", 16)
    monkeypatch.setattr(packed, "_PACK_NODES", 64)
    monkeypatch.setattr(packed, "_MAX_BLOCK_ROWS", 32)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("divided", [False, True])
def test_scores_are_the_plain_ones_whatever_other_rows_there_are(name, divided, request):
    model = fitted(name).replace()
    X = rows_for(model)
    if divided:
        request.getfixturevalue("small_parts")
    scores = model.decision_function(X)
    assert int(model.rounds_used) > 16
    (trees,) = model._layouts.values()
    assert (len(trees._packs) > 1) == divided
    np.testing.assert_allclose(scores, plain(model, X), rtol=0, atol=0 if name == "regression" else 1e-5)
    np.testing.assert_array_equal(model.decision_function(X[-1:]), scores[-1:])


def test_any_layout_and_type_of_matrix_gives_the_same_scores():
    model, X = fitted("stumps").truncate(2), np.random.default_rng(0).integers(3, size=(100, 6))
    expected = model.decision_function(X.astype(np.float32))
    strided = np.repeat(X, 2, axis=1).astype(np.float32)[:, ::2]
    for same in (np.asfortranarray(X, float), strided, X.astype(np.uint8), jnp.asarray(X, jnp.bfloat16)):
        np.testing.assert_array_equal(model.decision_function(same), expected)


def test_values_beyond_float32_keep_their_side():
    model, X = fitted("stumps"), np.array([[1e300] * 6, [-1e300] * 6])
    np.testing.assert_allclose(model.decision_function(X), plain(model, np.clip(X, -1e30, 1e30)), atol=1e-5)


def test_a_signalling_nan_is_missing_too():
    model, signalling = fitted("deep"), np.full((1, 6), 0x7F800001, np.uint32).view(np.float32)
    expected = model.decision_function(np.full((1, 6), np.nan))
    np.testing.assert_array_equal(model.decision_function(signalling), expected)


def test_a_median_between_equal_weights_is_the_lower():
    model = fitted("regression").truncate(4)
    model = model.replace(history=model.history.replace(alpha=jnp.array([1.0, 0.0, 2.0, 1.0])))
    X = rows_for(fitted("regression"))
    np.testing.assert_array_equal(model.predict(X), plain(model, X))


def test_threads_follow_the_callers_precision(small_parts):
    model = fitted("stumps").replace()
    X = rows_for(model)
    with jax.enable_x64(True):
        scores = model.decision_function(X)
        assert scores.dtype == np.float64
        np.testing.assert_array_equal(scores[:16], model.decision_function(X[:16]))


def test_one_program_serves_any_number_of_rounds_and_of_blocks(small_parts):
    model = fitted("stumps").replace()
    X = rows_for(model)
    model.predict(X)
    programs = packed._add_votes._cache_size(), packed._leaf_scores._cache_size()
    for rounds, rows in [(1, 32), (5, 70), (17, 100)]:
        model.truncate(rounds).predict(X[:rows])
    assert (packed._add_votes._cache_size(), packed._leaf_scores._cache_size()) == programs


def test_small_tables_and_deep_trees_share_programs():
    X = np.tile(rows_for(fitted("deep")), (10, 1))
    expected = fitted("deep").predict_proba(X)
    functions = packed._add_votes, packed._leaf_scores, dispatch._link
    programs = [function._cache_size() for function in functions]
    model = fitted("deep").replace(learner=jb.Tree(50))
    for rows in (17, 256, 257, 1500):
        np.testing.assert_array_equal(model.predict_proba(X[:rows]), expected[:rows])
        np.testing.assert_array_equal(model.predict(X[:rows]), np.argmax(expected[:rows], 1))
    assert [function._cache_size() for function in functions] == programs


@pytest.mark.slow
def test_a_thread_can_predict_after_the_main_one_has_ended():
    script = """
import pickle, sys, threading, numpy as np
model = pickle.load(sys.stdin.buffer)
def serve():
    threading.main_thread().join()
    print(len(model.predict(np.zeros((20_000, 6)))))
threading.Thread(target=serve).start()
"""
    run = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(fitted("stumps")), capture_output=True
    )
    assert run.stdout.strip() == b"20000", run.stderr
