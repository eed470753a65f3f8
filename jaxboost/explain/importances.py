"""How much each feature was used."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost._model.ensemble import Ensemble
from jaxboost.explain.trees import require_trees

if TYPE_CHECKING:
    from jaxboost._model.model import Model


def feature_importances(model: Model) -> Array:
    """`[features]`: each feature's share of a tree's gain, averaged over the trees with weights alpha.

    They sum to 1, or are all zero if no split gained anything. As with any measure of impurity, a
    feature of many distinct values has more chances to look useful.
    """
    require_trees(model, "feature_importances")
    model.require_usable()
    return model.apply(_importances, np.zeros(model.schema.width, jnp.result_type(float)))


def _importances(ensemble: Ensemble, zeros: Array) -> Array:
    nodes = ensemble.hypotheses
    return _shares(zeros.at[nodes.feature].add(ensemble.alpha[:, None] * _shares(nodes.gain)))


def _shares(amounts: Array) -> Array:
    total = amounts.sum(-1, keepdims=True)
    return amounts / jnp.where(total > 0, total, 1)
