"""Shapley values of deeper trees, by the shap package's TreeSHAP.

shap compares numbers with thresholds, and cannot test a set of categories. So a tree with such a
test is given to it as a sum of its leaves, on columns that hold the outcomes of the tests.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxboost._backend import jit, next_power_of_two
from jaxboost._core import import_optional
from jaxboost._model.explanations.trees import HostTree, host_trees
from jaxboost._model.fitted import Fitted
from jaxboost.learners import Nodes
from jaxboost.sources import Source

_CELLS_AT_ONCE = 2**22
_LEAF = -1
_LEAST_COVER = 1e-100  # shap divides by covers


class _Game(NamedTuple):
    """One of our trees in shap's terms."""

    trees: list[dict[str, np.ndarray]]
    features: np.ndarray  # the feature that each of its columns stands for
    columns: Callable[[np.ndarray], np.ndarray]  # from each node's feature, [nodes, rows], to [columns, rows]


def contributions(model: Fitted, source: Source, features: np.ndarray) -> np.ndarray:
    """`[rows, features + 1, ...]` for one concrete model, whose splits are all among `features`."""
    shap = import_optional("shap", "shap")
    rows, score_shape = source.shape[0], model.labels.score_shape
    totals = np.zeros((len(features) + 1, rows, *(score_shape or (1,))))
    trees = list(host_trees(model))
    used = np.unique(np.concatenate([[0], *(tree.nodes.feature for tree in trees)])).astype(np.int32)
    values = np.asarray(_read_columns(source, used))
    for tree in trees:
        tree = tree._replace(scores=tree.scores.reshape(len(tree.scores), -1).astype(float))
        if not len(tree.splits):
            totals[-1] += tree.scores[0]
            continue
        game = _by_leaves(tree) if tree.nodes.categorical.any() else _whole(tree)
        explainer = shap.TreeExplainer({"trees": game.trees}, feature_perturbation="tree_path_dependent")
        totals[-1] += explainer.expected_value
        at_once = max(1, _CELLS_AT_ONCE // tree.scores.size)
        for first in range(0, rows, at_once):
            block = slice(first, first + at_once)
            columns = game.columns(values[np.searchsorted(used, tree.nodes.feature), block])
            found = explainer.shap_values(np.ascontiguousarray(columns.T, float), check_additivity=False)
            found = found.reshape(*columns.T.shape, -1).swapaxes(0, 1)
            np.add.at(totals[:, block], np.searchsorted(features, game.features), found)
    return totals.swapaxes(0, 1).reshape(rows, len(totals), *score_shape)


@jit
def _read_columns(source: Source, features: jax.Array) -> jax.Array:
    return source.columns(features)


def _whole(tree: HostTree) -> _Game:
    nodes = tree.nodes
    features, first = np.unique(nodes.feature[tree.splits], return_index=True)
    column = np.searchsorted(features, nodes.feature)
    converted = _for_shap(nodes.child, nodes.missing_left, column, tree.cutoffs, tree.scores, nodes.cover)
    return _Game([converted], features, lambda values: values[tree.splits[first]])


def _by_leaves(tree: HostTree) -> _Game:
    """Each leaf as a chain of one test for each feature on its path, and zero wherever one fails.

    Node `n` has column `n - 1`, which is 1 if a row fails any test, on the way to `n`, of the feature
    that the parent of `n` tests.
    """
    nodes, size = tree.nodes, len(tree.scores)
    cover = np.maximum(nodes.cover.astype(float), _LEAST_COVER)
    parent, earlier, share = np.zeros(size, int), np.zeros(size, int), np.ones(size)
    latest: dict[int, dict[int, int]] = {0: {}}  # for a node, the last node reached by each feature
    for node in tree.splits:
        path, feature, left = latest.pop(node), nodes.feature[node], nodes.child[node]
        for child in (left, left + 1):
            parent[child], earlier[child] = node, path.get(feature, 0)
            share[child] = share[earlier[child]] * cover[child] / (cover[left] + cover[left + 1])
            latest[child] = {**path, feature: child}

    def failures(values: np.ndarray) -> np.ndarray:
        left = _turns(nodes, values)
        failed = np.zeros_like(left)
        for child in range(1, size):
            is_left = child == nodes.child[parent[child]]
            failed[child] = failed[earlier[child]] | (left[parent[child]] != is_left)
        return failed[1:]

    paths = {leaf: np.array(list(path.values())) for leaf, path in latest.items()}
    chains = [_chain(path - 1, share[path], tree.scores[leaf]) for leaf, path in paths.items()]
    return _Game(chains, nodes.feature[parent[1:]], failures)


def _turns(nodes: Nodes, values: np.ndarray) -> np.ndarray:
    """`[nodes, rows]`: who goes left. Trees are padded to a few sizes, so that they share compiled code."""
    size, capacity = len(values), max(16, next_power_of_two(len(values) + 1))
    padded = jax.tree.map(lambda field: np.resize(field, (capacity, *field.shape[1:])), (nodes, values))
    return np.asarray(_goes_left(padded[0], np.arange(capacity)[:, None], padded[1]))[:size]


_goes_left = jit(Nodes.goes_left)


def _chain(columns: np.ndarray, shares: np.ndarray, score: np.ndarray) -> dict[str, np.ndarray]:
    """The tree that gives `score` if all `columns` are 0, as `shares` of the training rows have them."""
    size = 2 * len(columns) + 1
    passed = np.append(0, np.arange(1, size, 2))  # the root and the left children
    child, column, cover = np.zeros(size, int), np.zeros(size, int), np.ones(size)
    child[passed[:-1]], column[passed[:-1]] = passed[1:], columns
    cover[passed[1:]] = np.cumprod(shares)
    cover[passed[1:] + 1] = cover[passed[:-1]] * (1 - shares)
    scores = np.zeros((size, len(score)))
    scores[passed[-1]] = score
    return _for_shap(child, np.ones(size, bool), column, np.full(size, 0.5), scores, cover)


def _for_shap(
    child: Any, missing_left: Any, column: Any, threshold: Any, scores: Any, cover: Any
) -> dict[str, np.ndarray]:
    is_split = child > 0
    return {
        "children_left": np.where(is_split, child, _LEAF),
        "children_right": np.where(is_split, child + 1, _LEAF),
        "children_default": np.where(is_split, child + ~missing_left, _LEAF),
        "features": np.where(is_split, column, _LEAF),
        "thresholds": threshold.astype(float),
        "values": scores,
        "node_sample_weight": np.maximum(cover.astype(float), _LEAST_COVER),
    }
