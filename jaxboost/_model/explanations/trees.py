"""A model's trees one at a time on the host, for whatever reads, draws or exports them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxboost._core import is_traced, require
from jaxboost._inputs.conversions import Categories, Shift
from jaxboost._inputs.schema import Schema
from jaxboost._model.dispatch import run_compiled
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.fitted import Fitted, require_usable
from jaxboost._model.records import nodes_in_use, on_host, take_rounds
from jaxboost.learners import Tree


class HostTree(NamedTuple):
    """One round's tree.

    Attributes:
        round: its place on the round axis.
        nodes: NumPy arrays, of the nodes in use only.
        scores: `[nodes, ...]`: what each leaf adds to the score; under a median, its prediction.
    """

    round: int
    nodes: Any
    scores: np.ndarray

    @property
    def splits(self) -> np.ndarray:
        """The nodes that are no leaves. Parents come before their children."""
        return np.flatnonzero(self.nodes.child)

    @property
    def cutoffs(self) -> np.ndarray:
        """The thresholds, for a runtime that does not read denormals as zero, as JAX does on a CPU."""
        threshold = self.nodes.threshold
        tiny = np.finfo(threshold.dtype).tiny
        return np.where(np.abs(threshold) < tiny, np.nextafter(tiny, 0), threshold)

    def listed_codes(self, node: int) -> np.ndarray:
        """The category codes that part from the missing values at `node`. All others go with those."""
        bits = (self.nodes.categories[node][:, None] >> np.arange(32, dtype=np.uint32)) & 1
        return np.flatnonzero(bits.ravel() != self.nodes.missing_left[node])


def host_trees(model: Fitted, rounds: int | None = None) -> Iterator[HostTree]:
    """The trees that have a vote among the first `rounds`, of one concrete model."""
    scores, hypotheses = np.asarray(run_compiled(model, _leaf_scores)), on_host(model.hypotheses)
    sizes = nodes_in_use(hypotheses)
    for t in np.flatnonzero(np.asarray(model.history.alpha)[:rounds]).tolist():
        yield HostTree(t, take_rounds(hypotheses, (t, slice(sizes[t]))), scores[t, : sizes[t]])


def _leaf_scores(ensemble: Ensemble) -> Array:
    trees = ensemble.hypotheses
    return jax.vmap(ensemble.leaf_scores)(trees.value, trees.leaf_weight, ensemble.alpha)


def category_levels(schema: Schema, feature: int, codes: np.ndarray) -> list[Any]:
    """The user's own values for category codes. Codes that stand for none are left out."""
    conversion = dict(schema.conversions).get(feature)
    if isinstance(conversion, Categories):
        return [conversion.levels[code] for code in codes if code < len(conversion.levels)]
    return codes.tolist()


def own_units(schema: Schema, feature: int, thresholds: Any) -> np.ndarray:
    """Thresholds in the user's own units; infinite for those that only part missing from present."""
    thresholds = np.asarray(thresholds)
    conversion = dict(schema.conversions).get(feature)
    restored = conversion.restore(thresholds) if isinstance(conversion, Shift) else thresholds
    extreme = np.abs(thresholds) == np.finfo(thresholds.dtype).max
    return np.where(extreme, np.copysign(np.inf, thresholds), restored).astype(restored.dtype)


def last_integer_left(schema: Schema, feature: int, threshold: np.floating) -> int | None:
    """The greatest 64-bit whole number that a split sends left, or None if `own_units` is as exact."""
    conversion, restored = dict(schema.conversions).get(feature), float(own_units(schema, feature, threshold))
    origin = conversion.origin if isinstance(conversion, Shift) and isinstance(conversion.origin, int) else 0
    low, high = -(2**63), 2**64
    if not low <= restored <= high or max(abs(restored), abs(origin)) < 2**52:  # float64 still has halves
        return None
    while high - low > 1:
        middle = (low + high) // 2
        value = np.array([middle], np.int64 if middle < 0 else np.uint64)
        value = conversion.forward(value) if isinstance(conversion, Shift) else value
        with np.errstate(over="ignore"):
            low, high = (middle, high) if value.astype(threshold.dtype)[0] <= threshold else (low, middle)
    return low


def require_trees(model: Fitted, purpose: str) -> Tree:
    """The model's learner, which must be `Tree`."""
    if not isinstance(model.learner, Tree):
        raise ValueError(f"{purpose} needs trees, but this model boosts {type(model.learner).__name__}.")
    return model.learner


def require_sum(model: Fitted, purpose: str) -> None:
    """Raise unless the model's score is a sum over its rounds."""
    require(
        model.rule.combination == "sum",
        f"{purpose} needs a sum of trees, but {type(model.rule).__name__} predicts their weighted median.",
    )


def require_one(model: Fitted, purpose: str) -> None:
    """Raise unless this is one concrete model from good input."""
    require(not is_traced(model), f"{purpose} runs on the host, so it cannot be used inside jit or vmap.")
    require(not model.batch_shape, f"{purpose} needs one model, but this is a batch. Pick one: models[i].")
    require_usable(model)
