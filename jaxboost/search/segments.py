"""The hot loop of the exact search: adding up each segment of sorted rows, in every lane."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost.search.criteria import add_up
from jaxboost.search.order import SEGMENT, Order
from jaxboost.search.sums import sum_together, take


def signed_sums(order: Order, signed: Array, first: Array, size: int) -> tuple[Array, Array]:
    """For two classes, where one word holds a row's class as its sign and its weight as its size.

    Gives the `[size, lanes]` sums of the words and of their sizes, in `size` segments from `first` on.
    """

    def read(rows: Array) -> tuple[Array, Array]:
        values = take(signed, rows)
        return values, jnp.abs(values)

    return _add_slots(order, read, first, size, 0)


def class_masses(edge: Array, weight: Array) -> tuple[Array, Array]:
    """Two masses from their difference and their sum, without the overflow of `weight + edge`."""
    second = (weight >> 1) - (edge >> 1)
    return weight - second, second


def grouped_adder(order: Order, table: Array) -> Callable[[Array, int], Array]:
    """For any `[rows + 1, channels, problems]` table, whose entries are gathered a few at a time.

    Gives a function from `first` and `size` to `[size, channels, problems, lanes]` sums.
    """
    length, entries = len(table), table[0].size
    width = order.plan.gather_width(length, entries)
    groups = jnp.pad(table.reshape(length, -1), ((0, 0), (0, -entries % width)))
    groups = groups.reshape(length, -1, width).swapaxes(0, 1)

    def read(rows: Array) -> Array:
        starts = np.arange(len(groups), dtype=np.int32).reshape(-1, *[1] * rows.ndim) * length
        return take(groups.reshape(-1, width), rows[None] if len(groups) == 1 else rows[None] + starts)

    def add(first: Array, size: int) -> Array:
        gather = functools.partial(_add_slots, order, read, first, size, 1)
        if order.plan.serial:
            # Fused with the transpose, the gather runs eight times slower. A branch that is always
            # taken keeps them apart, where JAX 0.10 would drop an `optimization_barrier`.
            blank = functools.partial(jnp.zeros, (len(groups), size, order.lanes, width), table.dtype)
            sums = lax.cond(order.feature[0] >= 0, gather, blank)
        else:
            sums = lax.optimization_barrier(gather())
        sums = sums.transpose(1, 0, 3, 2).reshape(size, -1, order.lanes)[:, :entries]
        return sums.reshape(size, *table.shape[1:], order.lanes)

    return add


def _add_slots(order: Order, read: Callable[[Array], Any], first: Array, size: int, new_axes: int) -> Any:
    """Sum `read(rows)` over each segment, in one pass however many arrays it gives.

    On a CPU that takes a single reduction. On a GPU, it takes additions that are written out.
    """
    rows = lax.dynamic_slice_in_dim(order.rows, first, size)
    if not order.slots_last:
        return jax.tree.map(lambda *terms: add_up(terms), *(read(rows[:, i]) for i in range(SEGMENT)))
    return sum_together(read(rows), 2 + new_axes)
