"""Shapley values against their definition, importances, listings and the repr."""

import datetime
import itertools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from saved import specimens
from saved.specimens import sample

import jaxboost as jb
from jaxboost import explain, vision

ROWS = 120


def table(classes):
    """Two measurements, one of them often missing, a column of category codes, and uneven weights."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(ROWS, 2)), rng.integers(0, 9, ROWS)]).astype(np.float32)
    signal = X[:, 0] + X[:, 1] * (X[:, 2] % 2 - 0.3) + X[:, 2] % 3 + rng.normal(size=ROWS) / 2
    X[::5, 1] = X[::13, 2] = np.nan
    weights = rng.integers(0, 4, ROWS).astype(np.float32)
    return X, np.argsort(np.argsort(signal)) * classes // ROWS, weights


def goes_left(nodes, node, x):
    x = x[nodes.feature[node]]
    if not nodes.categorical[node]:
        return nodes.missing_left[node] if np.isnan(x) else x <= nodes.threshold[node]
    if np.isnan(x) or not 0 <= x < 32 * nodes.categories.shape[1]:
        return nodes.missing_left[node]
    return int(nodes.categories[node, int(x) // 32]) >> int(x) % 32 & 1


def brute_force(model, X, train, weights):
    """Shapley's formula over all subsets of the features, with covers counted from the training rows."""
    hypotheses, alphas = jax.device_get((model.hypotheses, model.history.alpha))
    votes = np.asarray(jax.vmap(model.ensemble.vote)(hypotheses.value, hypotheses.leaf_weight), float)
    width = X.shape[1]
    subsets = [s for size in range(width + 1) for s in itertools.combinations(range(width), size)]

    def worth(nodes, leaves, node, rows):
        """`[subsets, rows of X, ...]` below a node that the training `rows` reach."""
        if not nodes.child[node]:
            return np.broadcast_to(leaves[node], (len(subsets), len(X), *leaves.shape[1:]))
        left = np.array([goes_left(nodes, node, train[i]) for i in rows], bool)
        known = np.array([nodes.feature[node] in subset for subset in subsets])[:, None]
        share = np.where(
            known, [goes_left(nodes, node, x) for x in X], np.average(left, weights=weights[rows])
        )
        share = share.reshape(share.shape + (1,) * (leaves.ndim - 1))
        below = [
            worth(nodes, leaves, nodes.child[node] + i, rows[side]) for i, side in enumerate([left, ~left])
        ]
        return share * below[0] + (1 - share) * below[1]

    trees = [jax.tree.map(lambda field, t=t: field[t], hypotheses) for t in range(len(alphas))]
    total = sum(
        a * worth(*tree, 0, np.arange(len(train))) for a, *tree in zip(alphas, trees, votes, strict=True)
    )
    value = dict(zip(subsets, total, strict=True))
    shapley = [
        sum(
            (value[tuple(sorted((*s, j)))] - value[s]) / (width * math.comb(width - 1, len(s)))
            for s in subsets
            if j not in s
        )
        for j in range(width)
    ]
    return np.stack([*shapley, value[()]], axis=1)


def assert_exact(model, train, weights):
    nodes = jax.device_get(model.hypotheses)
    X = train[:40].copy()
    X[:2, 2] = 30, 1000  # categories that were never seen
    X[2:10, 0] = np.resize(nodes.threshold[(nodes.child > 0) & (nodes.feature == 0)], 8)
    found = np.asarray(model.contributions(X))
    np.testing.assert_allclose(found, brute_force(model, X, train, weights), atol=2e-5)
    np.testing.assert_allclose(found.sum(1), model.decision_function(X), atol=2e-5)
    mean = np.average(model.decision_function(train), axis=0, weights=weights)
    np.testing.assert_allclose(found[0, -1], mean, atol=2e-5)


@pytest.fixture(scope="module")
def stumps():
    X, y, weights = table(2)
    return jb.fit(jb.prepare(X, categorical=[2]), y, 12, weights=weights)


def test_stumps_match_the_definition(stumps):
    X, _, weights = table(2)
    assert_exact(stumps, X, weights)


@pytest.mark.slow
def test_trees_with_missing_values_and_categories_match_the_definition():
    pytest.importorskip("shap")
    X, y, weights = table(3)
    model = jb.fit(jb.prepare(X, categorical=[2]), y, 16, learner=jb.Tree(3), weights=weights)
    tests = np.asarray(model.hypotheses.categorical)
    assert (tests[:, 0] & tests[:, 1:].any(1)).any(), "no path tests the categories twice"
    assert_exact(model, X, weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "classes", "depth"), [(jb.Real(0.3), 2, None), (jb.Logit(), 3, 1), (jb.MH(), 3, 2)]
)
def test_other_rules_match_the_definition(rule, classes, depth):
    X, y, weights = table(classes)
    learner = jb.Tree(depth, min_leaf_rows=1 if depth else 3)
    assert_exact(jb.fit(X, y, 6, rule=rule, learner=learner, weights=weights), X, weights)


def test_batches_and_traces_give_each_models_own_values():
    models, X = sample("batch"), specimens.X.astype(np.float32)
    each = np.stack([model.contributions(X) for model in models])
    assert each.shape == (2, specimens.ROWS, 4)
    np.testing.assert_allclose(models.contributions(X), each, atol=1e-6)
    traced = jax.jit(jax.vmap(jb.Model.contributions, (0, None)))(models, X)
    np.testing.assert_allclose(traced, each, atol=1e-6)
    np.testing.assert_allclose(models.feature_importances()[1], models[1].feature_importances(), atol=1e-6)


def test_trees_on_a_frame_match_the_definition():
    pytest.importorskip("shap")
    model = sample("frame")
    encoded = model.encode(specimens.frame)
    X = np.asarray(encoded.source.dense())
    expected = brute_force(model, X, X, np.ones(len(X)))
    np.testing.assert_allclose(model.contributions(specimens.frame), expected, atol=2e-5)
    with pytest.raises(ValueError, match="cannot run inside jit"):
        jax.jit(model.contributions)(encoded)


def test_a_batch_of_deeper_trees():
    pytest.importorskip("shap")
    model = sample("frame")
    halved = model.replace(history=model.history.replace(alpha=np.asarray(model.history.alpha) / 2))
    values = jax.tree.map(lambda *leaves: np.stack(leaves), model, halved).contributions(specimens.frame)
    np.testing.assert_allclose(values[0], 2 * values[1], atol=1e-6)
    np.testing.assert_allclose(values[0].sum(1), model.decision_function(specimens.frame), atol=1e-5)


@pytest.mark.slow
def test_gradients_in_the_sample_weights_match_finite_differences():
    X, y, weights = table(2)
    with jax.enable_x64():
        weights, direction = weights + 1.0 + np.arange(ROWS) / ROWS, np.cos(np.arange(ROWS))
        data = jb.prepare(X)

        @jax.jit
        @jax.value_and_grad
        def explained(weights):
            values = jb.fit(data, y, 3, rule=jb.Gentle(), weights=weights).contributions(X)
            return jnp.square(values).sum()

        slope = (explained(weights + 1e-6 * direction)[0] - explained(weights - 1e-6 * direction)[0]) / 2e-6
        np.testing.assert_allclose(explained(weights)[1] @ direction, slope, rtol=1e-5)


def test_a_feature_bank_is_explained_by_its_used_features():
    model, source = sample("haar"), vision.haar_bank((6, 6)).on(specimens.patches)
    used = explain.explained_features(model)
    assert used.tolist() == sorted(set(np.asarray(model.hypotheses.feature)[:, 0].tolist()))
    as_table = model.replace(schema=type(model.schema)(model.schema.width))
    whole = np.asarray(as_table.contributions(np.asarray(source.dense())))
    np.testing.assert_allclose(model.contributions(source), whole[:, [*used, -1]], atol=1e-6)
    traced = np.asarray(jax.jit(jb.Model.contributions)(model, source))
    np.testing.assert_allclose(traced[:, [*range(len(used)), -1]], whole[:, [*used, -1]], atol=1e-6)


def test_a_model_without_splits_has_only_a_base_value():
    model = sample("real")
    nodes = jax.device_get(model.hypotheses)
    root = np.arange(3) == 0
    nodes = nodes.replace(child=0 * nodes.child, gain=0 * nodes.gain, value=nodes.value[:, ::-1].copy())
    model = model.replace(hypotheses=nodes.replace(cover=nodes.cover * root))
    values = np.asarray(model.contributions(specimens.X))
    assert not values[:, :-1].any()
    np.testing.assert_allclose(values[:, -1], model.decision_function(specimens.X), atol=1e-6)
    assert not np.any(model.feature_importances())
    assert model.describe().count("always: ") == specimens.ROUNDS


def test_what_cannot_be_explained_is_refused_by_name():
    with pytest.raises(ValueError, match="R2 predicts their weighted median"):
        sample("regressor").model_.contributions(specimens.X)
    for method in (lambda m: m.contributions(specimens.X), jb.Model.feature_importances, jb.Model.describe):
        with pytest.raises(ValueError, match="NaiveBayes"):
            method(sample("gentle_bayes"))
    with pytest.raises(ValueError, match="batch"):
        sample("batch").describe()


@pytest.mark.slow
def test_importances_match_scikit_learn():
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    X, y, _ = table(2)
    X = np.nan_to_num(X)
    theirs = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=5, random_state=0).fit(X, y)
    ours = jb.fit(X, y, 5, learner=jb.Tree(2)).feature_importances()
    np.testing.assert_allclose(ours, theirs.feature_importances_, atol=1e-5)


def test_the_importances_of_stumps_are_shares_of_alpha(stumps):
    alpha, feature = np.asarray(stumps.history.alpha), np.asarray(stumps.hypotheses.feature)[:, 0]
    np.testing.assert_allclose(
        stumps.feature_importances(), np.bincount(feature, alpha, 3) / alpha.sum(), 1e-5
    )


def follow(listing, row):
    """The score that someone who reads the listing would give a row of a frame."""

    def holds(condition):
        name, test, operand = re.fullmatch(r"(.*?) (<=|>|not in|in|is) (.*)", condition).groups()
        if test == "is":
            return np.isnan(row[name]) == (operand == "missing")
        if test.endswith("in"):
            return (row[name] in eval(operand)) == (test == "in")
        if np.isnan(row[name]):
            return operand.endswith("or missing")
        return (row[name] <= float(operand.split()[0])) == (test == "<=")

    total, open_depth = 0, 0
    for line in listing.splitlines()[1:]:
        depth = len(line) - len(line.lstrip())
        condition, _, outcome = line.strip().rpartition(":")
        if not depth:
            open_depth = 2
        elif depth <= open_depth:
            open_depth = depth + 2 * holds(condition)
            if outcome and open_depth > depth:
                total = total + np.array(eval(outcome.partition("(")[0]))
    return total


def test_following_the_listing_by_hand_gives_the_scores():
    model = sample("classifier").model_
    listing = model.describe()
    assert all(text in listing for text in ("colour in {", "time <= 1", "größe $ <= "))
    by_hand = [follow(listing, row) for row in specimens.frame.to_dict("records")]
    np.testing.assert_allclose(by_hand, model.decision_function(specimens.frame), atol=2e-3)
    assert listing.startswith(model.describe(2))
    assert model.describe(2).count("\nround ") == 2


@pytest.mark.parametrize(
    ("unit", "step", "shown"),
    [
        ("D", 2, "2024-01-20"),
        ("D", 1, "2024-01-10T11:58"),  # noon, to within float32's steps of two minutes
        ("s", 1, "2024-01-01T00:00:09.500"),
    ],
)
def test_the_listing_shows_dates_as_dates(unit, step, shown, tmp_path):
    when = np.datetime64("2024-01-01", unit) + (step * np.arange(32)).astype(f"m8[{unit}]")
    for X, expected in [
        (when, shown),
        (when.astype(object), shown),
        (when.astype("M8[us]").astype(int), r"\d+"),
    ]:
        jb.save(jb.fit(X[:, None], np.arange(32) >= 10, 1), tmp_path / "model")
        assert re.search(f"x0 <= {expected}[: ]", jb.load(tmp_path / "model").describe())


def test_the_listing_shows_times_of_day_on_a_clock():
    X = np.array([[datetime.time(9, 2 * minute % 60) if minute < 30 else None] for minute in range(32)])
    assert re.search("x0 <= 09:19:00[: ]", jb.fit(X, np.arange(32) >= 10, 1).describe())


@pytest.mark.parametrize(
    "ids",
    [
        2**62 + np.arange(32),
        -(2**63) + 3 * np.arange(32),
        np.uint64(2**64 - 40) + np.arange(32, dtype=np.uint64),
        2**60 + 2**50 * np.arange(32),  # which need no conversion
        np.append(np.arange(10) * 10**4, 2**62 + np.arange(22)),  # which are ranked
    ],
)
def test_the_listing_is_exact_for_whole_numbers_beyond_float64(ids):
    model = jb.fit(ids[:, None], np.arange(32) >= 10, 1)
    shown = int(re.search(r"x0 <= (-?\d+)", model.describe())[1])
    assert int(ids[9]) <= shown < int(ids[10])
    assert model.predict(np.array([[shown], [shown + 1]], ids.dtype)).tolist() == [False, True]


def test_a_split_of_missing_from_present_says_so():
    model = sample("real")
    nodes = jax.device_get(model.hypotheses)
    nodes = nodes.replace(
        threshold=np.full_like(nodes.threshold, np.finfo(np.float32).max), missing_left=nodes.child < 0
    )
    assert re.search(r"x\d is present: .*\n  x\d is missing: ", model.replace(hypotheses=nodes).describe(1))


def test_the_repr_says_what_the_model_is():
    model = sample("real")
    error = f"{model.history.train_error[-1]:.4g}"
    assert repr(model) == (
        "Model(Real(learning_rate=0.5), Tree(), Subsample(fraction=0.8), 3 features, 2 classes, 4 rounds, "
        f"train error {error}, COMPLETED)"
    )
    assert "2 of 4 rounds" in repr(model.replace(rounds_used=np.int32(2)))
    assert "0 rounds" in repr(model.truncate(0))
    assert re.search(r"learning_rate=0.5 to 1\).*batch of 2", repr(sample("batch")))


@pytest.mark.parametrize("placeholder", [None, 0, object(), "leaf", (), np.shape, jax.typeof, np.isnan])
def test_the_repr_survives_placeholder_leaves(placeholder):
    replace = placeholder if callable(placeholder) else lambda _: placeholder
    for name in ("real", "batch"):
        assert "3 features" in repr(jax.tree.map(replace, sample(name)))


def test_the_repr_of_a_traced_model():
    seen = []
    jax.eval_shape(lambda model: seen.append(repr(model)), sample("batch"))
    assert seen == ["Model(Discrete(learning_rate=...), Tree(), 3 features, 2 classes, batch of 2, 4 rounds)"]
