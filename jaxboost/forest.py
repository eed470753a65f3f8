"""A fitted ensemble of trees, laid out for scoring a stored matrix on a CPU.

Rows go through in blocks that stay in the cache, a block to a thread. `Ensemble` gives the same routes
for any source, device and transformation.
"""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost.ensemble import Ensemble
from jaxboost.learners.grow import SHALLOW
from jaxboost.learners.nodes import Nodes
from jaxboost.median import median_rank, median_rounds
from jaxboost.pytree import PyTree, static
from jaxboost.records import on_host, take_rounds
from jaxboost.search.plan import default_device
from jaxboost.sources import Transposed, aligned_empty, pad_rows

_GROVE_TREES = 1024
_GROVE_NODES = 2**14
_GROVE_VOTES = 2**19
_TREES_A_PASS = 8
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 16, 8192
_BLOCK_COLUMN_CELLS = 2**22
_BLOCK_TOTAL_CELLS = 2**18
_MAX_THREADS = 8  # each holds the interpreter for part of its time


class _Routes(Nodes):
    """The nodes of many trees in one array, to be read with the columns that `_columns` makes.

    `feature` is a place among those columns. A leaf is its own left child, and sends every row there.
    """

    def goes_left(self, node: Array, x: Array) -> Array:
        return super().goes_left(node, x) if self.categories.size else x <= self.threshold[node]

    def _sides(self, node: Array) -> tuple[Array, Array]:
        return self.child[node], self.child[node] + 1  # no row goes right from a leaf


class _Grove(PyTree):
    """Consecutive trees, in arrays whose sizes do not depend on how many there are."""

    routes: _Routes  # `value` is what a leaf adds to the score; for regression, its rank among all leaves
    roots: Any  # [_GROVE_TREES], padded with node 0, a leaf that adds nothing
    depths: Any  # [_GROVE_TREES]
    first: Any  # the round of the first tree
    count: Any
    depth: int | None = static()  # the learner's limit

    def lookup(self, table: Array, tree: Array, columns: Array) -> Array:
        """`[rows]`: the entry of a `[nodes]` table at the leaf that each row reaches in one tree."""
        routes, source, root = self.routes, Transposed(columns), self.roots[tree]
        if self.depth is not None and self.depth <= SHALLOW:
            return routes.select(table, source, self.depth, root)
        cells, rows = columns.ravel(), jnp.arange(columns.shape[1], dtype=jnp.uint32)

        def descend(_: Array, node: Array) -> Array:
            x = cells[routes.feature[node] * len(rows) + rows]
            return routes.child[node] + ~routes.goes_left(node, x)

        node = routes.select(jnp.arange(len(table), dtype=jnp.uint32), source, SHALLOW, root)
        return table[lax.fori_loop(SHALLOW, self.depths[tree], descend, node)]


class _Part(NamedTuple):
    grove: _Grove
    features: np.ndarray  # those that its trees test


class Forest:
    """The first `used` rounds of a concrete ensemble of trees, at least one, for rows of `width` features."""

    def __init__(self, ensemble: Ensemble, used: int, width: int) -> None:
        trees, alpha = take_rounds(on_host((ensemble.hypotheses, ensemble.alpha)), slice(used))
        self._score_shape = ensemble.labels.score_shape
        outputs, tree_nodes = max(self._score_shape, default=1), trees.child.shape[1]
        capacity = max(min(_GROVE_NODES, _GROVE_VOTES // outputs), tree_nodes + 1)
        self._columns = 2 * max(min(width, _GROVE_TREES * (tree_nodes // 2), capacity // 2), 1)
        sizes = np.where(trees.child[:, 0] > 0, trees.child.max(1) + 2, 1)

        self._ranked: np.ndarray | None = None  # for regression, the distinct predictions in order
        if ensemble.labels.kind == "regression":
            self._ranked = np.unique(trees.value[np.arange(tree_nodes) < sizes[:, None]])
            self._alpha = pad_rows(alpha, median_rounds(used), "constant")
            outputs = len(self._alpha)
        most = min(_MAX_BLOCK_ROWS, _BLOCK_COLUMN_CELLS // self._columns, _BLOCK_TOTAL_CELLS // outputs)
        self._block_rows = 1 << (max(most, _MIN_BLOCK_ROWS).bit_length() - 1)

        self._parts, voter = [], ensemble.replace(hypotheses=None, alpha=None)
        for rounds in _runs(sizes, capacity - 1):
            nodes, tree, roots = _joined(take_rounds(trees, rounds), sizes[rounds], capacity)
            if self._ranked is None:
                votes = np.asarray(_weighted_votes(voter, nodes.value, nodes.leaf_weight, alpha[rounds][tree]))
                votes = np.concatenate([np.zeros_like(votes[:1]), votes[1:]])
            else:
                votes = np.searchsorted(self._ranked, nodes.value).astype(np.int32)
            routes, features = _routes(nodes, votes)
            grove = _Grove(
                routes,
                pad_rows(roots.astype(np.uint32), _GROVE_TREES, "constant"),
                pad_rows(_depths(nodes.child, tree, roots), _GROVE_TREES, "constant"),
                np.int32(rounds.start),
                np.int32(len(roots)),
                ensemble.learner.depth,  # type: ignore[attr-defined]
            )
            self._parts.append(_Part(jax.device_put(grove, default_device()), features))

    def map_scores(self, finish: Callable[[Any], Any], X: np.ndarray) -> np.ndarray:
        """`finish` of the scores of a `[rows, features]` matrix that has rows, a padded block at a time."""
        rows = min(self._block_rows, max(1 << (len(X) - 1).bit_length(), _MIN_BLOCK_ROWS))
        if len(X) <= rows:
            return np.asarray(finish(self._scores(X, rows)))[: len(X)]
        x64, device = jnp.result_type(float) == np.float64, default_device()

        def one_block(start: int) -> np.ndarray:
            with jax.enable_x64(x64), jax.default_device(device):  # a thread inherits neither
                return np.asarray(finish(self._scores(X[start : start + rows], rows)))

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        with ThreadPoolExecutor(min(cores, _MAX_THREADS)) as pool:
            return np.concatenate(list(pool.map(one_block, range(0, len(X), rows))))[: len(X)]

    def _scores(self, block: np.ndarray, rows: int) -> np.ndarray:
        """`[rows, ...]`, of which the first are the scores of `block`."""
        if self._ranked is None:
            update, totals = _add_votes, np.zeros((rows, *self._score_shape), jnp.result_type(float))
        else:
            update, totals = _record_ranks, np.zeros((len(self._alpha), rows), np.int32)
        for grove, features in self._parts:
            # Waiting keeps the columns of only one grove in memory.
            totals = np.asarray(update(grove, totals, _columns(block, features, (self._columns, rows))))
        if self._ranked is None:
            return totals
        rank = _median_rank(totals, self._alpha, len(self._ranked).bit_length())
        return self._ranked.take(np.asarray(rank), mode="clip").astype(jnp.result_type(float))


def _runs(sizes: np.ndarray, room: int) -> Iterator[slice]:
    """Runs of trees that fit in a grove, from the number of nodes in each tree."""
    start = 0
    while start < len(sizes):
        count = int((sizes[start : start + _GROVE_TREES].cumsum() <= room).sum())
        yield slice(start, start + count)
        start += count


def _joined(trees: Any, sizes: np.ndarray, capacity: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Stacked trees as `[capacity]` nodes from node 1 on, the tree that each is from, and the roots."""
    tree, node = np.nonzero(np.arange(sizes.max()) < sizes[:, None])
    spare = (1, capacity - 1 - len(tree))
    in_use, tree, node = (np.pad(part, spare) for part in (np.ones(len(tree), bool), tree, node))
    nodes, roots = take_rounds(trees, (tree, node)), 1 + sizes.cumsum() - sizes
    child = np.where(in_use & (nodes.child > 0), nodes.child + roots[tree], 0)
    return nodes.replace(child=child), tree, roots


def _depths(child: np.ndarray, tree: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """`[trees]`: the most splits on a path through each."""
    depths, level = np.zeros(len(roots), np.int32), roots
    while len(splits := level[child[level] > 0]):
        depths[tree[splits]] += 1
        level = np.concatenate([child[splits], child[splits] + 1])
    return depths


def _routes(nodes: Any, value: np.ndarray) -> tuple[_Routes, np.ndarray]:
    """Joined nodes as routes, and the features that those read."""
    is_leaf = nodes.child == 0
    features = np.unique(nodes.feature[~is_leaf] if nodes.child.any() else 0)
    place = np.where(is_leaf, 0, np.searchsorted(features, nodes.feature))
    unread: Any = None
    routes = _Routes(
        child=np.where(is_leaf, np.arange(len(is_leaf)), nodes.child).astype(np.uint32),
        feature=(place + len(features) * (is_leaf | nodes.missing_left)).astype(np.uint32),
        threshold=np.where(is_leaf, np.inf, nodes.threshold),
        categorical=nodes.categorical & ~is_leaf,
        categories=nodes.categories,
        missing_left=nodes.missing_left,
        gain=unread,
        weight=unread,
        cover=unread,
        value=value,
    )
    return routes, features


def _columns(block: np.ndarray, features: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """`[columns, rows]`: some features of a block, then the same with -inf for NaN. The rest is not set.

    NaN goes right and -inf goes left, so a node that reads the right copy needs only one comparison.
    """
    columns = aligned_empty(shape, jnp.result_type(float))
    plain, filled = columns[: len(features)], columns[len(features) : 2 * len(features)]
    with np.errstate(over="ignore"):
        plain[:, : len(block)] = (block if len(features) == block.shape[1] else block[:, features]).T
    plain[:, len(block) :] = 0
    np.fmax(plain, -np.inf, out=filled)
    return columns


@jax.jit
def _weighted_votes(ensemble: Ensemble, value: Array, weight: Array, alpha: Array) -> Array:
    return (alpha * ensemble.vote(value, weight).T).T


@jax.jit
def _add_votes(grove: _Grove, scores: Array, columns: Array) -> Array:
    """`scores` plus the trees' votes, added in order, so that a row's sum is the same in any block."""
    votes = grove.routes.value
    if votes.ndim == 1:
        return lax.fori_loop(0, grove.count, lambda t, total: total + grove.lookup(votes, t, columns), scores)

    def add_several(i: Array, total: Array) -> Array:
        leaves = functools.partial(grove.lookup, jnp.arange(len(votes), dtype=jnp.uint32), columns=columns)
        for leaf in lax.map(leaves, i * _TREES_A_PASS + jnp.arange(_TREES_A_PASS)):
            total += votes[leaf]
        return total

    return lax.fori_loop(0, -(-grove.count // _TREES_A_PASS), add_several, scores)


@jax.jit
def _record_ranks(grove: _Grove, ranks: Array, columns: Array) -> Array:
    """`[rounds, rows]` ranks, with those of the trees' predictions filled in."""

    def record(tree: Array, ranks: Array) -> Array:
        found = grove.lookup(grove.routes.value, tree, columns)
        return lax.dynamic_update_index_in_dim(ranks, found, grove.first + tree, 0)

    return lax.fori_loop(0, grove.count, record, ranks)


_median_rank = jax.jit(median_rank)
