"""`fit` on concrete input: its errors, its ends, and its companions."""

import pickle
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from jax import lax
from samples import assert_identical, assert_same_trees, blobs, breast_cancer

import jaxboost as jb
from jaxboost._boost.chunks import ChunkedFit

X, y = blobs()
X_VAL, Y_VAL = blobs(seed=1)


def changed(array, value):
    result = array.astype(float)
    result.flat[3] = value
    return result


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": y[:-1]}, r"y has shape \(95,\), but X has 96 rows"),
        ({"X": X[:0], "y": y[:0]}, "empty"),
        ({"X": X[:, :0]}, "empty"),
        ({"X": X[:, 0]}, "2-D"),
        ({"X": changed(X, np.inf)}, "infinite"),
        ({"y": changed(y, np.nan)}, "y holds NaN"),
        ({"y": changed(y, np.inf)}, "infinite"),
        ({"y": changed(y, 0.5)}, "continuous.*R2"),
        ({"y": y.astype(str)}, "AdaBoostClassifier"),
        ({"y": y + 2**40}, "too large"),
        ({"y": np.arange(96) % 3, "num_classes": 2}, "3 classes, but num_classes is 2"),
        ({"y": 1.7e9 + y, "rule": jb.R2()}, "Centre and scale"),
        ({"weights": changed(y, -1)}, "negative"),
        ({"weights": changed(y, np.nan)}, "weights holds NaN"),
        ({"weights": 0 * y}, "all zero"),
        ({"weights": y[:5]}, "weights has shape"),
        ({"rounds": 0}, "rounds must be an integer"),
        ({"rounds": 2.5}, "rounds must be an integer"),
        ({"rule": jb.Discrete(0)}, "learning_rate must be one number above 0"),
        ({"rule": jb.Gentle}, "rule must be an instance"),
        ({"sampler": jb.Subsample(1.5)}, "fraction .* at most 1"),
        ({"rule": jb.R2(), "learner": jb.Tree(criterion="entropy")}, "squared error"),
        ({"key": jax.random.split(jax.random.key(0))}, "one JAX key"),
        ({"rule": jb.Discrete("fast")}, "learning_rate is 'fast'"),
        ({"patience": 3}, "needs validation"),
        ({"metric": "auc"}, "needs validation"),
        ({"validation": (X, y), "metric": "f1"}, "metric must be one of"),
        ({"validation": (X, y), "metric": "auc", "rule": jb.R2()}, r"\['error'\] for regression"),
        ({"validation": (X, y, y), "metric": "auc"}, "more than one class"),
        ({"validation": (X[:, :2], y)}, "In validation: X has 2 features"),
        ({"validation": (X, y + 5)}, r"In validation: y holds \[5, 6\]"),
        ({"X": jb.prepare(np.abs(X).round(), categorical=[1]), "learner": jb.Logistic()}, "One-hot"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(**{"X": X, "y": y, **arguments})


def test_prediction_refuses_other_columns():
    with pytest.raises(ValueError, match=r"X has 3 features, but .* expecting 4"):
        jb.fit(X, y, 2).predict(X[:, :3])


@pytest.mark.parametrize("values", [(False, True), (-1, 1), (3, 8), (0.0, 1.0)])
def test_labels_come_back_as_given(values):
    predicted = np.asarray(jb.fit(X, np.array(values)[y], 10).predict(X))
    assert predicted.dtype.kind == np.array(values).dtype.kind
    np.testing.assert_array_equal(predicted, np.array(values)[jb.fit(X, y, 10).predict(X)])


def test_one_row_or_one_class_is_certain():
    for rows in (1, 96):
        model = jb.fit(X[:rows], np.full(rows, 7), 5)
        assert model.status == jb.Status.PERFECT
        assert model.predict(X).tolist() == [7] * 96
        assert model.predict_proba(X).tolist() == [[1]] * 96


def test_after_a_stop_alpha_is_zero_and_the_records_repeat():
    model = jb.fit(X, X[:, 1] > 0, 5)
    assert (model.status, model.rounds_used) == (jb.Status.PERFECT, 1)
    assert model.history.alpha.tolist() == [0.5, 0, 0, 0, 0]
    assert len(set(model.history.bound.tolist())) == 1
    assert model.hypotheses.feature[:, 0].tolist() == [1] * 5


def test_a_perfect_learner_in_a_later_round_decides_the_vote():
    labels = X[:, 1] > 0
    models = [jb.fit(X, labels, 50, learner=jb.Tree(feature_fraction=0.25), key=key) for key in range(4)]
    assert max(model.rounds_used for model in models) > 2
    for model in models:
        assert model.status == jb.Status.PERFECT
        np.testing.assert_array_equal(model.predict(X_VAL), X_VAL[:, 1] > model.hypotheses.threshold[-1, 0])


def test_no_edge_is_named():
    with pytest.warns(RuntimeWarning, match="NO_EDGE.*depth"):
        model = jb.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], 5)
    assert (model.status, model.rounds_used) == (jb.Status.NO_EDGE, 0)
    assert model.predict_proba([[0, 0]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("rate", [3, 20, 100])
def test_a_high_learning_rate_ends_finite_and_is_never_mistaken_for_perfect(rate):
    X, _, y, _ = breast_cancer()
    with pytest.warns(RuntimeWarning, match="DIVERGED"):
        model = jb.fit(X, y, 200, rule=jb.Discrete(rate))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((model, model.predict_proba(X))))


def test_a_learner_that_gives_nan_ends_the_fit():
    class Broken(jb.Learner):
        def fit(self, X, task, key):
            return X[0, 0] * np.nan

        def predict(self, hypothesis, X):
            return X[:, :2] * hypothesis

    with pytest.warns(RuntimeWarning, match="DIVERGED"):
        assert not np.isnan(jb.fit(X, y, 3, learner=Broken()).decision_function(X)).any()


def test_unseen_nan_and_categories_follow_the_heavier_side():
    x = np.repeat([0.0, 1, 2], [10, 70, 16])[:, None]
    for data in (x, jb.prepare(x, categorical=[0])):
        assert jb.fit(data, x[:, 0] > 0, 1).predict([[np.nan], [0]]).tolist() == [True, False]
    model = jb.fit(data, x[:, 0] == 1, 1)
    assert model.predict([[0], [1], [2], [5], [900], [-1], [np.nan]]).tolist() == [0, 1, 0, 1, 1, 1, 1]


def test_an_unlimited_tree_fits_its_rows():
    model = jb.fit(X, y, 3, learner=jb.Tree(depth=None))
    assert model.status == jb.Status.PERFECT
    assert model.hypotheses.child.shape == (3, 191)
    np.testing.assert_array_equal(model.predict(X), y)


def test_staged_scores_margins_and_truncation_agree():
    model = jb.fit(X, y, 100)
    staged = np.asarray(model.staged_decision_function(X))
    np.testing.assert_allclose(staged[69], model.truncate(70).decision_function(X), atol=1e-5)
    np.testing.assert_allclose(
        model.margins(X, y), (2 * y - 1) * staged[-1] / model.history.alpha.sum(), atol=1e-6
    )
    np.testing.assert_allclose(model.history.train_error, ((staged > 0) != y).mean(1), atol=1e-6)
    np.testing.assert_array_equal(model.staged_predict(X), staged > 0)
    assert_identical(model.truncate(70), jb.fit(X, y, 70))
    assert not model.truncate(0).decision_function(X).any()
    assert_identical(pickle.loads(pickle.dumps(model)), model)


def test_a_hand_written_loop_gives_the_same_model():
    data = jb.prepare(X)
    start = jb.init(data, y)
    np.testing.assert_allclose(start.weights, np.full(96, 1 / 96))
    state, infos = lax.scan(lambda state, _: jb.step(state, data), start, length=20)
    model = jb.Model.from_steps(state, infos)
    assert_same_trees(model, jb.fit(data, y, 20))
    np.testing.assert_allclose(model.weights_at(data, y, 20), state.weights, rtol=1e-5)
    np.testing.assert_array_equal(model.predict(X), jb.fit(data, y, 20).predict(X))


def test_resuming_keeps_the_settings_and_the_key():
    options = {"sampler": jb.Subsample(0.5), "key": jax.random.key(3), "rule": jb.Discrete(0.5)}
    assert_identical(jb.fit(X, y, 70, resume=jb.fit(X, y, 30, **options)), jb.fit(X, y, 100, **options))
    with pytest.raises(ValueError, match="keeps its rule"):
        jb.fit(X, y, 5, rule=jb.Gentle(), resume=jb.fit(X, y, 5))


@pytest.mark.parametrize("patience", [3, 20, None])
def test_early_stopping_keeps_the_best_round(patience):
    whole = jb.fit(X, y, 120)
    errors = np.round(96 * np.asarray(whole.staged_error(X_VAL, Y_VAL)))
    best = 0
    for t in range(120):
        best = t if errors[t] < errors[best] else best
        if t - best == patience:
            break
    model = jb.fit(X, y, 120, validation=(X_VAL, Y_VAL), patience=patience, metric="error")
    assert (model.status, model.rounds_used) == (jb.Status.EARLY_STOPPED, best + 1)
    np.testing.assert_array_equal(model.decision_function(X), whole.truncate(best + 1).decision_function(X))
    np.testing.assert_allclose(96 * model.history.validation_error[: t + 1], errors[: t + 1], atol=1e-3)
    assert_identical(jb.fit(X, y, 5, resume=model), whole.truncate(best + 6))
    if patience == 3:
        traced = jax.jit(lambda y: jb.fit(X, y, 120, validation=(X_VAL, Y_VAL), patience=3, metric="error"))(
            y
        )
        assert_same_trees(traced, model)


def test_resuming_keeps_the_bins_and_the_votes_of_earlier_rounds():
    data = jb.prepare(X, max_bins=4)
    assert_identical(jb.fit(X, y, 10, resume=jb.fit(data, y, 10)), jb.fit(data, y, 20))
    with pytest.raises(ValueError, match=r"keeps its rule.*smoothing"):
        jb.fit(X, y, 5, rule=jb.Real(0.5), resume=jb.fit(X, y, 5, rule=jb.Real(smoothing=0.1)))


def test_large_integers_are_read_alike_by_every_method():
    whole = (X * 1e11).astype(np.int64)
    model = jb.fit(whole, y, 10)
    expected = jb.fit(whole.astype(float), y, 10).predict(whole.astype(float))
    np.testing.assert_array_equal(model.staged_predict(whole)[-1], expected)
    np.testing.assert_array_equal(jax.jit(model.predict)(model.encode(whole)), expected)


def test_outliers_do_not_hide_the_best_regression_split():
    features = blobs(rows=5000)[0]
    features[:2], targets = 0, np.sign(features[:, 3])
    targets[:2] = 1000, -1000
    nodes = jb.fit(features, targets, 1, rule=jb.R2()).hypotheses
    assert nodes.feature[0, 0] == 3
    assert abs(nodes.threshold[0, 0]) < 0.01


def test_staged_medians_equal_those_of_the_truncated_models():
    features, targets = blobs(None)
    model = jb.fit(features, targets, 21, rule=jb.R2(0.3))
    assert model.rounds_used == 21
    expected = [model.truncate(t).predict(X_VAL) for t in range(1, 22)]
    np.testing.assert_array_equal(model.staged_predict(X_VAL), expected)


def test_progress_shows_the_error_only_when_wanted(capsys):
    jb.fit(X, y, 100)
    assert not capsys.readouterr().err
    jb.fit(X, y, 100, progress=True)
    shown = capsys.readouterr().err
    assert "100/100" in shown
    assert "train error" in shown


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    path, advance = tmp_path / "fit.jb", ChunkedFit.advance

    def interrupt(run, limit):
        if run.done:
            raise KeyboardInterrupt
        advance(run, limit)

    with monkeypatch.context() as patch:
        patch.setattr(ChunkedFit, "advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            jb.fit(X, y, 300, checkpoint=path)
    assert 0 < jb.load(path).rounds_used < 300
    for _ in range(2):  # the second call finds the fit finished
        assert_identical(jb.fit(X, y, 300, checkpoint=path), jb.fit(X, y, 300))

    saved = path.read_bytes()
    assert_identical(jb.fit(X, y, 50, checkpoint=path), jb.fit(X, y, 50))
    for other in ({"X": X + 1}, {"y": 1 - y}, {"rule": jb.Discrete(0.5)}):
        with pytest.raises(ValueError, match="not a checkpoint of this fit"):
            jb.fit(**{"X": X, "y": y, "checkpoint": path, **other})
    assert path.read_bytes() == saved


KILLED = """
import sys, numpy as np, jaxboost as jb, jaxboost._boost.monitor
jaxboost._boost.monitor.CHECKPOINT_SECONDS = 0
X = np.random.default_rng(0).standard_normal((3000, 40))
jb.fit(X, (X[:, :10] ** 2).sum(1) > 9.34, 3000, sampler=jb.Bootstrap(), checkpoint=sys.argv[1])
"""


@pytest.mark.slow
def test_a_killed_fit_resumes_to_the_same_bits(tmp_path):
    killed, whole = tmp_path / "killed.jb", tmp_path / "whole.jb"
    with subprocess.Popen([sys.executable, "-c", KILLED, killed]) as process:
        while not killed.exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(np.random.default_rng(0).uniform(0, 0.3))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert jb.load(killed).rounds_used < 3000
    for path in (killed, whole):
        subprocess.run([sys.executable, "-c", KILLED, path], check=True)
    assert_identical(jb.load(killed), jb.load(whole))


def test_importing_loads_no_extra_and_changes_no_setting():
    program = (
        "import sys, jax; before = dict(jax.config.values)\n"
        "import jaxboost; assert dict(jax.config.values) == before\n"
        "print(*{'sklearn', 'optax', 'tqdm', 'pandas', 'matplotlib', 'onnx', 'shap'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


def test_ties_go_to_each_feature_alike_over_rounds_and_keys():
    copies = np.repeat(X[:, :1], 4, axis=1)
    chosen = np.stack([jb.fit(copies, y, 40, key=key).hypotheses.feature[:, 0] for key in range(40)])
    assert len(np.unique(chosen, axis=0)) == 40
    np.testing.assert_allclose(np.bincount(chosen.ravel()) / chosen.size, 0.25, atol=0.04)
    for table in (chosen, chosen.T):
        assert np.mean(table[1:] == table[:-1]) == pytest.approx(0.25, abs=0.04)
