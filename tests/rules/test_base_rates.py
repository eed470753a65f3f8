"""What every pair of a rule and a sampler promises, however unequal the classes are."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score

import jaxboost as jb

ROWS = 8000
RATES = {
    "1%": (0.99, 0.01),
    "5%": (0.95, 0.05),
    "50%": (0.5, 0.5),
    "many": (0.8, 0.1, 0.05, 0.03, 0.01, 0.01),
}
RULES = [jb.Discrete(), jb.Mada(), jb.Real(), jb.Gentle(), jb.MH(), jb.Logit()]
SAMPLERS = [None, jb.Bootstrap(), jb.Subsample(), jb.Undersample()]


class AnySampler(jb.Sampler):
    """Draws as one of `SAMPLERS` does. The choice is a leaf, so all of them share a compiled fit."""

    number: int = 3

    def factors(self, weights, truth, key):
        return jax.lax.switch(self.number - 1, [each.factors for each in SAMPLERS[1:]], weights, truth, key)


@functools.cache
def mixture(rates):
    """Training and test rows of Gaussian classes, and the true probabilities of the test rows."""
    rng, count = np.random.default_rng(0), len(rates)
    means = np.outer([0, 1], [1, 1, 1, 0, 0, 0]) if count == 2 else 1.7 * np.eye(6)
    y = rng.permutation(np.repeat(np.arange(count), np.round(ROWS * np.array(rates)).astype(int)))
    X, X_test = (means[y] + rng.standard_normal((2, ROWS, 6))).astype(np.float32)
    return X, X_test, y, softmax(X_test @ means.T - (means**2).sum(1) / 2 + np.log(rates), axis=1)


def auc(y, probabilities):
    return roc_auc_score(np.eye(probabilities.shape[1])[y], probabilities)


@pytest.mark.parametrize(
    ("rule", "sampler", "rates"),
    [
        pytest.param(
            rule,
            sampler and AnySampler(j),
            rates,
            id=f"{type(rule).__name__}-{type(sampler).__name__}-{name}",
            marks=[] if (i, j, len(rates)) == (0, 3, 2) else [pytest.mark.slow],
        )
        for i, rule in enumerate(RULES)
        for j, sampler in enumerate(SAMPLERS)
        for name, rates in RATES.items()
    ],
)
def test_it_ranks_well_and_keeps_the_base_rates(rule, sampler, rates):
    X, X_test, y, true = mixture(rates)
    model = jb.fit(X, y, 50, rule=rule, sampler=sampler)
    found = np.asarray(model.predict_proba(X_test))
    assert model.status == jb.Status.COMPLETED
    assert np.mean(model.history.alpha > 0) > 0.8
    assert auc(y, found) > auc(y, true) - 0.06
    assert log_loss(y, found) < 0.9 * log_loss(y, np.tile(rates, (ROWS, 1)))
    # SAMME and SAMME.R attend little to the rows that they are sure of, and are only roughly right there.
    rough = len(rates) > 2 and not rule.per_class
    np.testing.assert_array_less(np.abs(np.log(found.mean(0) / rates)), np.log(3 if rough else 1.5))


@pytest.mark.parametrize("name", ["1%", pytest.param("many", marks=pytest.mark.slow)])
def test_undersampling_with_balanced_weights_treats_the_classes_alike(name):
    rates = np.array(RATES[name])
    X, X_test, y, true = mixture(RATES[name])
    model = jb.fit(X, y, 50, sampler=AnySampler(), weights=1 / rates[y])
    assert np.mean(model.history.alpha > 0) > 0.8
    best = np.average((true / rates).argmax(1) == y, weights=1 / rates[y])
    assert np.average(model.predict(X_test) == y, weights=1 / rates[y]) > best - 0.1


@pytest.mark.slow
def test_samme_r_does_not_forget_the_rows_where_it_has_ruled_a_class_out():
    X, X_test, y, true = mixture(RATES["many"])
    model = jb.fit(X, y, 300, rule=jb.Real())
    assert np.mean(model.predict(X_test) == y) > np.mean(true.argmax(1) == y) - 0.06


def test_early_stopping_sees_progress_on_a_rare_class():
    X, X_test, y, true = mixture(RATES["1%"])
    model = jb.fit(X, y, 64, sampler=AnySampler(), validation=(X_test, y), patience=20)
    assert auc(y, np.asarray(model.predict_proba(X_test))) > auc(y, true) - 0.06
