"""The sparse index, against brute force and against the dense copy of the same data."""

import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brute_force import CATEGORICAL, awkward, check_node, using
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxboost as jb
from jaxboost._backend import memory
from jaxboost._inputs import tables
from jaxboost._search import build
from jaxboost._search.sparse import index as sparse_index
from jaxboost._search.sparse.columns import SEGMENT
from jaxboost._search.sparse.index import SparseIndex

slow = pytest.mark.slow
ROWS, FEATURES = 256, 120


def prepared(X, **options):
    """`X` with a sparse index, however small and full it is. Some of its zeros are stored."""
    X = np.asarray(X)
    rows, columns = np.nonzero((X != 0) | (np.random.default_rng(0).random(X.shape) < 0.02))
    with (
        mock.patch.object(tables, "_MAX_DENSIFIED_CELLS", 0),
        mock.patch.object(build, "_MAX_SPARSE_SHARE", 1),
    ):
        data = jb.prepare(sparse.coo_array((X[rows, columns], (rows, columns)), X.shape), **options)
    assert isinstance(data.features.numeric, SparseIndex)
    return data


def mixed(seed):
    """Columns from empty to full, of counts and of reals of both signs, with NaN; a signal; weights."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((ROWS, FEATURES)).astype(np.float32)
    X[:, ::2] = np.ceil(X[:, ::2])
    X[:, ::3] = np.abs(X[:, ::3])
    X[:, 1::7] = -np.abs(X[:, 1::7])
    X[:, ::5][rng.random((ROWS, FEATURES // 5)) < 0.25] = np.nan
    X[rng.random(X.shape) > rng.permutation(np.geomspace(0.002, 1.2, FEATURES))] = 0
    X[:, -10:] = X[:, :10]
    X[:, 11], X[:, 12], X[::2, 13] = 0, np.nan, 1e-42
    signal = np.nan_to_num(X, nan=1.5) @ rng.standard_normal(FEATURES) + rng.standard_normal(ROWS)
    return X, signal, np.where(rng.random(ROWS) < 0.2, 0, rng.random(ROWS))


def labels(signal, classes):
    return signal if classes is None else signal.argsort().argsort() * classes // len(signal)


def assert_same_trees(found, expected):
    assert_array_equal(found.rounds_used, expected.rounds_used)
    for name in ("child", "feature", "threshold", "missing_left", "categories"):
        assert_array_equal(getattr(found.hypotheses, name), getattr(expected.hypotheses, name), name)
    assert_allclose(found.hypotheses.value, expected.hypotheses.value, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("tuning", "classes", "criterion", "depth", "min_rows", "pruned_nodes"),
    [
        ("cpu-tiled", 3, "gini", 21, 2, 2),
        pytest.param("accelerator-tiled", 2, "entropy", 21, 1, 2, marks=slow),
        pytest.param("accelerator", None, None, 21, 1, 0, marks=slow),
        pytest.param("cpu", None, None, 3, 3, 32, marks=slow),
        pytest.param("cpu", 2, "exponential", 2, 1, 32, marks=slow),
        pytest.param("cpu-tiled", 5, "error", 1, 1, 32, marks=slow),
    ],
)
def test_it_finds_the_best_splits(tuning, classes, criterion, depth, min_rows, pruned_nodes, monkeypatch):
    monkeypatch.setattr(sparse_index, "MAX_PRUNED_NODES", pruned_nodes)
    options = {"rule": jb.Discrete() if classes else jb.R2(), "learner": jb.Tree(depth, criterion, min_rows)}
    X = awkward(0, classes, missing=True)[0]  # one matrix, so that one program serves every case
    X[np.random.default_rng(0).random(X.shape) > [0.5, 0.1, 1, 0.3, 0.9, 0.05, 0.02]] = 0
    with using(tuning):
        data = prepared(X)
        for seed in range(9):
            _, y, weights = awkward(seed, classes, missing=True)
            y = y if classes else y.astype(np.float32)
            model = jb.fit(data, y, 1, weights=weights, num_classes=classes, **options)
            tree, kept = jax.tree.map(lambda x: np.asarray(x[0]), model.hypotheses), weights > 0
            check_node(tree, 0, depth, X[kept], y[kept], weights[kept], criterion, classes, min_rows, ())


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        *(
            pytest.param(classes, options, marks=slow)
            for classes, options in [
                (2, {"rule": jb.Real(), "learner": jb.Tree(2, min_leaf_rows=5)}),
                (2, {"rule": jb.Logit(), "learner": jb.Tree(2)}),
                (2, {"learner": jb.Tree(3, feature_fraction=0.2)}),
                (2, {"learner": jb.Tree(min_leaf_weight=0.1), "sampler": jb.samplers.Subsample(0.5)}),
                (40, {"learner": jb.Tree(4)}),
                (4, {"rule": jb.MH(), "learner": jb.Tree(2)}),
                (3, {"rule": jb.Logit()}),
                (None, {"rule": jb.R2(), "learner": jb.Tree(3)}),
                (None, {"rule": jb.R2(), "learner": jb.Tree(None, feature_fraction=0.5)}),
                (9, {"learner": jb.Tree(None, min_leaf_rows=2)}),
            ]
        ),
    ],
)
def test_it_gives_the_trees_of_the_dense_copy(classes, options):
    X, signal, weights = mixed(0)
    data, y = prepared(X), labels(signal, classes)
    rounds = 60 if classes == 2 else 8
    for key in range(3):  # which orders the ties
        found, expected = (jb.fit(x, y, rounds, weights=weights, key=key, **options) for x in (data, X))
        assert_same_trees(found, expected)


@slow
@pytest.mark.parametrize("tuning", ["cpu-tiled", "accelerator-tiled"])
def test_partitioning_in_tiles_gives_the_trees_of_the_dense_copy(tuning, monkeypatch):
    monkeypatch.setattr(sparse_index, "MAX_PRUNED_NODES", 1)
    X, signal, weights = mixed(1)
    y, options = labels(signal, 3), {"weights": weights, "learner": jb.Tree(5, feature_fraction=0.7)}
    with using(tuning):
        found = jb.fit(prepared(X), y, 8, **options)
    assert_same_trees(found, jb.fit(X, y, 8, **options))


@slow
def test_it_keeps_doubles_apart_under_x64():
    X, signal, weights = mixed(2)
    X, y = np.where(X == 0, 0, np.sign(X) + X.astype(float) * 1e-9), labels(signal, 2)
    with jax.enable_x64():
        fits = (jb.fit(x, y, 20, weights=weights, learner=jb.Tree(7)) for x in (prepared(X), X))
        assert_same_trees(*fits)


@slow
def test_categorical_columns_have_their_own_index():
    X, y, weights = awkward(1, 2, missing=True)
    fits = (prepare(X, categorical=CATEGORICAL) for prepare in (prepared, jb.prepare))
    assert_same_trees(*(jb.fit(data, y, 20, weights=weights, learner=jb.Tree(2)) for data in fits))


@slow
def test_it_works_under_jit_vmap_and_grad():
    X, signal, weights = mixed(3)
    y, many = labels(signal, 2), jnp.stack([weights, weights[::-1]])

    def loss(weights, data):
        model = jb.fit(data, y, 6, weights=weights, rule=jb.Gentle(), learner=jb.Tree(2))
        return jnp.exp(-model.decision_function(data) * (2 * y - 1)).mean()

    run = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))
    for found, expected in zip(run(many, prepared(X)), run(many, jb.prepare(X)), strict=True):
        assert_allclose(found, expected, rtol=1e-3, atol=1e-6)


@slow
def test_a_matrix_with_no_values_has_no_split():
    with pytest.warns(RuntimeWarning, match="NO_EDGE"):
        model = jb.fit(sparse.csr_array((1000, 1000)), np.arange(1000) % 2, learner=jb.Tree(7))
    assert not np.asarray(model.hypotheses.child).any()


def test_the_index_has_room_only_for_stored_values():
    X = mixed(0)[0]
    narrow, wide = (prepared(x).features.numeric for x in (X, np.hstack([X, np.zeros((ROWS, 5000))])))
    assert jax.tree.map(np.shape, narrow) == jax.tree.map(np.shape, wide)
    slots = jax.tree.map(np.asarray, narrow.segments.slots)
    assert (slots.value != 0).all(where=slots.row < ROWS)
    is_short = np.diff(narrow.start) <= SEGMENT
    assert (narrow.start[:-1] // SEGMENT >= (narrow.start[1:] - 1) // SEGMENT)[is_short].all()


@pytest.mark.parametrize(
    ("density", "max_bins", "is_sparse"), [(0.1, None, True), (0.2, None, False), (0.1, 8, False)]
)
def test_a_full_or_binned_matrix_has_an_index_of_every_cell(density, max_bins, is_sparse):
    X = sparse.random_array((1000, 300), density=density, format="csr", rng=0)
    assert isinstance(jb.prepare(X, max_bins=max_bins).features.numeric, SparseIndex) == is_sparse


def test_the_memory_check_counts_stored_values(monkeypatch):
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "memory_size", lambda: 10**6)
    X = sparse.eye_array(100_000, format="csr")
    assert jb.prepare(X[:10_000]).shape == (10_000, 100_000)
    with pytest.raises(MemoryError, match="100,000 stored values"):
        jb.prepare(X)


HUGE = """
import pickle
import numpy as np
from scipy import sparse
import jaxboost as jb
from jaxboost.sklearn import AdaBoostClassifier

rng, rows, features = np.random.default_rng(0), 100_000, 1_000_000
words = (features ** rng.random(100 * rows, np.float32)).astype(np.int32) % features
X = sparse.csr_array((rng.random(len(words), np.float32), words, 100 * np.arange(rows + 1)), (rows, features))
y = X[:, [50, 60, 70]].sum(1) > 0
estimator = pickle.loads(pickle.dumps(AdaBoostClassifier(n_estimators=20).fit(X, y)))
assert estimator.score(X, y) == 1
assert np.flatnonzero(estimator.feature_importances_).tolist() == [50, 60, 70]
assert (jb.fit(X, y, 2, learner=jb.Tree(6)).predict(X) == y).all()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_ten_million_values_in_a_million_columns_fit_in_2_gb():
    done = subprocess.run(
        ["env", "JAX_PLATFORMS=cpu", sys.executable, "-c", HUGE], stdout=subprocess.PIPE, check=True
    )
    assert int(done.stdout) * 1024 < 2e9
