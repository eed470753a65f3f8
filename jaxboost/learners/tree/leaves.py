"""The values of a tree's leaves, which have a gradient in the weights and the targets. The splits have none."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import Tuning
from jaxboost._backend.sums import group_sum
from jaxboost._core import Task
from jaxboost.learners.tree.nodes import Nodes


def fill_leaves(nodes: Nodes, leaf: Array, task: Task, tuning: Tuning) -> Nodes:
    """Give each leaf its weights and value, in floating point and with gradients."""
    size, rows, classes = len(nodes.child), len(leaf), task.num_classes

    def sums(values: Array, within: Any = 0, groups: int = 1) -> Array:
        """`[size, groups, k]` sums of `[rows, k]` values. A root that is a leaf borrows its left child's."""
        found = group_sum(values, jnp.maximum(leaf - 1, 0) * groups + within, (size - 1) * groups, tuning)
        found, is_split = found.reshape(size - 1, groups, -1), nodes.child[0] > 0
        return jnp.concatenate([jnp.where(is_split, 0, found[:1]), jnp.where(is_split, found, 0)])

    def by_leaf(values: Array) -> tuple[Array, Array]:
        """The sums of `values`, and in the same pass those of the sample weights."""
        found = sums(jnp.column_stack([values.reshape(rows, -1), task.sample_weights]))[:, 0]
        return found[:, :-1].reshape(size, *values.shape[1:]), found[:, -1]

    if classes is None:
        weight, cover = by_leaf(task.weights)
        # Sums of differences from a first estimate keep their precision when targets lie far from zero.
        shares = ratio(task.weights, weight[leaf])
        estimate = lax.stop_gradient(by_leaf(shares * task.y)[0])
        value = estimate + by_leaf(shares * (task.y - estimate[leaf]))[0]
    else:
        if task.y.ndim == 1:
            by_class = sums(task.weights[:, None], task.y, classes)[..., 0]
            cover = sums(task.sample_weights[:, None])[:, 0, 0]
        else:
            by_class, cover = by_leaf(task.weights[..., None] * jax.nn.one_hot(task.y, classes))
        weight = by_class.sum(-1)
        value = ratio(by_class, weight[..., None])
    is_leaf = nodes.child == 0
    return nodes.replace(
        weight=jnp.where(is_leaf, weight.reshape(size, -1).sum(1), nodes.weight),
        cover=jnp.where(is_leaf, cover, nodes.cover),
        value=value,
        output_weight=weight if task.y.ndim == 2 else None,
    )


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, or 0. Both are rescaled first, as the gradient squares a `whole` that may be tiny."""
    unit = lax.stop_gradient(jnp.where(whole > 0, whole, 1))
    return jnp.where(whole > 0, (part / unit) / jnp.where(whole > 0, whole / unit, 1), 0)
