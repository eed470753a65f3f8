"""Growth by node, with its subtraction and its carried sums, against growth by level."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brute_force import using
from samples import assert_identical, assert_same_trees, blobs

import jaxboost as jb
from jaxboost._backend import thread_count, tuning
from jaxboost._boost.loop import run_rounds
from jaxboost._search.by_node.coarse import CoarseBins
from jaxboost.learners.tree import learner as tree_learner
from jaxboost.learners.tree.by_node import conditions
from jaxboost.sources import Transposed

pytestmark = pytest.mark.skipif(not tuning.CPU.runs_kernels, reason="this JAX compiles scalar loops poorly")
slow = pytest.mark.slow


def untidy(classes=2, rows=3000):
    """Smooth, mostly zero, few-valued, incomplete and categorical columns, and some absent rows."""
    X, y = blobs(classes, rows, features=11)
    rng = np.random.default_rng(1)
    X[:, 1], X[:, 2] = np.maximum(X[:, 1], 0), np.round(X[:, 2] * 4)
    X[:, 3] = np.digitize(X[:, 0] + rng.standard_normal(rows), np.linspace(-2, 2, 8)) * 5 % 9
    X[:, [0, 3]] = np.where(rng.random((rows, 2)) < 0.1, np.nan, X[:, [0, 3]])
    return X, y, rng.exponential(size=rows) * (rng.random(rows) < 0.9)


def fit(name, classes=2, rounds=12, bins=None, categorical=None, source=np.asarray, **options):
    X, y, weights = untidy(classes)
    with using(name):
        data = jb.prepare(source(X), max_bins=bins, categorical=categorical)
        return jb.fit(data, y, rounds, weights=weights, **options)


# Leaves are kept large, as in small ones two cuts often come within the tolerance of a tie.
@slow
@pytest.mark.parametrize(
    "options",
    [
        {"learner": jb.Tree(4, min_leaf_rows=20), "rule": jb.Gentle(), "categorical": [3]},
        {"rounds": 40},
        {"rounds": 40, "bins": 64, "categorical": [3], "rule": jb.Real()},
        {"classes": 6, "learner": jb.Tree(4, min_leaf_rows=20), "bins": 300},
        {"classes": 4, "learner": jb.Tree(3, min_leaf_rows=20), "rule": jb.MH(), "categorical": [3]},
        {"classes": 3, "learner": jb.Tree(4, min_leaf_rows=20), "rule": jb.Logit()},
        {"classes": None, "learner": jb.Tree(4, min_leaf_weight=0.02), "rule": jb.R2(), "bins": 32},
        {"learner": jb.Tree(4, min_leaf_rows=20, feature_fraction=0.5), "rule": jb.Mada()},
        {"learner": jb.Tree(4, min_leaf_rows=20, feature_fraction=0.2), "bins": 32},
        {"sampler": jb.Subsample(0.3)},
        {"learner": jb.Tree(2), "source": lambda X: Transposed(jnp.nan_to_num(X.T))},
    ],
    ids=lambda options: "-".join(str(value) for value in options.values() if not callable(value)),
)
def test_it_grows_the_trees_that_growth_by_level_does(options):
    found, expected = (fit(name, **options) for name in ("by-node", "by-level"))
    assert_same_trees(found, expected)
    for field in ("categorical", "categories", "gain", "weight", "cover", "value"):
        pair = (np.asarray(getattr(model.hypotheses, field), float) for model in (found, expected))
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-4, err_msg=field)
    np.testing.assert_allclose(found.history.train_error, expected.history.train_error, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"rule": jb.Gentle()}, pytest.param({"classes": 3, "learner": jb.Tree(3), "rule": jb.MH()}, marks=slow)],
)
def test_a_resumed_fit_has_the_bits_of_a_long_one(options):
    first, classes = fit("by-node", rounds=23, **options), options.get("classes", 2)
    assert_identical(fit("by-node", classes, 37, resume=first), fit("by-node", rounds=60, **options))


def test_a_round_of_stumps_changes_few_rows_and_the_sums_stay_exact():
    X, y, weights = untidy()
    with using("by-node"):
        data = jb.prepare(X)
        state, shares = jb.init(data, y, weights=weights, rule=jb.Gentle()), []
        for _ in range(100):
            before, state = state.carry.root.sums.table.amounts, jb.step(state, data)[0]
            shares.append(np.mean(np.asarray(before) != np.asarray(state.carry.root.sums.table.amounts)))
    assert np.mean(shares) < 0.3
    table, (histograms,) = jax.device_get((state.carry.root.sums.table, state.carry.root.sums.histograms))
    expected = np.zeros_like(histograms)
    for sums, codes in zip(expected, np.asarray(data.features.coarse.codes), strict=True):
        np.add.at(sums, (codes[: len(table.group)], table.group), table.amounts[:, 0])
    np.testing.assert_array_equal(histograms, expected)


@pytest.mark.parametrize(
    ("shape", "cores", "options", "by_node", "carried"),
    [
        ((427, 29), 2, {"learner": jb.Tree(None)}, False, False),
        ((3450, 57), 2, {}, False, False),
        ((3450, 57), 2, {"learner": jb.Tree(3)}, True, False),
        ((8192, 4096), 2, {}, True, True),
        ((8192, 4096), 2, {"rule": jb.Logit()}, False, False),
        ((8192, 4096), 2, {"sampler": jb.Subsample()}, True, False),
        ((8192, 4096), 8, {}, False, False),
        ((8192, 4096), 8, {"learner": jb.Tree(feature_fraction=0.1)}, True, False),
        ((500_000, 50), 8, {"learner": jb.Tree(3)}, True, True),
    ],
)
def test_each_kind_of_work_gets_its_growth(shape, cores, options, by_node, carried, monkeypatch):
    class ChosenError(Exception):
        pass

    def stop(is_by_node, data, task, *_):
        raise ChosenError(is_by_node, task.state is not None)

    monkeypatch.setattr(conditions, "thread_count", lambda: cores)
    monkeypatch.setattr(tree_learner, "grow_by_node", functools.partial(stop, True))
    monkeypatch.setattr(tree_learner, "grow_by_level", functools.partial(stop, False))
    rows, features = shape[0] + cores, shape[1] + 1  # shapes of its own, so that it is traced afresh
    with using("cpu"), pytest.raises(ChosenError) as chosen:
        jax.eval_shape(
            lambda X: jb.fit(X, X[:, 0] > 0, 1, **options), jax.ShapeDtypeStruct((rows, features), np.int8)
        )
    assert chosen.value.args == (by_node, carried)


@pytest.mark.parametrize("rows", [40, 5000])
def test_coarse_bins_are_in_order_and_divide_no_value(rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 7)).astype(np.float32)
    X[:, 1], X[:, 2], X[:, 3] = (
        np.where(abs(X[:, 1]) < 1, 0, X[:, 1]),
        np.round(X[:, 2]),
        np.round(X[:, 3] * 40),
    )
    X[:, 4], X[:, 5], X[::3, 6] = 2, np.nan, np.nan
    with using("by-level"):
        features = jb.prepare(X).features
        X, bins = (
            np.asarray(features.source.values),
            jax.device_get(CoarseBins.of(features.numeric, features.source.shape[0])),
        )
    assert sorted(bins.feature) == list(range(7))
    for x, codes, mixed, used in zip(
        X.T[bins.feature], bins.codes[:, : len(X)], bins.mixed, bins.used, strict=True
    ):
        np.testing.assert_array_equal(codes == bins.size - 1, np.isnan(x))
        values = [np.unique(x[codes == code]) for code in range(used)]
        np.testing.assert_array_equal(np.concatenate([[], *values]), np.unique(x[~np.isnan(x)]))
        assert mixed[:used].tolist() == [len(own) > 1 for own in values]
        assert not any(mixed[code] and np.mean(codes == code) > 0.35 for code in range(used))


@slow
@pytest.mark.parametrize("depth", [1, 3])
def test_it_works_under_jit_vmap_and_grad(depth):
    X, y, weights = untidy()
    batch, learner = np.stack([weights, weights[::-1]]).astype(np.float32), jb.Tree(depth, min_leaf_rows=20)

    def loss(weights, X):
        model = jb.fit(X, y, 5, weights=weights, rule=jb.Gentle(), learner=learner)
        return jnp.mean(jnp.exp((1 - 2 * y) * model.decision_function(X)))

    results = []
    for name in ("by-node", "by-level"):
        with using(name):
            results.append(jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))(batch, X))
    assert np.abs(results[1][1]).max() > 1e-4
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-7), *results)


@slow
def test_it_works_under_x64():
    with jax.enable_x64():
        assert_same_trees(
            *(
                fit(name, learner=jb.Tree(3, min_leaf_rows=20), categorical=[3])
                for name in ("by-node", "by-level")
            )
        )


@slow
def test_no_inner_loop_is_broken_up_or_copies_an_array():
    """Either would leave the results as they are, and make a fit many times slower."""
    logging = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "thunk_emitter=2", "JAX_PLATFORMS": "cpu"}
    run = subprocess.run(
        [sys.executable, Path(__file__).name],
        cwd=Path(__file__).parent,
        env=os.environ | logging,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-2000:]
    refusals = re.findall(r"Emitting small call .* as a call thunk: (.*)", run.stderr)
    # With several cores it refuses an outermost loop that starts with a copy, which does no harm.
    assert refusals or thread_count() == 1, "XLA no longer reports what it refuses"
    assert [reason for reason in refusals if not reason.startswith("Nested copy")] == []


def copies_in_inner_loops(text):
    """The shapes of the large arrays that are copied inside the marked calls' loops."""
    bodies = dict(re.findall(r"^(%\S+) \(.*?\{\n(.*?)\n\}", text, re.MULTILINE | re.DOTALL))

    def visit(name, is_marked, depth):
        for line in bodies[name].splitlines():
            shape = re.search(r"= \w+\[([\d,]+)\]\S* copy\(", line)
            if shape and depth and np.prod([int(size) for size in shape[1].split(",")]) > 128:
                yield shape[1]
            for kind, callee in re.findall(r"(body|to_apply)=(%[\w.-]+)", line):
                yield from visit(
                    callee,
                    is_marked or 'inlineable="false",xla' in line,
                    depth + (is_marked and kind == "body"),
                )

    return {shape for name in bodies if "inlineable" in bodies[name] for shape in visit(name, False, 0)}


if __name__ == "__main__":
    for classes, rule, learner, bins in [
        (2, jb.Discrete(), jb.Tree(1), None),
        (2, jb.Real(), jb.Tree(12, min_leaf_rows=2), None),
        (26, jb.Discrete(), jb.Tree(12, feature_fraction=0.2), 255),
        (10, jb.MH(), jb.Tree(12, min_leaf_rows=2), None),
        (3, jb.Logit(), jb.Tree(12, min_leaf_weight=1e-4), None),
    ]:
        X, y, _ = untidy(classes, rows=300_000)
        data = jb.prepare(X, max_bins=bins, categorical=[3])
        carry = jb.init(data, y, rule=rule, learner=learner).carry
        copied = copies_in_inner_loops(
            run_rounds.lower(carry, data.features, 2, np.int32(2)).compile().as_text()
        )
        assert not copied, (rule, learner, copied)
