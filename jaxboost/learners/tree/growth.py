"""Growing one tree, a level at a time. Nodes are numbered in the order that they are made."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import Tuning
from jaxboost._backend.arrays import look_up, stored
from jaxboost._backend.sums import group_max, group_sum
from jaxboost._core import PyTree, Task
from jaxboost._search.features import Features
from jaxboost._search.index import FEW_NODES, FeatureDraw, Level, RowStatistics, choose
from jaxboost._search.scorer import SplitScorer, SquaredError
from jaxboost.learners.tree.nodes import Nodes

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


def grow(data: Features, task: Task, limits: Limits, key: Array) -> tuple[Nodes, Array]:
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
    return _fill_leaves(nodes, growth.node, task.unsampled(), data.tuning), growth.node


def _blank(size: int, words: int) -> Nodes:
    whole, real, flag = (jnp.zeros(size, dtype) for dtype in (jnp.int32, float, bool))
    return Nodes(whole, whole, real, flag, jnp.zeros((size, words), jnp.uint32), flag, real, real, real)


def _split_level(
    data: Features, task: Task, limits: Limits, key: Array, width: int, growth: _Growth
) -> _Growth:
    """Split every node of one level that can be split, and move the rows down."""
    tuning = data.tuning
    place = jnp.where(growth.node >= growth.first, growth.node - growth.first, width)
    active = jnp.where(task.row_weights > 0, place, width)
    if width == 1:  # the root, where both kinds of weight sum to 1
        weight = cover = jnp.ones(1, float)
    else:
        both = jnp.stack([task.row_weights, task.sample_weights], axis=1)
        weight, cover = group_sum(both, place, width, tuning).T
    span = _target_span(task, active, width)

    # Pure nodes are left out of a wide level, so that its cost follows the nodes that remain.
    own = jnp.minimum(place, width - 1)
    is_open, slot, node = jnp.ones(width, bool), jnp.arange(width, dtype=jnp.int32), active
    if width > FEW_NODES:
        is_open = span > 0
        slot = jnp.cumsum(is_open, dtype=jnp.int32) - 1
        node = jnp.where((active < width) & is_open[own], slot[own], width)

    # Each node's weights are quantized to the whole integer range, so a light node loses no precision.
    scale = 2.0 ** (30 if weight.dtype == jnp.float32 else 52)
    weights = task.weights.reshape(len(place), -1)
    shares = jnp.where((node < width)[:, None], weights / look_up(weight, own)[:, None], 0)
    counted, y = (weights > 0) & (node < width)[:, None], task.y.reshape(weights.shape)
    if task.num_classes is None:
        counted &= look_up(span, own)[:, None] > 0
        y, deviation = _residuals(y, shares, active, span, tuning)
        y = jnp.round(y * scale)
    quantized = stored(jnp.where(counted, jnp.maximum(jnp.round(shares * scale), 1), 0), tuning)
    statistics, scorer = _row_statistics(y, quantized, task, limits)
    draw = _draw_features(data.source.shape[1], limits.features, width, key, growth.depth)
    tie_seed = jax.random.key_data(key)[0]
    found = data.split(Level(node, statistics, draw, tie_seed, slot[-1] + 1, width, scorer))
    if width > FEW_NODES:
        found = jax.tree.map(lambda field: field[slot], found)

    splits = is_open & (found.gain > -jnp.inf) & (found.tolerance > 0)
    gain = jnp.maximum(found.gain, 0) / scale * weight
    if task.num_classes is None:  # in units of the squared range of all targets, which cannot overflow
        gain *= (deviation * span / _target_span(task, jnp.where(task.row_weights > 0, 0, 1), 1)) ** 2
    made = 2 * jnp.cumsum(splits, dtype=jnp.int32)
    mask = data.is_categorical
    categorical = jnp.zeros(width, bool) if mask is None else mask[found.feature]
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
    level = stored(choose(splits, level, _blank(width, data.words)), tuning)
    write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=growth.first, axis=0)
    nodes = jax.tree.map(write, growth.nodes, level)
    at = own if width > 1 else jnp.zeros(1, jnp.int32)  # all rows start at the root
    moves = (place < width) & (look_up(level.child, at) > 0)
    node = stored(jnp.where(moves, level.descend(at, data.cells), growth.node), tuning)
    return _Growth(nodes, node, growth.end, growth.end + made[-1], growth.depth + 1)


def _target_span(task: Task, node: Array, width: int) -> Array:
    """`[nodes]`: the widest range of any output's targets in each node."""
    y = task.y.reshape(len(node), -1).astype(float)
    highest = jax.vmap(lambda column: group_max(column, node, width), 1, 1)
    return jnp.where(task.weights.reshape(y.shape).any(0)[None], highest(y) + highest(-y), 0).max(1)


def _residuals(y: Array, shares: Array, node: Array, span: Array, tuning: Tuning) -> tuple[Array, Array]:
    """Weighted differences from each node's mean, scaled so that their sizes sum to 1 in each node.

    `y` and `shares` are `[rows, outputs]`. Also gives the `[nodes]` scales, as fractions of `span`.
    """
    width, own = len(span), jnp.minimum(node, len(span) - 1)
    weight, total = jnp.split(group_sum(jnp.hstack([shares, shares * y]), node, width, tuning), 2, axis=1)
    unit = look_up(span, own)[:, None]
    residuals = shares * ((y - _ratio(total, weight)[own]) / unit)
    residuals = stored(jnp.where((shares > 0) & (unit > 0), residuals, 0), tuning)
    deviation = group_sum(jnp.abs(residuals).sum(1, keepdims=True), node, width, tuning)[:, 0]
    return residuals / look_up(jnp.where(deviation > 0, deviation, 1), own)[:, None], deviation


def _row_statistics(
    y: Array, quantized: Array, task: Task, limits: Limits
) -> tuple[tuple[RowStatistics, ...], SplitScorer]:
    """What each row adds to the sums. `y` holds classes, or for regression whole weighted residuals."""
    (rows, outputs), classes = y.shape, task.num_classes
    ungrouped = jnp.zeros(rows, jnp.int32)
    labelled = classes is not None and outputs == 1
    if labelled:
        statistics = [RowStatistics(y[:, 0], quantized.astype(int), classes or 2)]
    else:
        amounts = [quantized, y] if classes is None else [quantized * (1 - y), quantized * y]
        statistics = [RowStatistics(ungrouped, jnp.hstack(amounts).astype(int), 1)]
    sizes: list[tuple[Any, int]] = [(1, limits.min_rows)] * (limits.min_rows > 1)
    if limits.min_weight > 0:
        sizes.append((jnp.ceil(task.row_weights * 2**30), round(limits.min_weight * 2**30)))
    statistics += [
        RowStatistics(ungrouped, jnp.where(quantized.any(1), size, 0).astype(int)[:, None], 1)
        for size, _ in sizes
    ]
    least = tuple(needed for _, needed in sizes)
    kind = SquaredError if classes is None else SplitScorer
    return tuple(statistics), kind(limits.criterion, classes or 2, outputs, least, labelled and not least)


def _draw_features(features: int, size: int, width: int, key: Array, depth: Any) -> FeatureDraw | None:
    if size >= features:
        return None
    ring_key, start_key = jax.random.split(jax.random.fold_in(key, depth))
    start = jax.random.randint(start_key, (width,), 0, features)
    return FeatureDraw(jax.random.permutation(ring_key, features), start, size)


def _fill_leaves(nodes: Nodes, leaf: Array, task: Task, tuning: Tuning) -> Nodes:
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
        shares = _ratio(task.weights, weight[leaf])
        estimate = lax.stop_gradient(by_leaf(shares * task.y)[0])
        value = estimate + by_leaf(shares * (task.y - estimate[leaf]))[0]
    else:
        if task.y.ndim == 1:
            by_class = sums(task.weights[:, None], task.y, classes)[..., 0]
            cover = sums(task.sample_weights[:, None])[:, 0, 0]
        else:
            by_class, cover = by_leaf(task.weights[..., None] * jax.nn.one_hot(task.y, classes))
        weight = by_class.sum(-1)
        value = _ratio(by_class, weight[..., None])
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
