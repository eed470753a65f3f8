"""Each kernel, forced by name, against brute force; and which kernel each kind of work gets."""

import operator
from unittest import mock

import jax
import numpy as np
import pytest
from brute_force import CATEGORICAL, ROWS, TUNINGS, awkward, check_node, using

import jaxboost as jb
from jaxboost._backend import tuning
from jaxboost._search.exact import index as exact_index
from jaxboost._search.exact import kernels
from jaxboost._search.histogram import scatter

slow = pytest.mark.slow
on_hopper = pytest.mark.skipif(not tuning.default_tuning().mosaic, reason="this is no Hopper GPU")

# The tuning to run it under, and classes, depth and runs of a case that it is meant for.
CASES = {
    "scan_columns": ("cpu", 3, 1, 2),
    "scan_batch": ("cpu", 2, 1, 11),
    "scan_boundaries": ("cpu", 3, 1, 5),
    "scan_parts": ("accelerator", 2, 1, 3),
    "prune_segments": ("cpu-tiled", 2, 1, 1),
    "prune_columns": ("accelerator-tiled", 2, 1, 1),
    "partition": ("cpu-tiled", 3, 21, 1),
    "scatter_blocks": ("cpu-tiled", 3, 1, 1),
    "scatter_streams": ("cpu", 3, 1, 1),
}
MOSAIC = {"prune_mosaic", "scatter_mosaic"}


@pytest.fixture
def kernels_used(monkeypatch):
    """The names of the kernels that are traced."""
    used = set()

    def watched(name, kernel):
        return lambda *arguments: used.add(name) or kernel(*arguments)

    for table in (kernels.KERNELS, scatter.KERNELS):
        for name, kernel in table.items():
            monkeypatch.setitem(table, name, watched(name, kernel))
    monkeypatch.setattr(exact_index, "partition", watched("partition", exact_index.partition))
    return used


def test_every_kernel_has_a_case():
    assert {*CASES, *MOSAIC} == {*kernels.KERNELS, "partition", *scatter.KERNELS}


@pytest.mark.parametrize(
    ("kernel", "tuning_name", "classes", "depth", "runs"),
    [
        *((kernel, *case) for kernel, case in CASES.items()),
        *(
            pytest.param(kernel, name, None, 2, 2, marks=slow)
            for kernel, (name, *_) in CASES.items()
            if kernel != "scan_boundaries"  # which needs classes
        ),
        pytest.param("partition", "accelerator", 3, 21, 1, marks=slow),
        pytest.param("scatter_blocks", "accelerator-tiled", 3, 2, 1, marks=slow),
    ],
)
def test_a_kernel_finds_the_best_splits(kernel, tuning_name, classes, depth, runs, kernels_used):
    binned, min_rows = kernel in scatter.KERNELS, 1 + (depth > 3)
    options = {"rule": jb.Discrete() if classes else jb.R2(), "learner": jb.Tree(depth, None, min_rows)}

    def grow(data, y, weights):
        return jb.fit(data, y, 1, weights=weights, num_classes=classes, **options).hypotheses

    grow, categorical = jax.jit(jax.vmap(grow, (None, None, 0))), CATEGORICAL * binned
    for seed in range(6):
        X, y, weights = awkward(seed, classes, missing=True)
        batch = np.stack([np.roll(weights, 7 * run) for run in range(runs)])
        with using(tuning_name, **{"histogram_kernel" if binned else "exact_kernel": kernel}):
            trees = grow(jb.prepare(X, max_bins=256 if binned else None, categorical=categorical), y, batch)
        for run in {0, runs - 1}:
            tree, kept = jax.tree.map(operator.itemgetter((run, 0)), jax.device_get(trees)), batch[run] > 0
            check_node(
                tree, 0, depth, X[kept], y[kept], batch[run, kept], "gini", classes, min_rows, categorical
            )
    assert kernels_used == {kernel}


@on_hopper
@pytest.mark.parametrize("kernel", sorted(MOSAIC))
def test_a_mosaic_kernel_finds_the_best_splits(kernel, kernels_used):
    binned = kernel in scatter.KERNELS
    copies = (4, 1) if binned else (1, 40)  # to fill one block of threads
    for seed in range(6):
        X, y, weights = awkward(seed, 2, missing=True)
        X, y, weights = np.tile(X, copies), np.tile(y, copies[0]), np.tile(weights, copies[0])
        with using("accelerator", **{"histogram_kernel" if binned else "exact_kernel": kernel}):
            model = jb.fit(jb.prepare(X, max_bins=ROWS if binned else None), y, 1, weights=weights)
        tree, kept = jax.tree.map(operator.itemgetter(0), jax.device_get(model.hypotheses)), weights > 0
        check_node(tree, 0, 1, X[kept], y[kept], weights[kept], "gini", 2, 1, ())
    assert kernels_used == {kernel}


@pytest.mark.parametrize(
    ("device", "shape", "bins", "depth", "runs", "expected"),
    [
        (tuning.CPU, (427, 29), None, 1, 1, {"scan_columns"}),
        (tuning.CPU, (427, 29), None, 1, 50, {"scan_batch"}),
        (
            tuning.CPU,
            (427, 29),
            None,
            1,
            256,
            {"scan_boundaries" if tuning.CPU.fuses_loops else "scan_batch"},
        ),
        (TUNINGS["by-level"], (8191, 4096), None, 1, 1, {"prune_segments"}),
        (TUNINGS["by-level"], (20_001, 20), None, 10, 1, {"prune_segments", "partition"}),
        (TUNINGS["by-level"], (500_001, 50), 256, 1, 1, {"scatter_streams"}),
        (TUNINGS["by-level"], (500_001, 50), 256, 8, 1, {"scatter_blocks"}),
        (tuning.ACCELERATOR, (513, 32), None, 1, 1024, {"scan_parts"}),
        (tuning.ACCELERATOR, (8191, 4096), None, 1, 1, {"prune_columns"}),
    ],
)
def test_each_kind_of_work_gets_its_kernel(device, shape, bins, depth, runs, expected, kernels_used):
    def fit(X, weights):
        fit_one = lambda weights: jb.fit(data, X[:, 0] > 0, 1, learner=jb.Tree(depth), weights=weights)
        data = jb.prepare(X, max_bins=bins)
        return jax.vmap(fit_one)(weights)

    with mock.patch.multiple(tuning, CPU=device, ACCELERATOR=device):
        jax.eval_shape(
            fit, jax.ShapeDtypeStruct(shape, np.int8), jax.ShapeDtypeStruct((runs, shape[0]), np.float32)
        )
    assert kernels_used & {*expected, "partition"} == expected
    assert runs > 1 or kernels_used == expected  # a batch is first traced as one run
