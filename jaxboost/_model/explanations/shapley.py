"""Exact Shapley values of a sum of trees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import beside
from jaxboost._core import is_traced, require
from jaxboost._model.dispatch import run_compiled
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.explanations import treeshap
from jaxboost._model.explanations.trees import require_sum, require_trees
from jaxboost._model.fitted import Fitted, read_source
from jaxboost._model.records import on_host
from jaxboost.learners import Nodes
from jaxboost.sources import Source


def contributions(model: Fitted, X: Any) -> Array:
    """Shapley values of the scores: `[rows, features + 1, ...]`, with the base value last.

    They add up to `decision_function(X)`. A set of features is worth the expected score when only
    they are known: at a split on any other, a row goes both ways, in the shares of the weighted
    training rows. So the base value is the weighted mean score of those rows.

    Stumps are computed in JAX, and work under `jit`, `vmap` and `grad`. Deeper trees need the shap
    package and concrete input. For a feature bank, the columns are `explained_features(model)`.

    Lundberg, Erion and Lee (2018), "Consistent individualized feature attribution for tree ensembles".

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = jb.fit(X, y, rounds=20)
        >>> values = contributions(model, X)
        >>> values.shape, np.allclose(values.sum(1), model.decision_function(X), atol=1e-4)
        ((569, 31), True)
    """
    depth = require_trees(model, "contributions").depth
    require_sum(model, "contributions")
    source, features = read_source(model, X), explained_features(model)
    if depth == 1:
        return run_compiled(model, _of_stumps, source, features)
    require(
        not is_traced(model, source),
        "Shapley values of trees deeper than 1 come from the shap package, which cannot run inside jit, "
        "vmap or grad. Call contributions outside, or use stumps.",
    )
    with beside(source, model.status_code) as device:
        values = [treeshap.contributions(model[i], source, features) for i in np.ndindex(model.batch_shape)]
        stacked = np.stack(values).reshape(*model.batch_shape, *values[0].shape)
        return jax.device_put(stacked.astype(jnp.result_type(float)), device)


def explained_features(model: Fitted) -> Any:
    """The ascending feature numbers of the columns of `contributions`, without the base value's.

    For a table these are all features. For a feature bank, such as Haar's, they are those that the
    model, or any of a batch, uses. A trace cannot count them, so there the list has one place for
    each split, and the spare ones hold the bank's length.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> explained_features(jb.fit(X, y, rounds=20)).tolist() == list(range(30))
        True
    """
    require_trees(model, "explained_features")
    width = model.schema.width
    if model.schema.identity == "table":
        return np.arange(width, dtype=np.int32)
    nodes = model.hypotheses
    child, feature, alpha = on_host((nodes.child, nodes.feature, model.ensemble.alpha))
    used = (child > 0) & (alpha != 0)[..., None]
    if is_traced(used):
        most = min(width, alpha.size * (child.shape[-1] // 2))
        return jnp.unique(jnp.where(used, feature, width), size=most, fill_value=width)
    return np.unique(feature[used])


def _of_stumps(ensemble: Ensemble, source: Source, features: Array) -> Array:
    """A stump is a game of one player, who gets its score less its mean."""

    def add(totals: Array, this: tuple[Nodes, Array]) -> tuple[Array, Array]:
        stump, alpha = this
        scores = ensemble.leaf_scores(stump.value, stump.leaf_weight, alpha)
        cover = jnp.where(stump.child == 0, stump.cover, 0)
        mean = jnp.tensordot(cover / jnp.where(cover.any(), cover.sum(), 1), scores, 1, precision="highest")
        leaf = stump.select(jnp.arange(len(scores)), source, depth=1)
        gained = jnp.where(stump.child[0] > 0, (scores - mean[None])[leaf], 0)
        return totals.at[(features < stump.feature[0]).sum()].add(gained), mean

    zeros = ensemble.no_scores(source)
    start = jnp.broadcast_to(zeros, (len(features) + 1, *zeros.shape))
    totals, means = lax.scan(add, start, (ensemble.hypotheses, ensemble.alpha))
    return totals.at[-1].set(means.sum(0)).swapaxes(0, 1)
