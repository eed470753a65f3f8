"""`metric=` of `fit` and `cross_validate`, against scikit-learn's metrics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from samples import blobs
from scipy.special import log_softmax
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold

import jaxboost as jb

slow = pytest.mark.slow
ROUNDS = 8
X, Y = blobs()
WEIGHTS = np.arange(96) % 4.0
FOLDS = list(KFold(5, shuffle=True, random_state=0).split(X))
PROBLEMS = {
    "two": (Y, jb.Discrete()),  # whose few stumps tie many rows
    "three": (blobs(3)[1], jb.MH()),
    "labels": (np.column_stack([Y, X[:, 3] > 0]), jb.Gentle()),
}


def expected(metric, model, X, y, weights):
    """scikit-learn's value after each round."""
    values = []
    for t in range(1, ROUNDS + 1):
        p = np.asarray(model.truncate(t).predict_proba(X))
        if metric == "auc":
            values.append(
                roc_auc_score(y if y.ndim == 2 else np.eye(p.shape[1])[y], p, sample_weight=weights)
            )
        elif y.ndim == 2:
            values.append(log_loss(y.ravel(), p.ravel(), sample_weight=weights.repeat(y.shape[1])))
        else:
            values.append(log_loss(y, p, sample_weight=weights))
    return np.array(values)


@pytest.mark.parametrize("metric", ["auc", pytest.param("log_loss", marks=slow)])
@pytest.mark.parametrize(
    "problem", ["two", pytest.param("three", marks=slow), pytest.param("labels", marks=slow)]
)
def test_fit_keeps_the_round_of_the_best_metric(problem, metric):
    (y, rule), noisy = PROBLEMS[problem], X + blobs(seed=1)[0] / 2
    whole = jb.fit(X, y, ROUNDS, rule=rule)
    values = expected(metric, whole, noisy, y, WEIGHTS)
    losses = 1 - values if metric == "auc" else values
    model = jb.fit(X, y, ROUNDS, rule=rule, validation=(noisy, y, WEIGHTS), metric=metric)
    np.testing.assert_allclose(model.history.validation_loss, losses, atol=1e-5)
    np.testing.assert_allclose(
        model.history.validation_error, whole.staged_error(noisy, y, WEIGHTS), atol=1e-6
    )
    assert model.rounds_used == losses.argmin() + 1


@slow
@pytest.mark.parametrize(("problem", "metric"), [("two", "auc"), ("three", "log_loss"), ("labels", "auc")])
def test_cross_validation_gives_the_metrics_own_value(problem, metric):
    (y, rule), weights = PROBLEMS[problem], 1 + np.random.default_rng(0).random(96)
    found = jb.cross_validate(X, y, FOLDS, ROUNDS, rule=rule, weights=weights, metric=metric)
    for values, (a, b) in zip(found, FOLDS, strict=True):
        model = jb.fit(X[a], y[a], ROUNDS, rule=rule, weights=weights[a])
        np.testing.assert_allclose(values, expected(metric, model, X[b], y[b], weights[b]), atol=1e-4)


def test_the_default_is_the_log_loss_at_the_best_temperature():
    (X_val, y_val), rule = blobs(seed=1), jb.Discrete(1.7)
    scores = np.asarray(jb.fit(X, Y, 64, rule=rule).staged_decision_function(X_val), float)
    logits = np.stack([-scores, scores], axis=-1)
    losses = [
        -log_softmax(logits / t, -1)[:, np.arange(96), y_val].mean(1) for t in np.geomspace(1, 4096, 600)
    ]
    model = jb.fit(X, Y, 64, rule=rule, validation=(X_val, y_val))
    np.testing.assert_allclose(model.history.validation_loss, np.min(losses, 0), atol=2e-4)
    assert losses[0][-1] > 1.2 * model.history.validation_loss[-1]


@slow
def test_a_function_gets_the_held_out_rows_only_and_may_be_negative():
    def top_score(y, scores, weights):
        return -jnp.where(y == 1, scores[:, 0], -jnp.inf).max()

    y, rule = PROBLEMS["three"]
    found = jb.cross_validate(X, y, FOLDS, ROUNDS, rule=rule, metric=top_score)
    for values, (a, b) in zip(found, FOLDS, strict=True):
        scores = np.asarray(jb.fit(X[a], y[a], ROUNDS, rule=rule).staged_decision_function(X))
        np.testing.assert_allclose(values, -scores[:, b[y[b] == 1], 0].max(1), atol=1e-4)
    model = jb.fit(X[a], y[a], ROUNDS, rule=rule, validation=(X[b], y[b]), metric=top_score)
    assert model.rounds_used == values.argmin() + 1


@slow
def test_a_metric_that_is_no_number_is_reported():
    for metric, message in [(lambda y, s, w: s, "one number"), (lambda y, s, w: s[0] * np.nan, "is NaN")]:
        with pytest.raises(ValueError, match=message):
            jb.fit(X, Y, ROUNDS, validation=(X, Y), metric=metric)
    with pytest.warns(RuntimeWarning, match=r"NaN in folds \[1\]"):
        jb.cross_validate(X, Y, [FOLDS[0], (FOLDS[1][0], Y == 1)], ROUNDS, metric="auc")


@slow
@pytest.mark.parametrize("metric", [None, "auc"])
def test_a_batch_stops_as_its_single_fits_do(metric):
    X_val, y_val = blobs(3, seed=1)

    def fit(rate, y_val):
        options = {"validation": (X_val, y_val), "patience": 3, "metric": metric}
        return jb.fit(X, PROBLEMS["three"][0], 30, rule=jb.Gentle(rate), **options)

    rates = np.float32([0.3, 1, 1])
    with jax.numpy_rank_promotion("raise"):
        models = jax.jit(jax.vmap(fit))(rates, np.stack([y_val, y_val, y_val + 5]))
    assert models.rounds_used[:2].tolist() == [fit(rate, y_val).rounds_used for rate in rates[:2]]
    assert models.status[2] == jb.Status.BAD_LABELS
