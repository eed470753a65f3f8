"""Sums over the rows of each node, which lie together."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost._backend import ceil_div
from jaxboost._backend.loops import Buffer, at, index, kernel, loop, tight_loop, unpack
from jaxboost._core import PyTree
from jaxboost._search.by_node.histograms import RowTable
from jaxboost._search.index import run_by_run

RUN = 256  # a longer run of float additions would drift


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
    sums, part = (
        Buffer.zeros((len(grouping.child), table.channels), float),
        Buffer.zeros((2, table.channels), float),
    )

    def add(node: Array) -> None:
        child, (start, stop) = index(at(grouping.child, node)), unpack(grouping.extent, node)

        def add_run(run: Array) -> None:
            first, part[:] = start + run * RUN, 0
            # Rows take turns between two sums, so that an addition need not wait for the one before.
            tight_loop(
                first,
                jnp.minimum(first + RUN, stop),
                lambda i: table.add_to(part, [(i & 1,)], at(grouping.order, i)),
            )
            sums.add(node, part[0] + part[1])

        sums[node] = jnp.where(child > 0, sums[child] + sums[child + 1], 0)
        loop(0, jnp.where(child > 0, 0, ceil_div(stop - start, RUN)), add_run)

    loop(0, grouping.count, lambda i: add(grouping.count - 1 - i))
    return sums.array
