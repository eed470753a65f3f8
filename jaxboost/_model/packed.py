"""A fitted ensemble of trees, laid out for scoring a stored matrix on a CPU.

Rows go through in blocks that stay in the cache, a block to a thread. `Ensemble` gives the same routes
for any source, device and transformation.
"""

import functools
import math
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend.compiled import jit
from jaxboost._backend.threads import in_threads
from jaxboost._core.pytree import PyTree, static
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.median import median_rank, median_rounds
from jaxboost._model.records import on_host, take_rounds
from jaxboost.learners import Nodes, Tree
from jaxboost.learners.tree.growth import SHALLOW
from jaxboost.sources import Transposed, aligned_empty, pad_rows

_GROVE_TREES = 1024
_GROVE_NODES = 2**14
_GROVE_CELLS = 2**19  # of votes, or of words of categories
_TREES_A_PASS = 8
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 16, 8192
_BLOCK_COLUMN_CELLS = 2**22
_BLOCK_TOTAL_CELLS = 2**20
_MAX_THREADS = 8  # each holds the interpreter's lock for part of its time


class _Routes(Nodes):
    """The nodes of many trees in one array, to be read with the columns that `_columns` makes.

    `feature` is a place among those columns. A leaf is its own left child, and sends every row there.
    """

    def _number_goes_left(self, node: Array, x: Array) -> Array:
        return x <= self.threshold[node]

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
        trees = take_rounds(on_host(ensemble.hypotheses), slice(used))
        alpha = np.asarray(ensemble.alpha)[:used]
        self._used, self._score_shape = used, ensemble.labels.score_shape
        outputs, (_, tree_nodes, words) = math.prod(self._score_shape), trees.categories.shape
        room = min(_GROVE_TREES * tree_nodes, _GROVE_NODES, _GROVE_CELLS // max(outputs, words))
        room = max(room, tree_nodes)  # the nodes that a grove holds
        sizes = np.where(trees.child[:, 0] > 0, trees.child.max(1) + 2, 1)  # the nodes that each tree uses

        self._ranked: np.ndarray | None = None  # for regression, the distinct predictions in order
        if ensemble.labels.kind == "regression":
            self._ranked = np.unique(trees.value[trees.child == 0])
            self._alpha = pad_rows(alpha, median_rounds(used), "constant")
            outputs = len(self._alpha)
        self._columns = 2 * max(min(width, room // 2, _GROVE_TREES * (tree_nodes // 2)), 1)
        most = min(_MAX_BLOCK_ROWS, _BLOCK_COLUMN_CELLS // self._columns, _BLOCK_TOTAL_CELLS // outputs)
        self._block_rows = 1 << (max(most, _MIN_BLOCK_ROWS).bit_length() - 1)
        self._parts = [
            self._part(ensemble, take_rounds(trees, rounds), alpha[rounds], sizes[rounds], rounds.start, room)
            for rounds in _runs(sizes, room)
        ]

    def _part(
        self, ensemble: Ensemble, trees: Any, alpha: np.ndarray, sizes: np.ndarray, first: int, room: int
    ) -> _Part:
        nodes, tree, roots = _joined(trees, sizes, room)
        if self._ranked is None:
            voter = ensemble.replace(hypotheses=None, alpha=None)
            value = np.array(_weighted_votes(voter, nodes.value, nodes.leaf_weight, alpha[tree]))
            value[0] = 0
        else:
            value = np.searchsorted(self._ranked, nodes.value).astype(np.int32)
        routes, features = _routes(nodes, value)
        grove = _Grove(
            routes,
            pad_rows(roots.astype(np.uint32), _GROVE_TREES, "constant"),
            pad_rows(_depths(nodes.child, tree, roots), _GROVE_TREES, "constant"),
            np.int32(first),
            np.int32(len(roots)),
            typing.cast(Tree, ensemble.learner).depth,
        )
        return _Part(jax.device_put(grove), features)

    def map_scores(self, finish: Callable[[Any], Any], X: np.ndarray) -> np.ndarray:
        """`finish` of the scores of a `[rows, features]` matrix that has rows, a padded block at a time."""
        rows = min(self._block_rows, max(1 << (len(X) - 1).bit_length(), _MIN_BLOCK_ROWS))

        def one_block(start: int) -> np.ndarray:
            block = X[start : start + rows]
            return np.asarray(finish(self._scores(block, rows)))[: len(block)]

        if len(X) <= rows:
            return one_block(0)
        return np.concatenate(in_threads(one_block, range(0, len(X), rows), _MAX_THREADS))

    def _scores(self, block: np.ndarray, rows: int) -> np.ndarray:
        """`[rows, ...]`, of which the first are the scores of `block`."""
        real = jax.dtypes.canonicalize_dtype(float)
        if self._ranked is None:
            update, totals = _add_votes, np.zeros((rows, *self._score_shape), real)
        else:
            update, totals = _record_ranks, np.zeros((len(self._alpha), rows), np.int32)
        for grove, features in self._parts:
            columns = _columns(block, features, aligned_empty((self._columns, rows), real))
            totals = np.asarray(update(grove, totals, columns))  # waits, so that columns do not pile up
        if self._ranked is None:
            return totals
        rank = _median_rank(totals, self._alpha, self._used, (len(self._ranked) - 1).bit_length())
        return self._ranked.take(np.asarray(rank), mode="clip").astype(real)


def _runs(sizes: np.ndarray, room: int) -> Iterator[slice]:
    """Runs of trees that fit in a grove, from the number of nodes in each tree."""
    start = 0
    while start < len(sizes):
        count = int((sizes[start : start + _GROVE_TREES].cumsum() <= room).sum())
        yield slice(start, start + count)
        start += count


def _joined(trees: Any, sizes: np.ndarray, room: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Stacked trees as `[1 + room]` nodes that start with a spare leaf, each node's tree, and the roots."""
    places, count = np.nonzero(np.arange(sizes.max()) < sizes[:, None]), int(sizes.sum())
    in_use, tree, node = (np.pad(part, (1, room - count)) for part in (np.ones(count, bool), *places))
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
    fields: dict[str, Any] = {
        "child": np.where(is_leaf, np.arange(len(is_leaf)), nodes.child).astype(np.uint32),
        "feature": (place + len(features) * (is_leaf | nodes.missing_left)).astype(np.uint32),
        "threshold": np.where(is_leaf, np.inf, nodes.threshold),
        "categorical": nodes.categorical & ~is_leaf,
        "categories": nodes.categories,
        "missing_left": nodes.missing_left,
        "value": value,
    }
    fields.update(gain=None, weight=None, cover=None)
    return _Routes(**fields), features


def _columns(block: np.ndarray, features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Fill the first of `[columns, rows]` with some features of a block, then the same with -inf for NaN.

    NaN goes right and -inf goes left, so a node that reads the fitting copy needs only one comparison.
    """
    plain, filled = columns[: len(features)], columns[len(features) : 2 * len(features)]
    if len(features) < block.shape[1]:  # `take` is the faster, but copies all of a block in any other order
        block = block.take(features, axis=1) if block.flags.c_contiguous else block[:, features]
    with np.errstate(over="ignore", invalid="ignore"):
        plain[:, : len(block)], plain[:, len(block) :] = block.T, 0
        plain += 0  # quiets a signalling NaN, such as R's NA, which `fmax` may pass on
    np.fmax(plain, -np.inf, out=filled)
    return columns


@jit
def _weighted_votes(ensemble: Ensemble, value: Array, weight: Array, alpha: Array) -> Array:
    return jax.vmap(jnp.multiply)(alpha, ensemble.vote(value, weight))


@jit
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


@jit
def _record_ranks(grove: _Grove, ranks: Array, columns: Array) -> Array:
    """`[rounds, rows]` ranks, with those of the trees' predictions filled in."""

    def record(tree: Array, ranks: Array) -> Array:
        found = grove.lookup(grove.routes.value, tree, columns)
        return lax.dynamic_update_index_in_dim(ranks, found, grove.first + tree, 0)

    return lax.fori_loop(0, grove.count, record, ranks)


_median_rank = jit(median_rank)
