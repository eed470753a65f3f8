"""Sums over the rows of each node, which lie together."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost._backend import ceil_div
from jaxboost._backend.loops import Buffer, at, index, kernel, loop, tight_loop
from jaxboost._core import PyTree
from jaxboost._search.by_node.histograms import RowTable
from jaxboost._search.index import run_by_run

_RUN = 256  # a longer run of float additions would drift


def add_up_rows(
    order: Array, start: Array, stop: Array, term: Callable[[Array], Array], zero: Array
) -> Array:
    """In a kernel, the sum of a float `term(row)` over the rows from `start` to `stop` in `order`."""

    def add_run(run: Array, total: Array) -> Array:
        first = start + run * _RUN
        return total + tight_loop(
            first, jnp.minimum(first + _RUN, stop), lambda i, part: part + term(at(order, i)), zero
        )

    return loop(0, ceil_div(stop - start, _RUN), add_run, zero)


class Grouping(PyTree):
    """Where the rows of a finished tree lie."""

    leaf: Array  # [rows]
    order: Array  # [rows], with each node's together
    extent: Array  # [nodes, 2]: where a node's rows start and stop in `order`
    child: Array  # [nodes]
    count: Array  # of the nodes that are used

    def add_up(self, values: Array, labels: Array | None = None, classes: int = 1) -> Array:
        """A `LeafAdder`, which gives each inner node the sums of its children."""
        return _add_up(classes, values, self.leaf if labels is None else labels, self)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _add_up(classes: int, values: Array, labels: Array, grouping: Grouping) -> Array:
    return run_by_run(_from_the_leaves)(RowTable(labels, jax.lax.stop_gradient(values), classes), grouping)


@_add_up.defjvp
def _add_up_jvp(classes: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, labels, grouping = primals
    changes = RowTable(labels, tangents[0], classes).spread(labels, tangents[0])
    return _add_up(classes, *primals), jax.ops.segment_sum(changes, grouping.leaf, len(grouping.child))


@kernel
def _from_the_leaves(table: RowTable, grouping: Grouping) -> Array:
    sums = Buffer.zeros((len(grouping.child), table.channels), float)

    def add(node: Array) -> None:
        child, start = index(at(grouping.child, node)), at(grouping.extent, node, 0)
        stop = jnp.where(child > 0, start, at(grouping.extent, node, 1))
        own = add_up_rows(grouping.order, start, stop, table.row, jnp.zeros(table.channels, float))
        sums[node] = jnp.where(child > 0, sums[child] + sums[child + 1], own)

    loop(0, grouping.count, lambda i: add(grouping.count - 1 - i))
    return sums.array
