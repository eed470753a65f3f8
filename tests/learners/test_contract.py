"""What every pair of a rule and a learner promises."""

import jax
import numpy as np
import pytest
from samples import assert_identical, blobs

import jaxboost as jb


class NearestMean(jb.Learner):
    """Ignores the weights, and so is boosted by resampling."""

    takes_weights = False

    def fit(self, X, task, key):
        y = task.y if task.num_classes else (task.y > task.y.mean()).astype(int)
        members = jax.nn.one_hot(y, task.num_classes or 2)
        members /= members.sum(0, keepdims=True).clip(1)
        return members.T @ X, None if task.num_classes else members.T @ task.y

    def predict(self, hypothesis, X):
        chances = jax.nn.softmax(-((X[:, None] - hypothesis[0][None]) ** 2).sum(2))
        return chances if hypothesis[1] is None else chances @ hypothesis[1]


RULES = [jb.Discrete(), jb.Real(0.5), jb.Gentle(), jb.Logit(), jb.Mada(), jb.MH(0.5), jb.R2()]
LEARNERS = [jb.Tree(), jb.Tree(2), jb.Logistic(), jb.NaiveBayes(), jb.LinearSVM(), jb.MLP(), NearestMean()]
QUICK = {(0, 0), (2, 2), (6, 3)}
PAIRS = [
    pytest.param(
        rule,
        learner,
        None if isinstance(rule, jb.R2) else 2 + (i + j) % 2,
        id=f"{type(rule).__name__}-{type(learner).__name__}{getattr(learner, 'depth', '')}",
        marks=[] if (i, j) in QUICK else [pytest.mark.slow],
    )
    for i, rule in enumerate(RULES)
    for j, learner in enumerate(LEARNERS)
]


@pytest.mark.parametrize(("rule", "learner", "classes"), PAIRS)
def test_contract(rule, learner, classes):
    X, y = blobs(classes, rows=224)
    (X, X_test), (y, y_test) = np.split(X, [96]), np.split(y, [96])

    def fit(X, y, rounds=8, **options):
        return jb.fit(X, y, rounds, rule=rule, learner=learner, num_classes=classes, **options)

    def close(a, b):
        np.testing.assert_allclose(a, b, atol=5e-3, rtol=5e-3)

    with jax.numpy_rank_promotion("raise"):
        model = fit(X, y)
        scores = model.decision_function(X_test)
        assert model.staged_error(X_test, y_test)[-1] < 0.75 * (1 - 1 / classes if classes else 1), (
            "it learns"
        )
        assert_identical(fit(X, y, 5, resume=fit(X, y, 3)), model)

        # Counts that total the number of rows, so that the repeated rows have the same shape.
        counts = np.random.default_rng(0).multinomial(96, np.ones(96) / 96)
        weighted = fit(X, y, weights=counts).decision_function(X_test)
        if not learner.is_random:
            close(fit(X.repeat(counts, 0), y.repeat(counts)).decision_function(X_test), weighted)

        batched = jax.jit(
            jax.vmap(lambda X, y, w: fit(X, y, weights=w).decision_function(X_test), (None, None, 0))
        )
        close(batched(X, y, np.stack([np.ones(96), counts])), np.stack([scores, weighted]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit ended")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rule", [type(rule) for rule in RULES])
def test_awkward_data_gives_a_finite_model_or_a_reason(rule, classes):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, y = blobs(None if rule is jb.R2 else classes, seed=seed)
        X, weights, rounds, rate = X.astype(float), None, 200, 1.0
        match seed % 6:
            case 0:
                X *= 10.0 ** rng.integers(-200, 200, 4)
            case 1:  # duplicates with other labels
                X[:20], y[:20] = X[20:40], y.max() - y[20:40]
            case 2:  # one row in a class
                y = np.where(np.arange(96) == 0, y.max(), np.minimum(y, y.max() - 1))
            case 3:
                weights = 10.0 ** rng.uniform(-30, 0, 96)
            case 4:
                rounds = 10_000
            case 5:
                rate = [3.0, 100.0][seed // 6]
        model = jb.fit(X, y, rounds, rule=rule(rate), weights=weights)
        outputs = model.decision_function(X), model.predict(X) if rule is jb.R2 else model.predict_proba(X)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((model, outputs))), seed
        if rate == 1 and rule is not jb.R2:
            baseline = 1 - np.bincount(y, weights).max() / np.bincount(y, weights).sum()
            assert np.average(model.predict(X) != y, weights=weights) < baseline, seed
