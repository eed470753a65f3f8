"""Decision trees as weak learners. A stump is a tree of depth 1."""

import contextlib
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import eagerly
from jaxboost._backend.arrays import look_up
from jaxboost._core import Task, Vote, is_traced, require_count, static
from jaxboost._search.criteria import CRITERIA
from jaxboost._search.features import Data, Features
from jaxboost._search.prepare import with_index
from jaxboost.learners.base import Learner
from jaxboost.learners.tree.by_level import SHALLOW, grow_by_level
from jaxboost.learners.tree.by_node import (
    CarriedRoot,
    carries_root,
    grow_by_node,
    grows_by_node,
    is_worth_compiling,
)
from jaxboost.learners.tree.nodes import Nodes
from jaxboost.learners.tree.statistics import Limits
from jaxboost.sources import Source


class Tree(Learner, saved_as="Tree"):
    """A CART tree. Every threshold is tried, unless the data was binned.

    Attributes:
        depth: the most splits from the root to a leaf, or None to grow until the leaves are pure.
        criterion: "gini", "entropy", "error" or "exponential", or None for the rule's own.
            `Logit` and `R2` set regression tasks, which always use the squared error.
        min_leaf_rows: the fewest rows of positive weight that a leaf may hold.
        feature_fraction: the share of the features, drawn anew for each node, that it may split on.
        min_leaf_weight: the least share of the round's weights that a leaf may hold.

    Breiman, Friedman, Olshen and Stone (1984), "Classification and regression trees".

    Example:
        No sum of stumps learns an exclusive or, and one tree of depth 2 does.

        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> jb.fit(X, y, learner=jb.Tree(depth=2)).predict(X).tolist()
        [0, 1, 1, 0]
    """

    depth: int | None = static(default=1)
    criterion: str | None = static(default=None)
    min_leaf_rows: int = static(default=1)
    feature_fraction: float = static(default=1.0)
    min_leaf_weight: float = static(default=0.0)

    def __post_init__(self) -> None:
        if self.depth is not None:
            require_count("depth", self.depth, 1)
        require_count("min_leaf_rows", self.min_leaf_rows, 1)
        if self.criterion is not None and self.criterion not in CRITERIA:
            raise ValueError(f"criterion must be None or one of {list(CRITERIA)}; got {self.criterion!r}.")
        if not 0 <= self.min_leaf_weight <= 0.5:
            raise ValueError(f"min_leaf_weight must be from 0 to 0.5; got {self.min_leaf_weight!r}.")
        if not 0 < self.feature_fraction <= 1:
            raise ValueError(
                f"feature_fraction must be above 0 and at most 1; got {self.feature_fraction!r}."
            )

    @property
    def is_random(self) -> bool:
        return self.feature_fraction < 1

    def prepare(self, X: Any) -> Data:
        data = with_index(X)
        if data.features.searches_by_node(2) and is_worth_compiling(data.features, self.depth or data.rows):
            with contextlib.nullcontext() if is_traced(data) else eagerly():
                return data.replace(features=data.features.with_coarse_bins())
        return data

    def carried_root(self, data: Features, task: Task) -> CarriedRoot | None:
        limits = self._limits(data, task)
        return CarriedRoot.blank(data, task, limits) if carries_root(data, task, limits) else None

    def _limits(self, data: Features, task: Task) -> Limits:
        if task.num_classes is None and self.criterion is not None:
            raise ValueError(
                f"This rule fits trees by squared error, so criterion={self.criterion!r} must be None."
            )
        rows, features = data.source.shape
        return Limits(
            depth=min(self.depth or rows, rows),
            criterion=self.criterion or task.criterion,
            min_rows=self.min_leaf_rows,
            min_weight=self.min_leaf_weight,
            features=max(1, int(self.feature_fraction * features + 1e-9)),
        )

    def train(self, data: Features, task: Task, key: Array, vote: Vote) -> tuple[Nodes, Array]:
        limits = self._limits(data, task)
        grow = grow_by_node if grows_by_node(data, task, limits) else grow_by_level
        nodes, leaf = grow(data, task, limits, key)
        return nodes, look_up(_leaf_votes(nodes, vote), leaf)

    def votes(self, hypothesis: Nodes, source: Source, vote: Vote, per_class: bool) -> Array:
        table = _leaf_votes(hypothesis, vote)
        if self.depth is None or self.depth > SHALLOW:
            return table[hypothesis.leaves(source)]
        if table.ndim == 1:
            return hypothesis.select(table, source, self.depth)
        return table[hypothesis.select(jnp.arange(len(table)), source, self.depth)]


def _leaf_votes(nodes: Nodes, vote: Vote) -> Array:
    """Each node's vote. It is fused with nothing, so that a resumed fit replays it to the same bits."""
    return lax.optimization_barrier(vote(*lax.optimization_barrier((nodes.value, nodes.leaf_weight))))
