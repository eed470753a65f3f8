"""Growing one tree, a level at a time. Nodes are numbered in the order that they are made."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost.learners.nodes import Nodes
from jaxboost.pytree import PyTree
from jaxboost.search.access import look_up, stored
from jaxboost.search.data import Data
from jaxboost.search.level import FEW_NODES, Deposit, FeatureDraw, Level, Objective, choose
from jaxboost.search.sums import group_max, group_sum
from jaxboost.task import Task

SHALLOW = FEW_NODES.bit_length()
"""The greatest depth at which each level is compiled for its own width."""


@dataclasses.dataclass(frozen=True)
class Limits:
    depth: int
    criterion: str
    min_rows: int
    min_weight: float
    features: int  # how many each node may choose from


class _Growth(PyTree):
    nodes: Nodes
    node: Array  # [rows]: the node that each row has reached
    first: Any  # the first node of the level to split next
    end: Array  # one past its last
    depth: Any


def grow(data: Data, task: Task, limits: Limits, key: Array) -> tuple[Nodes, Array]:
    """Fit a tree to `task`. Gives its nodes, and the leaf of each row.

    The splits have no gradient. The leaf values have one, in the weights and the targets.
    """
    rows = len(task.y)
    capacity = min(2 ** min(limits.depth + 1, 32), 2 * max(rows, 2)) - 1
    widest = min(2 ** min(limits.depth - 1, 32), rows)
    split = functools.partial(_split_level, data, jax.tree.map(lax.stop_gradient, task), limits, key)
    # A level is written as one block, so the arrays have room for it to overhang.
    nodes = _blank(max(capacity, 2**SHALLOW) + widest, data.words)
    growth = _Growth(nodes, jnp.zeros(rows, jnp.int32), jnp.int32(0), jnp.int32(1), jnp.int32(0))
    if limits.depth <= SHALLOW:
        for depth in range(limits.depth):
            growth = split(2**depth, growth.replace(first=2**depth - 1, depth=depth))
    else:
        unfinished = lambda growth: (growth.first < growth.end) & (growth.depth < limits.depth)  # noqa: E731
        growth = lax.while_loop(unfinished, functools.partial(split, widest), growth)
    nodes = jax.tree.map(lambda field: field[:capacity], growth.nodes)
    return _fill_leaves(nodes, growth.node, task), growth.node


def _blank(size: int, words: int) -> Nodes:
    whole, real, flag = (jnp.zeros(size, dtype) for dtype in (jnp.int32, float, bool))
    return Nodes(whole, whole, real, flag, jnp.zeros((size, words), jnp.uint32), flag, real, real, real)


def _split_level(data: Data, task: Task, limits: Limits, key: Array, width: int, growth: _Growth) -> _Growth:
    """Split every node of one level that can be split, and move the rows down."""
    place = jnp.where(growth.node >= growth.first, growth.node - growth.first, width)
    active = jnp.where(task.row_weights > 0, place, width)
    if width == 1:  # the root, where both kinds of weight sum to 1
        weight = cover = jnp.ones(1, float)
    else:
        weight, cover = group_sum(jnp.stack([task.row_weights, task.sample_weights], axis=1), place, width).T
    low, span = _target_ranges(task, active, width)

    # Pure nodes are left out of a wide level, so that its cost follows the nodes that remain.
    own = jnp.minimum(place, width - 1)
    is_open, slot, node = jnp.ones(width, bool), jnp.arange(width, dtype=jnp.int32), active
    if width > FEW_NODES:
        is_open = span > 0
        slot = jnp.cumsum(is_open, dtype=jnp.int32) - 1
        node = jnp.where((active < width) & is_open[own], slot[own], width)

    # Each node's weight is spread over the whole integer range, so a light node loses no precision.
    budget = 2.0 ** (30 if weight.dtype == jnp.float32 else 52)
    weights = task.weights.reshape(len(place), -1)
    units = jnp.maximum(jnp.round(weights / look_up(weight, own)[:, None] * budget), 1)
    units = stored(jnp.where((weights > 0) & (node < width)[:, None], units, 0))
    y, variance = task.y.reshape(weights.shape), None
    if task.num_classes is None:
        y = jnp.clip((y - low[own]) / jnp.where(span > 0, span, 1)[own][:, None], 0, 1)
        variance = _variance(y, units / budget, node, width)
    deposits, objective = _deposits(y, units, task, limits)
    draw = _draw_features(data.source.shape[1], limits.features, width, key, growth.depth)
    found = data.split(Level(node, deposits, draw, variance, slot[-1] + 1, width, objective))
    if width > FEW_NODES:
        found = jax.tree.map(lambda field: field[slot], found)

    splits = is_open & (found.gain > -jnp.inf) & (found.tolerance > 0)
    gain = jnp.maximum(found.gain, 0) / budget * weight
    if task.num_classes is None:  # in units of the squared range of all targets, which cannot overflow
        gain *= (span / _target_ranges(task, jnp.where(task.row_weights > 0, 0, 1), 1)[1][0]) ** 2 / 2
    made = 2 * jnp.cumsum(splits, dtype=jnp.int32)
    categorical = (
        jnp.zeros(width, bool) if data.is_categorical is None else data.is_categorical[found.feature]
    )
    level = Nodes(
        child=growth.end + made - 2,
        feature=found.feature,
        threshold=found.threshold,
        categorical=categorical,
        categories=found.categories,
        missing_left=found.missing_left,
        gain=gain,
        weight=weight,
        cover=cover,
    )
    level = stored(choose(splits, level, _blank(width, data.words)))
    nodes = jax.tree.map(
        lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, growth.first, 0), growth.nodes, level
    )
    at = own if width > 1 else jnp.zeros(1, jnp.int32)  # all rows start at the root
    moves = (place < width) & (look_up(level.child, at) > 0)
    node = stored(jnp.where(moves, level.descend(at, data.cells), growth.node))
    return _Growth(nodes, node, growth.end, growth.end + made[-1], growth.depth + 1)


def _target_ranges(task: Task, node: Array, width: int) -> tuple[Array, Array]:
    """Each node's least target, `[nodes, outputs]`, and its widest range of targets, `[nodes]`."""
    y = task.y.reshape(len(node), -1).astype(float)
    highest = jax.vmap(lambda column: group_max(column, node, width), 1, 1)
    low = -highest(-y)
    return low, jnp.where(task.weights.reshape(y.shape).any(0)[None], highest(y) - low, 0).max(1)


def _variance(y: Array, weights: Array, node: Array, width: int) -> Array:
    """`[nodes]`, from `[rows, outputs]` targets and weights that sum to 1 in each node."""
    weight, total = jnp.split(
        group_sum(jnp.concatenate([weights, weights * y], axis=1), node, width), 2, axis=1
    )
    centred = y - (total / jnp.where(weight > 0, weight, 1))[jnp.minimum(node, width - 1)]
    return group_sum((weights * centred**2).sum(1, keepdims=True), node, width)[:, 0]


def _deposits(y: Array, units: Array, task: Task, limits: Limits) -> tuple[tuple[Deposit, ...], Objective]:
    """The class masses that each row adds. `y` holds classes, or targets scaled to [0, 1]."""
    (rows, outputs), classes = y.shape, task.num_classes
    ungrouped = jnp.zeros(rows, jnp.int32)
    labelled = classes is not None and outputs == 1
    if labelled:
        deposits = [Deposit(y[:, 0], units.astype(int), classes or 2)]
    else:
        upper = jnp.round(units * y).astype(int)
        deposits = [Deposit(ungrouped, jnp.concatenate([units.astype(int) - upper, upper], axis=1), 1)]
    sizes: list[tuple[Any, int]] = [(1, limits.min_rows)] * (limits.min_rows > 1)
    if limits.min_weight > 0:
        sizes.append((jnp.ceil(task.row_weights * 2**30), round(limits.min_weight * 2**30)))
    deposits += [
        Deposit(ungrouped, jnp.where(units.any(1), size, 0).astype(int)[:, None], 1) for size, _ in sizes
    ]
    least = [needed for _, needed in sizes]
    objective = Objective(limits.criterion, classes or 2, outputs, tuple(least), labelled and not least)
    return tuple(deposits), objective


def _draw_features(features: int, size: int, width: int, key: Array, depth: Any) -> FeatureDraw | None:
    if size >= features:
        return None
    ring_key, start_key = jax.random.split(jax.random.fold_in(key, depth))
    start = jax.random.randint(start_key, (width,), 0, features)
    return FeatureDraw(jax.random.permutation(ring_key, features), start, size)


def _fill_leaves(nodes: Nodes, leaf: Array, task: Task) -> Nodes:
    """Give each leaf its weights and value, in floating point and with gradients."""
    size, rows, classes = len(nodes.child), len(leaf), task.num_classes

    def sums(values: Array, within: Any = 0, groups: int = 1) -> Array:
        """`[size, groups, k]` sums of `[rows, k]` values. A root that is a leaf borrows its left child's."""
        found = group_sum(values, jnp.maximum(leaf - 1, 0) * groups + within, (size - 1) * groups)
        found, is_split = found.reshape(size - 1, groups, -1), nodes.child[0] > 0
        return jnp.concatenate([jnp.where(is_split, 0, found[:1]), jnp.where(is_split, found, 0)])

    def by_leaf(values: Array) -> tuple[Array, Array]:
        """The sums of `values`, and in the same pass those of the sample weights."""
        found = sums(jnp.column_stack([values.reshape(rows, -1), task.sample_weights]))[:, 0]
        return found[:, :-1].reshape(size, *values.shape[1:]), found[:, -1]

    if classes is None:
        weight, cover = by_leaf(task.weights)
        # Sums of differences from one target keep their precision when all targets lie far from zero.
        anchor = lax.stop_gradient(_target_ranges(task, jnp.where(task.row_weights > 0, leaf, size), size)[0])
        anchor = jnp.where(jnp.isfinite(anchor), anchor, 0).reshape(weight.shape)
        value = anchor + by_leaf(_ratio(task.weights, weight[leaf]) * (task.y - anchor[leaf]))[0]
    else:
        if task.y.ndim == 1:
            masses = sums(task.weights[:, None], task.y, classes)[..., 0]
            cover = sums(task.sample_weights[:, None])[:, 0, 0]
        else:
            masses, cover = by_leaf(task.weights[..., None] * jax.nn.one_hot(task.y, classes))
        weight = masses.sum(-1)
        value = _ratio(masses, weight[..., None])
    is_leaf = nodes.child == 0
    return nodes.replace(
        weight=jnp.where(is_leaf, weight.reshape(size, -1).sum(1), nodes.weight),
        cover=jnp.where(is_leaf, cover, nodes.cover),
        value=value,
        output_weight=weight if task.y.ndim == 2 else None,
    )


def _ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, or 0. Both are rescaled first, as the gradient squares a `whole` that may be tiny."""
    unit = lax.stop_gradient(jnp.where(whole > 0, whole, 1))
    return jnp.where(whole > 0, (part / unit) / jnp.where(whole > 0, whole / unit, 1), 0)
