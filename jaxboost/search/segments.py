"""The hot loop of the exact search: adding up each segment of sorted rows, in every lane."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost.search.criteria import add_up
from jaxboost.search.order import SEGMENT, Order
from jaxboost.search.sums import sum_together, take


class SegmentAdder(NamedTuple):
    sums: Callable[[Array, int], Any]  # the sums of `size` segments from `first` on, in some stacked form
    decode: Callable[[Any], Array]  # one segment of that form as `[entries, lanes]`


def segment_adder(order: Order, table: Array, exclusive: bool) -> SegmentAdder:
    """The fastest way to add up `table` along the index.

    Args:
        table: `[rows + 1, ...]`, the entries that each row adds.
        exclusive: whether no row has more than one entry above zero.
    """
    table = table.reshape(len(table), -1)
    if exclusive and table.shape[1] == 2:
        return SegmentAdder(functools.partial(_signed_sums, order, table[:, 0] - table[:, 1]), _from_signed)
    entries, width = table.shape[1], order.plan.gather_width(*table.shape)
    groups = jnp.pad(table, ((0, 0), (0, -entries % width))).reshape(len(table), -1, width).swapaxes(0, 1)
    return SegmentAdder(functools.partial(_grouped_sums, order, groups, entries), lambda sums: sums)


def class_masses(edge: Array, weight: Array) -> tuple[Array, Array]:
    """Two masses from their difference and their sum, without the overflow of `weight + edge`."""
    second = (weight >> 1) - (edge >> 1)
    return weight - second, second


def _from_signed(sums: tuple[Array, Array]) -> Array:
    first, second = class_masses(*sums)
    return jnp.where(np.array([[True], [False]]), first[None], second[None])


def _signed_sums(order: Order, signed: Array, first: Array, size: int) -> tuple[Array, Array]:
    """For two classes, one word holds a row's class as its sign and its weight as its size."""

    def read(rows: Array) -> tuple[Array, Array]:
        values = take(signed, rows)
        return values, jnp.abs(values)

    return _add_slots(order, read, first, size, 0)


def _grouped_sums(order: Order, groups: Array, entries: int, first: Array, size: int) -> Array:
    count, length, width = groups.shape

    def read(rows: Array) -> Array:
        starts = np.arange(count, dtype=np.int32).reshape(-1, *[1] * rows.ndim) * length
        return take(groups.reshape(-1, width), rows[None] if count == 1 else rows[None] + starts)

    gather = functools.partial(_add_slots, order, read, first, size, 1)
    if order.plan.serial:
        # Fused with the transpose, the gather runs eight times slower. A branch that is always
        # taken keeps them apart, where JAX 0.10 would drop an `optimization_barrier`.
        blank = functools.partial(jnp.zeros, (count, size, order.lanes, width), groups.dtype)
        sums = lax.cond(order.feature[0] >= 0, gather, blank)
    else:
        sums = lax.optimization_barrier(gather())
    return sums.transpose(1, 0, 3, 2).reshape(size, -1, order.lanes)[:, :entries]


def _add_slots(order: Order, read: Callable[[Array], Any], first: Array, size: int, new_axes: int) -> Any:
    """Sum `read(rows)` over each segment, in one pass however many arrays it gives.

    On a CPU that takes a single reduction. On a GPU, it takes additions that are written out.
    """
    rows = lax.dynamic_slice_in_dim(order.rows, first, size)
    if not order.slots_last:
        return jax.tree.map(lambda *terms: add_up(list(terms)), *(read(rows[:, i]) for i in range(SEGMENT)))
    return sum_together(read(rows), 2 + new_axes)
