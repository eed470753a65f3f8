"""Awkward data, tunings to search it under, and the check of a tree against every possible split."""

import contextlib
import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest
import reference

from jaxboost._backend import tuning

ROWS, FEATURES = 150, 7
# Tiny sizes divide small data as large data is, into tiles that fit nothing evenly.
TINY = {"min_pruned_rows": 0, "tile_sums": 90, "sort_cells": 400, "min_refined_cells": 300, "block_rows": 50}
TUNINGS = {
    "cpu": tuning.CPU,
    "cpu-tiled": dataclasses.replace(tuning.CPU, **TINY, min_stream_rows=0, min_tile_columns=1),
    "by-node": dataclasses.replace(tuning.CPU, min_grouped_cells=0, min_carried_cells=0),
    "by-level": dataclasses.replace(tuning.CPU, min_grouped_cells=2**62, min_carried_cells=2**62),
    "accelerator": tuning.ACCELERATOR,
    "accelerator-tiled": dataclasses.replace(tuning.ACCELERATOR, **TINY),
}
CATEGORICAL = (2, 5)


@contextlib.contextmanager
def using(name, **changes):
    """Tune every device in one way, and run on a CPU if that way is a CPU's."""
    chosen = dataclasses.replace(TUNINGS[name], **changes)
    device = jax.devices("cpu" if chosen.is_cpu else None)[0]
    with mock.patch.multiple(tuning, CPU=chosen, ACCELERATOR=chosen), jax.default_device(device):
        yield


def awkward(seed, classes, missing):
    """Ties, constant and repeated columns, absent rows, and weights that may span 30 orders of magnitude."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((ROWS, FEATURES)).astype(np.float32)
    X[:, 1] = np.where(rng.random(ROWS) < 0.8, 0, X[:, 1])
    X[:, CATEGORICAL] = rng.integers(5, size=(ROWS, 2))
    X[:, 3], X[:, 6] = 1.5, X[:, 0]
    signal = X @ (rng.standard_normal(FEATURES) * (rng.random(FEATURES) < 0.5)) + rng.standard_normal(ROWS)
    y = signal if classes is None else signal.argsort().argsort() * classes // ROWS
    if missing:
        holes = (rng.random(X.shape) < 0.1) | (
            (signal > np.quantile(signal, 0.8))[:, None] & (rng.random(FEATURES) < 0.3)
        )
        holes[0] = True
        X[:, [1, 2, 4]] = np.where(holes, np.nan, X)[:, [1, 2, 4]]
    weights = [np.ones(ROWS), rng.random(ROWS), 10.0 ** rng.uniform(-30, 0, ROWS)][seed % 3]
    weights = np.where(rng.random(ROWS) < [0, 0.3, 0.95][seed // 3 % 3], 0, weights)
    weights[rng.integers(ROWS)] = 1
    order = np.argsort(y) if seed % 2 else np.arange(ROWS)
    return X[order], y[order], weights[order]


def goes_left(tree, node, x):
    if not tree.categorical[node]:
        return np.where(np.isnan(x), tree.missing_left[node], x <= tree.threshold[node])
    codes = np.nan_to_num(x).astype(int)
    return np.where(np.isnan(x), tree.missing_left[node], (tree.categories[node, 0] >> codes) & 1 == 1)


def check_node(tree, node, depth, X, y, weights, criterion, classes, min_rows, categorical):
    """The node's split is the best there is, and so on down the tree."""
    found = reference.splits(X, y, weights, criterion, classes, min_rows, categorical) if depth else []
    if not tree.child[node]:
        # Targets that matter less than integer weights can resolve leave a node as good as pure.
        assert (
            not found
            or reference.impurity(criterion, y, weights, classes) <= 1e-7 * weights.sum() * np.ptp(y) ** 2
        )
        assert classes is None or not found or np.ptp(y) == 0
        expected = np.average(y if classes is None else np.eye(classes)[y], weights=weights, axis=0)
        np.testing.assert_allclose(tree.value[node], expected, atol=1e-5)
        return
    x = X[:, tree.feature[node]]
    left = goes_left(tree, node, x)
    assert min(left.sum(), (~left).sum()) >= min_rows
    # A row counts for at least 2^-30 of its node, which the square root magnifies if it is lighter.
    floored = criterion == "exponential" and weights.min() < 2**-30 * weights.sum()
    slack = weights.sum() * (1e-3 if floored else 5e-6) * (np.ptp(y) ** 2 if classes is None else 1)
    assert reference.gain(left, y, weights, criterion, classes) >= max(gain for gain, _, _ in found) - slack
    low, high = x[left & ~np.isnan(x)], x[~left & ~np.isnan(x)]
    if not tree.categorical[node] and len(low) and len(high):
        middle = (float(low.max()) + float(high.min())) / 2
        assert tree.threshold[node] == pytest.approx(middle, rel=1e-6, abs=1e-7)
    for child, side in enumerate((left, ~left), tree.child[node]):
        check_node(
            tree, child, depth - 1, X[side], y[side], weights[side], criterion, classes, min_rows, categorical
        )
