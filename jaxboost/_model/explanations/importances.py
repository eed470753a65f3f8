"""How much each feature was used."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost._model.dispatch import run_compiled
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.explanations.trees import require_trees
from jaxboost._model.fitted import Fitted, require_usable


def feature_importances(model: Fitted) -> Array:
    """`[features]`: each feature's share of a tree's gain, averaged over the trees with weights alpha.

    They sum to 1, or are all zero if no split gained anything. As with any measure of impurity, a
    feature of many distinct values has more chances to look useful.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> shares = feature_importances(jb.fit(X, y, rounds=20))
        >>> shares.shape, round(float(shares.sum()), 4)
        ((30,), 1.0)
    """
    require_trees(model, "feature_importances")
    require_usable(model)
    return run_compiled(model, _importances, np.zeros(model.schema.width, jnp.result_type(float)))


def _importances(ensemble: Ensemble, zeros: Array) -> Array:
    nodes = ensemble.hypotheses
    return _shares(zeros.at[nodes.feature].add(ensemble.alpha[:, None] * _shares(nodes.gain)))


def _shares(amounts: Array) -> Array:
    total = amounts.sum(-1, keepdims=True)
    return amounts / jnp.where(total > 0, total, 1)
