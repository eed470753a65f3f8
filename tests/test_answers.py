"""Results that are known from elsewhere: worked by hand, published, or given by scikit-learn."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from samples import BREAST_CANCER_WEIGHTS, breast_cancer, split, tabular
from sklearn import datasets
from sklearn.ensemble import AdaBoostClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, train_test_split
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import jaxboost as jb

BAND_X = np.arange(1.0, 13)[:, None]
BAND_Y = np.where((BAND_X[:, 0] >= 4) & (BAND_X[:, 0] <= 7), 1, -1)


def accuracy(model, X, y):
    return (np.asarray(model.predict(X)) == y).mean()


def test_six_rows():
    X, y = np.array([[1, -1, -1, -1, 1, 1], [1, 1, 1, -1, -1, -1]]).T, [1, 1, -1, -1, 1, -1]
    models = (jb.fit(X, y, 2, key=key) for key in range(20))  # the columns tie in round 1
    model = next(model for model in models if model.hypotheses.feature[:, 0].tolist() == [0, 1])
    np.testing.assert_allclose(model.history.error, [1 / 3, 1 / 4], rtol=1e-6)
    np.testing.assert_allclose(model.history.alpha, [0.346574, 0.549306], atol=1e-6)
    np.testing.assert_allclose(model.weights_at(X, y, 1), np.array([1, 2, 1, 1, 1, 2]) / 8, rtol=1e-6)
    np.testing.assert_allclose(model.weights_at(X, y, 2), np.array([1, 2, 3, 1, 3, 2]) / 12, rtol=1e-6)


def test_the_band_is_learned_in_three_rounds():
    model = jb.fit(BAND_X, BAND_Y, 3, learner=jb.Tree(criterion="error"))
    assert model.history.train_error[0] == pytest.approx(0.25)
    assert model.history.train_error[2] == 0


def test_the_band_with_opposite_votes_only():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "custom_learner.py"))
    model = jb.fit(BAND_X, BAND_Y, 8, learner=example["OppositeVoteStump"]())
    errors = [0.2500, 0.2778, 0.2538, 0.2320, 0.3027, 0.2610, 0.3383, 0.2952]
    np.testing.assert_allclose(model.history.error, errors, atol=5e-5)
    assert model.history.train_error.min() == pytest.approx(1 / 12)
    assert model.weights_at(BAND_X, BAND_Y, 8).max() == pytest.approx(0.2930376, abs=2e-7)


def test_breast_cancer():
    X, X_test, y, y_test = breast_cancer()
    model = jb.fit(X, y, 1000)
    features = np.asarray(model.hypotheses.feature)[:, 0]
    right = np.round(143 * (1 - np.asarray(model.staged_error(X_test, y_test))))
    assert model.hypotheses.threshold[0, 0] == pytest.approx(106.1)
    np.testing.assert_allclose(model.history.error[:2], [0.070423, 0.116162], atol=1e-6)
    np.testing.assert_allclose(2 * model.history.alpha[:10], BREAST_CANCER_WEIGHTS, atol=2e-6)
    assert features[:10].tolist() == [22, 27, 21, 7, 13, 21, 22, 27, 11, 23]
    assert (right[0], right[9]) == (127, 135)
    assert np.argmax(model.history.train_error == 0) + 1 == 28
    assert len(set(features[:300])) == 26
    assert 133 <= right[27:].min() <= right[27:].max() <= 138


def test_the_bound():
    X, _, y, _ = breast_cancer()
    model = jb.fit(X, y, 100)
    error = np.asarray(model.history.error, float)
    np.testing.assert_allclose(model.history.bound, np.cumprod(2 * np.sqrt(error * (1 - error))), rtol=1e-4)
    assert (model.history.train_error <= model.history.bound).all()
    stump_says = np.diff(model.staged_decision_function(X), axis=0)[-1] > 0
    assert model.weights_at(X, y, 100) @ (stump_says != y) == pytest.approx(0.5, abs=1e-5)


def test_cross_validated_breast_cancer():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=0).split(X, y)
    scores = np.asarray(jb.cross_validate(X, y, folds, rounds=300))
    assert scores.shape == (50, 300)
    np.testing.assert_allclose(scores.mean(0)[[0, 49, 299]], [0.893, 0.965, 0.969], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "criterion"),
    [("breast_cancer", "gini"), ("breast_cancer", "entropy"), ("digits", "gini")]
    + [
        pytest.param(name, "gini", marks=pytest.mark.slow)
        for name in ("sonar", "ionosphere", "spambase", "satimage")
    ],
)
def test_stumps_agree_with_scikit_learn(name, criterion, dataset):
    load = getattr(datasets, f"load_{name}", None)
    X, X_test, y, _ = split(*load(return_X_y=True)) if load else tabular(dataset(f"tabular/{name}"))
    peer = AdaBoostClassifier(DecisionTreeClassifier(max_depth=1, criterion=criterion), random_state=0).fit(
        X, y
    )
    model = jb.fit(X, y, 50, learner=jb.Tree(criterion=None if criterion == "gini" else criterion))
    np.testing.assert_allclose(model.history.error, peer.estimator_errors_, atol=1e-5)
    assert model.hypotheses.feature[:, 0].tolist() == [tree.tree_.feature[0] for tree in peer.estimators_]
    thresholds = [tree.tree_.threshold[0] for tree in peer.estimators_[:20]]
    np.testing.assert_allclose(model.hypotheses.threshold[:20, 0], thresholds, rtol=1e-6)
    np.testing.assert_array_equal(model.predict(X_test), peer.predict(X_test))


def test_a_regression_tree_on_tied_values_agrees_with_scikit_learn():
    X, y = datasets.load_diabetes(return_X_y=True)
    model = jb.fit(X, y, 1, rule=jb.R2(), learner=jb.Tree(depth=3))
    np.testing.assert_allclose(
        model.predict(X), DecisionTreeRegressor(max_depth=3).fit(X, y).predict(X), rtol=1e-6
    )


@pytest.mark.slow
def test_hastie():
    X, y = datasets.make_hastie_10_2(12000, random_state=1)
    rules = jb.Discrete(), jb.Real(), jb.Gentle()
    discrete, *others = (
        1 - accuracy(jb.fit(X[:2000], y[:2000], 400, rule=r), X[2000:], y[2000:]) for r in rules
    )
    assert discrete == pytest.approx(0.116, abs=0.0065)  # two standard errors: near-ties flip late in a fit
    assert max(others) <= 0.065


@pytest.mark.slow
def test_digits():
    X, X_test, y, y_test = split(*datasets.load_digits(return_X_y=True))
    assert accuracy(jb.fit(X, y, 200), X_test, y_test) == pytest.approx(0.86, abs=0.033)  # likewise
    assert accuracy(jb.fit(X, y, 200, rule=jb.MH()), X_test, y_test) >= 0.93


@pytest.mark.slow
def test_deep_trees_on_letter(dataset):
    X, X_test, y, y_test = tabular(dataset("tabular/letter"))
    assert 1 - accuracy(jb.fit(X, y, 100, learner=jb.Tree(16, min_leaf_rows=2)), X_test, y_test) <= 0.033


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "peer"),
    [("satimage", 0.844), ("spambase", 0.953)],
)
def test_depth_three_is_within_a_point_of_scikit_learn(name, peer, dataset):
    X, X_test, y, y_test = tabular(dataset(f"tabular/{name}"))
    assert accuracy(jb.fit(X, y, 200, learner=jb.Tree(3)), X_test, y_test) >= peer - 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "depth", "rounds"), [(6000, 3, 200), (300, 6, 50)])
def test_letter_has_the_mean_accuracy_of_scikit_learn(rows, depth, rounds, dataset):
    """Fits part at their first tie, so only means over resamples compare. A small table has many ties."""
    archive, leads = dataset("tabular/letter"), []
    for seed in range(10):
        X, X_test, y, y_test = train_test_split(
            archive["X"],
            archive["y"],
            train_size=rows,
            test_size=4000,
            stratify=archive["y"],
            random_state=seed,
        )
        peer = AdaBoostClassifier(
            DecisionTreeClassifier(max_depth=depth), n_estimators=rounds, random_state=seed
        )
        model = jb.fit(X, y, rounds, learner=jb.Tree(depth), key=seed)
        leads.append(accuracy(model, X_test, y_test) - peer.fit(X, y).score(X_test, y_test))
    assert abs(np.mean(leads)) < 0.01


@pytest.mark.slow
def test_depth_three_on_letter_follows_scikit_learn_for_fifty_rounds(dataset):
    X, X_test, y, _ = tabular(dataset("tabular/letter"))
    peer = AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), random_state=0).fit(X, y)
    model = jb.fit(X, y, 50, learner=jb.Tree(3))
    np.testing.assert_allclose(model.history.error, peer.estimator_errors_, atol=1e-5)
    np.testing.assert_array_equal(model.predict(X_test), peer.predict(X_test))


@pytest.mark.slow
def test_adult_with_its_categories_and_missing_values(dataset):
    archive = dataset("tabular/adult")
    X, X_test, y, y_test = tabular(archive)
    data = jb.prepare(X, categorical=archive["categorical"])
    assert accuracy(jb.fit(data, y, 200, rule=jb.Logit()), X_test, y_test) >= 0.865
