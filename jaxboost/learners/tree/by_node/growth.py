"""The loop over levels: plan the histograms, search them, and split the nodes."""

import functools
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.arrays import take
from jaxboost._backend.loops import index, pack
from jaxboost._core import Task
from jaxboost._search.by_node.coarse import CoarseBins
from jaxboost._search.by_node.histograms import blank_list
from jaxboost._search.by_node.level import NONE, Best, Choice, Job, NodeLevel, NodeSums
from jaxboost._search.by_node.search import search
from jaxboost._search.exact.columns import SortedColumns
from jaxboost._search.features import Features
from jaxboost._search.index import FeatureDraw, read_cells, run_by_run
from jaxboost.learners.tree.by_node.conditions import shares_sums
from jaxboost.learners.tree.by_node.grouping import Grouping
from jaxboost.learners.tree.by_node.planning import plan
from jaxboost.learners.tree.by_node.root import CarriedRoot, row_table
from jaxboost.learners.tree.by_node.splitting import split
from jaxboost.learners.tree.by_node.state import Growth
from jaxboost.learners.tree.leaves import LeafAdder, by_membership, fill_leaves
from jaxboost.learners.tree.nodes import Nodes
from jaxboost.learners.tree.statistics import Limits
from jaxboost.sources import Borrowed, Matrix


def grow_by_node(data: Features, task: Task, limits: Limits, key: Array) -> tuple[Nodes, Array]:
    """A tree, and the leaf of each row. Nodes are numbered in the order that they are made."""
    fixed = lax.stop_gradient((data.with_coarse_bins(), task))
    nodes, grouping = run_by_run(functools.partial(_grow, limits))(*fixed, jax.random.key_data(key))
    add: LeafAdder = grouping.add_up
    if limits.depth == 1:  # its rows were not moved
        at_root = jnp.zeros(len(nodes.child), float).at[0].set(nodes.child[0].astype(float))
        nodes, add = (
            nodes.replace(weight=at_root, cover=at_root),
            by_membership(nodes, grouping.leaf, data.tuning),
        )
    return fill_leaves(nodes, grouping.leaf, task.unsampled(), add), grouping.leaf


def _grow(limits: Limits, data: Features, task: Task, seeds: Array) -> tuple[Nodes, Grouping]:
    root, coded = task.state if isinstance(task.state, CarriedRoot) else None, data.coded
    scaled = task.replace(weights=task.weights if root is None else root.weights.values, state=None)
    used, numbers = [bins.used for bins in coded], jnp.arange(limits.capacity(len(task.y)))

    def grow_level(growth: Growth) -> Growth:
        is_last = growth.depth + 1 == limits.depth
        if limits.depth > 1:  # XLA compiles a loop that sorts nothing as one function, which takes longer
            is_last = lax.sort(growth.depth + jnp.arange(2, dtype=jnp.uint32))[1] == limits.depth
        if root is None or limits.depth > 1:
            growth = plan(growth, scaled, is_last)
        draw = FeatureDraw.of(data.source.shape[1], limits.features, seeds, growth.depth, numbers)
        best, pools, values = growth.best, list(growth.pools), None
        for i, bins in enumerate(coded):
            columns = cast(SortedColumns, data.numeric) if isinstance(bins, CoarseBins) else None
            pools[i], best = search(growth.level.replace(draw=draw), bins, used[i], columns, pools[i], best)
        if isinstance(coded[0], CoarseBins) and (
            limits.depth == 1 or not isinstance(data.source, Matrix | Borrowed)
        ):
            features = best.choice[:, 0].astype(jnp.int32)
            values = read_cells(
                features[:1] if limits.depth == 1 else take(take(features, growth.owner), growth.level.label),
                data.source,
            )
        growth = split(growth.replace(best=best, pools=tuple(pools)), data, values)
        return growth.replace(level=growth.level.replace(count=index(0)))

    growth = _start(data, scaled, limits, root, seeds)
    unfinished = lambda growth: (growth.first < growth.end) & (growth.depth < limits.depth)  # noqa: E731
    growth = grow_level(growth) if limits.depth == 1 else lax.while_loop(unfinished, grow_level, growth)
    nodes, leaf = (
        growth.nodes,
        growth.level.label if growth.is_stump else take(growth.owner, growth.level.label),
    )
    categories = jnp.where(nodes.categorical[:, None], growth.best.categories, 0)
    grouping = Grouping(leaf.astype(jnp.int32), growth.order, growth.extent, nodes.child, growth.end)
    return nodes.replace(categories=categories), grouping


def _start(data: Features, task: Task, limits: Limits, root: CarriedRoot | None, seeds: Array) -> Growth:
    """A tree of one leaf. If its histograms are carried, it has its job already."""
    rows, coded = len(task.y), data.coded
    table, scorer = row_table(task, task.weights, limits)
    size, channels, dtype = limits.capacity(rows), table.channels, table.amounts.dtype
    reals, totals = jnp.zeros(size, float), jnp.zeros((size, channels), dtype)
    weighted = 2 * scorer.outputs if task.num_classes is None else 1
    extremes = jnp.broadcast_to((jnp.arange(weighted) < scorer.outputs).astype(float), (size, 2, weighted))
    numbers = jnp.arange(size, dtype=jnp.uint32)
    jobs = jnp.zeros((min(size // 2 + 1, rows), len(Job._fields)), jnp.uint32)
    listed = None if root is not None and limits.depth == 1 else blank_list(table, rows)
    sums, node = NodeSums(totals, reals, reals, extremes), jnp.zeros(rows, jnp.uint32)
    level = NodeLevel(jobs, index(0), listed, sums, node, numbers, table, None, None, seeds[0], scorer)

    # The kept histograms take at most two bytes for each cell.
    sums_a_column = channels * max(bins.size for bins in coded)
    slots = min(2 ** min(limits.depth, 32) // 4, (rows + sums_a_column) // (2 * sums_a_column)) * shares_sums(
        data, limits
    )
    y = jnp.where(task.weights > 0, task.y, jnp.nan).astype(float)
    growth = Growth(
        nodes=Nodes.blank(size, data.words),
        level=level,
        best=Best(
            reals - jnp.inf,
            jnp.zeros((size, len(Choice._fields)), jnp.uint32),
            totals,
            jnp.zeros((size, data.words), jnp.uint32),
        ),
        pools=tuple(jnp.zeros((slots, len(bins.feature), bins.size, channels), dtype) for bins in coded),
        order=jnp.arange(rows, dtype=jnp.uint32),
        unsure=node,
        owner=numbers,
        extent=jnp.broadcast_to(pack((0, rows)), (size, 2)),
        slot=jnp.full(size, NONE),
        unit=reals,
        worth=jnp.ones((), float),
        span=jnp.nanmax(jnp.nanmax(y, 0) - jnp.nanmin(y, 0))
        if task.num_classes is None
        else jnp.ones((), float),
        parents=index(0),
        first=index(0),
        end=index(1),
        slots_used=index(0),
        depth=index(0),
        is_stump=limits.depth == 1,
    )
    return growth if root is None else _with_root(growth, root)


def _with_root(growth: Growth, root: CarriedRoot) -> Growth:
    level, scale, histograms = growth.level, root.weights.scale.ravel(), root.sums.histograms
    shrink = jnp.pad(scale.min() / scale, (0, len(level.scorer.least)), constant_values=1)
    unsigned = jnp.iinfo(jnp.result_type(jnp.uint))
    shrink = jnp.where(
        shrink < 1, (shrink * 2.0**unsigned.bits).astype(unsigned.dtype), ~jnp.zeros((), unsigned.dtype)
    )
    level, total = (
        level.replace(table=root.sums.table, shrink=shrink),
        histograms[0][0].sum(0, dtype=histograms[0].dtype),
    )
    tolerance, most_gain = (
        score(level.in_one_scale(total)) for score in (level.scorer.tolerance, level.scorer.most_gain)
    )
    everywhere = lambda like, value: jnp.broadcast_to(value, like.shape)  # noqa: E731
    sums = level.sums.replace(
        total=everywhere(level.sums.total, total),
        tolerance=jnp.where(jnp.arange(len(growth.slot)) == 0, tolerance, 0),
        most_gain=everywhere(growth.slot, most_gain),
    )
    return growth.replace(
        level=level.replace(
            jobs=everywhere(level.jobs, pack(Job(0, 0, 0, source=0))), count=index(tolerance > 0), sums=sums
        ),
        pools=tuple(
            jnp.concatenate([whole[None], pool[1:]])
            for whole, pool in zip(histograms, growth.pools, strict=True)
        ),
        slot=jnp.where(jnp.arange(len(growth.slot)) == 0, 0, growth.slot),
        unit=everywhere(growth.unit, 1 / scale.min()),
        worth=1 / scale.min(),
        slots_used=index(1),
    )
