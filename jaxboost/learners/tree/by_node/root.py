"""The root whose sums a fit carries from round to round."""

from typing import Self

import jax
from jax import Array, lax

from jaxboost._core import PyTree, Task, static
from jaxboost._search.by_node.carried import RootSums, ScaledWeights
from jaxboost._search.by_node.histograms import RowTable
from jaxboost._search.features import Features
from jaxboost._search.scorer import SplitScorer
from jaxboost.learners.tree.statistics import Limits, quantize, row_statistics

_LEAST_SHARED_FRACTION = 0.3
_DEEP = 6


def shares_sums(data: Features, limits: Limits) -> bool:
    """Whether subtracting histograms of all the features is quicker than building those that a node draws."""
    return limits.features > _LEAST_SHARED_FRACTION * data.source.shape[1]


def is_worth_compiling(data: Features, depth: int) -> bool:
    """Whether growth by node is likely to save the seconds that its kernels take to compile."""
    if depth == 1:
        return data.is_large
    return data.is_large or data.source.shape[0] >= data.tuning.min_grouped_rows or depth > _DEEP


def carries_root(data: Features, task: Task, limits: Limits) -> bool:
    """Whether most rows could keep their statistics, and would take longer to add than their sums to scan."""
    if task.num_classes is None or limits.min_weight > 0 or not shares_sums(data, limits):
        return False
    rows, channels = len(task.y), task.num_classes * (task.y.size // len(task.y))
    if not data.is_large or not data.searches_by_node(channels):
        return False
    return rows >= channels * max(bins.size for bins in data.coded)


def row_table(task: Task, scaled: Array, limits: Limits) -> tuple[RowTable, SplitScorer]:
    """The statistics of `task`, with weights that are `scaled` for quantizing."""
    y, scaled = (x.reshape(len(x), -1) for x in (task.y, scaled))
    statistics, scorer = row_statistics(y, quantize(scaled, scaled > 0), task, limits)
    return RowTable.of(statistics), scorer


class CarriedRoot(PyTree):
    """The last round's weights, and their histograms."""

    weights: ScaledWeights
    sums: RootSums
    limits: Limits = static()

    @classmethod
    def blank(cls, data: Features, task: Task, limits: Limits) -> Self:
        weights = ScaledWeights.blank(task)
        return cls(weights, RootSums.blank(row_table(task, weights.values, limits)[0], data.coded), limits)

    def following(self, data: Features, task: Task, is_running: Array) -> Self:
        """The root of the tree for `task`. In a fit that has stopped, it stays as it is."""
        task = jax.tree.map(lax.stop_gradient, task)
        weights = self.weights.following(task, is_running)
        table = row_table(task, weights.values, self.limits)[0]
        return self.replace(weights=weights, sums=self.sums.following(table, data.coded))
