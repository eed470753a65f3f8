"""Packed trees: the predictor for a stored matrix on a CPU.

Rows go through in blocks that stay in the cache, a block to a thread. `Ensemble` gives the same routes
for any source, device and transformation.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import ceil_div, in_threads, jit, next_power_of_two
from jaxboost._core import PyTree, static
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.median import median_rank, median_rounds
from jaxboost._model.records import nodes_in_use, take_rounds
from jaxboost.learners import Nodes, Tree
from jaxboost.learners.tree.by_level import SHALLOW
from jaxboost.learners.tree.nodes import with_category_tests
from jaxboost.sources import aligned_empty, pad_rows

_PACK_TREES = 1024
_PACK_NODES = 2**14
_PACK_CELLS = 2**19  # of votes, or of words of categories
_TREES_A_PASS = 8
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 16, 8192
_SHORT_BLOCK_ROWS, _MAX_SHORT_BLOCKS = 256, 8  # so that all small tables share one program
_BLOCK_COLUMN_CELLS = 2**22
_BLOCK_TOTAL_CELLS = 2**20
_MAX_THREADS = 8  # each holds the interpreter's lock for part of its time


class _Pack(PyTree):
    """Consecutive trees in one array of nodes, whose size does not depend on how many trees there are.

    It reads the `[columns, rows]` array that `_columns` makes. A leaf sends every row left, to itself.
    """

    left: Any  # [nodes]: the left child; the right one follows it
    column: Any  # [nodes]: the column that a node tests
    threshold: Any  # [nodes]
    value: Any  # [nodes, ...]: what a leaf adds to the score; for a median, its rank among all leaves
    nodes: Nodes | None  # only for data with categories, whose tests are no thresholds
    roots: Any  # [_PACK_TREES], padded with node 0, a leaf that adds nothing
    depths: Any  # [_PACK_TREES]
    first: Any  # the round of the first tree
    count: Any
    depth: int | None = static()  # the learner's limit if it is shallow; deeper trees share a program

    def lookup(self, table: Array, tree: Array, columns: Array) -> Array:
        """`[rows]`: the entry of a `[nodes]` table at the leaf that each row reaches in one tree."""
        if self.depth is not None:
            return self._select(table, self.roots[tree], columns, self.depth)
        cells, rows = columns.ravel(), jnp.arange(columns.shape[1], dtype=jnp.uint32)

        def descend(_: Array, node: Array) -> Array:
            return self.left[node] + ~self._goes_left(node, cells[self.column[node] * len(rows) + rows])

        node = self._select(jnp.arange(len(table), dtype=jnp.uint32), self.roots[tree], columns, SHALLOW)
        return table[lax.fori_loop(SHALLOW, self.depths[tree], descend, node)]

    def _select(self, table: Array, node: Array, columns: Array, levels: int) -> Array:
        """`[rows]`: the entry `levels` below `node`, by testing whole columns in vector registers."""
        if not levels:
            return table[node]
        if_left, if_right = (self._select(table, self.left[node] + i, columns, levels - 1) for i in (0, 1))
        x = jnp.take(columns, self.column[node][None], axis=0, mode="clip")[0]
        return jnp.where(self._goes_left(node, x), if_left, if_right)

    def _goes_left(self, node: Array, x: Array) -> Array:
        left = x <= self.threshold[node]
        return left if self.nodes is None else with_category_tests(self.nodes, node, x, left)


class PackedTrees:
    """The first `used` rounds, at least one, of an ensemble of trees on the host, for `width` features."""

    def __init__(self, ensemble: Ensemble, used: int, width: int) -> None:
        trees, alpha = take_rounds((ensemble.hypotheses, ensemble.alpha), slice(used))
        self._used, self._score_shape = used, ensemble.labels.score_shape
        outputs, (_, tree_nodes, words) = math.prod(self._score_shape), trees.categories.shape
        room = min(_PACK_TREES * tree_nodes, _PACK_NODES, _PACK_CELLS // max(outputs, words))
        room = max(room, tree_nodes)  # the nodes that a pack holds
        packed = [_pack(ensemble, rounds, room) for rounds in _runs(nodes_in_use(trees), room)]
        packs, self._features = zip(*packed, strict=True)

        self._ranked: np.ndarray | None = None  # for a median, the distinct votes in order
        if ensemble.takes_median:
            self._ranked = np.unique([pack.value for pack in packs])
            ranks = self._ranked.searchsorted
            packs = tuple(pack.replace(value=ranks(pack.value).astype(np.int32)) for pack in packs)
            self._alpha = pad_rows(alpha, median_rounds(used), "constant")
            outputs = len(self._alpha)
        self._packs = jax.device_put(packs)
        self._columns = 2 * max(min(width, room // 2, _PACK_TREES * (tree_nodes // 2)), 1)
        most = min(_MAX_BLOCK_ROWS, _BLOCK_COLUMN_CELLS // self._columns, _BLOCK_TOTAL_CELLS // outputs)
        self._block_rows = 1 << (max(most, _MIN_BLOCK_ROWS).bit_length() - 1)

    def predict(self, link: Callable[[Any], Any], X: np.ndarray) -> np.ndarray:
        """`link` of the scores of a `[rows, features]` matrix that has rows, a padded block at a time."""
        rows = max(next_power_of_two(len(X)), _MIN_BLOCK_ROWS)
        if _MIN_BLOCK_ROWS < rows <= _MAX_SHORT_BLOCKS * _SHORT_BLOCK_ROWS:
            rows = _SHORT_BLOCK_ROWS
        rows = min(rows, self._block_rows)

        def one_block(start: int) -> np.ndarray:
            block = X[start : start + rows]
            return np.asarray(link(self._scores(block, rows)))[: len(block)]

        if len(X) <= rows:
            return one_block(0)
        threads = _MAX_THREADS if rows == self._block_rows else 1  # short blocks do not repay starting them
        return np.concatenate(in_threads(one_block, range(0, len(X), rows), threads))

    def _scores(self, block: np.ndarray, rows: int) -> np.ndarray:
        """`[rows, ...]`, of which the first are the scores of `block`."""
        real = jax.dtypes.canonicalize_dtype(float)
        if self._ranked is None:
            update, totals = _add_votes, np.zeros((rows, *self._score_shape), real)
        else:
            update, totals = _record_ranks, np.zeros((len(self._alpha), rows), np.int32)
        for pack, features in zip(self._packs, self._features, strict=True):
            columns = _columns(block, features, aligned_empty((self._columns, rows), real))
            totals = np.asarray(update(pack, totals, columns))  # waits, so that columns do not pile up
        if self._ranked is None:
            return totals
        rank = _median_rank(totals, self._alpha, self._used, (len(self._ranked) - 1).bit_length())
        return self._ranked.take(np.asarray(rank), mode="clip").astype(real)


def _runs(sizes: np.ndarray, room: int) -> Iterator[slice]:
    """Runs of trees that fit in a pack, from the number of nodes in each tree."""
    start = 0
    while start < len(sizes):
        count = int((sizes[start : start + _PACK_TREES].cumsum() <= room).sum())
        yield slice(start, start + count)
        start += count


def _pack(ensemble: Ensemble, rounds: slice, room: int) -> tuple[_Pack, np.ndarray]:
    """Some rounds as a pack of `1 + room` nodes on the host, and the features that those test."""
    nodes, tree, roots = _joined(take_rounds(ensemble.hypotheses, rounds), room)
    alpha, depth = ensemble.alpha[rounds][tree], cast(Tree, ensemble.learner).depth
    value = np.array(_leaf_scores(ensemble.voting(), nodes.value, nodes.leaf_weight, alpha))
    value[0] = 0
    is_leaf = nodes.child == 0
    features = np.unique(nodes.feature[~is_leaf] if nodes.child.any() else 0)
    place = np.where(is_leaf, 0, np.searchsorted(features, nodes.feature))
    pack = _Pack(
        left=np.where(is_leaf, np.arange(len(is_leaf)), nodes.child).astype(np.uint32),
        column=(place + len(features) * (is_leaf | nodes.missing_left)).astype(np.uint32),
        threshold=np.where(is_leaf, np.inf, nodes.threshold),
        value=value,
        nodes=nodes.replace(categorical=nodes.categorical & ~is_leaf) if nodes.categories.size else None,
        roots=pad_rows(roots.astype(np.uint32), _PACK_TREES, "constant"),
        depths=pad_rows(_depths(nodes.child, tree, roots), _PACK_TREES, "constant"),
        first=np.int32(rounds.start),
        count=np.int32(len(roots)),
        depth=depth if depth is not None and depth <= SHALLOW else None,
    )
    return pack, features


def _joined(trees: Any, room: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Stacked trees as `[1 + room]` nodes that start with a spare leaf, each node's tree, and the roots."""
    sizes = nodes_in_use(trees)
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
def _add_votes(pack: _Pack, scores: Array, columns: Array) -> Array:
    """`scores` plus the trees' votes, added in order, so that a row's sum is the same in any block."""
    votes = pack.value
    if votes.ndim == 1:
        return lax.fori_loop(0, pack.count, lambda t, total: total + pack.lookup(votes, t, columns), scores)

    def add_several(i: Array, total: Array) -> Array:
        leaves = functools.partial(pack.lookup, jnp.arange(len(votes), dtype=jnp.uint32), columns=columns)
        for leaf in lax.map(leaves, i * _TREES_A_PASS + jnp.arange(_TREES_A_PASS)):
            total += votes[leaf]
        return total

    return lax.fori_loop(0, ceil_div(pack.count, _TREES_A_PASS), add_several, scores)


@jit
def _record_ranks(pack: _Pack, ranks: Array, columns: Array) -> Array:
    """`[rounds, rows]` ranks, with those of the trees' predictions filled in."""

    def record(tree: Array, ranks: Array) -> Array:
        found = pack.lookup(pack.value, tree, columns)
        return lax.dynamic_update_index_in_dim(ranks, found, pack.first + tree, 0)

    return lax.fori_loop(0, pack.count, record, ranks)


_median_rank = jit(median_rank)
_leaf_scores = jit(Ensemble.leaf_scores)
