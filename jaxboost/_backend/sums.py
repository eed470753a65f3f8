"""Running sums and per-node sums, each in the form that its platform runs fastest."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend.arrays import UNCHECKED
from jaxboost._backend.sizes import ceil_div
from jaxboost._backend.tuning import CPU, Tuning
from jaxboost._core.reductions import sum_together

_MAX_MASKED_GROUPS = 16
_BLOCK = 256


def running_sum(steps: Array, tuning: Tuning) -> Array:
    """The cumulative sum along the first axis."""
    # Even without `fuses_loops`, XLA compiles a loop over a few numbers into one function.
    if tuning.is_cpu and (tuning.fuses_loops or not 16 < steps[0].size < 256):
        return lax.scan(lambda total, step: (total + step,) * 2, jnp.zeros_like(steps[0]), steps)[1]
    return jnp.cumsum(steps, axis=0, dtype=steps.dtype)


class Swept(NamedTuple):
    """The state of a sweep in each of many independent lanes."""

    left: Any  # the sum of the steps so far: `[channels, *lanes]`, or a tuple of `[*lanes]`
    best: Array  # [*lanes]: the highest score so far


def empty_sweep(shape: tuple[int, ...], dtype: Any, apart: bool = False) -> Swept:
    """Channels held `apart` have the shape of the score, so a GPU updates them all in one kernel."""
    left = (jnp.zeros(shape[1:], dtype),) * shape[0] if apart else jnp.zeros(shape, dtype)
    return Swept(left, jnp.full(shape[1:], -jnp.inf, float))


def sweep(
    items: Any,
    fetch: Callable[[Any], Any],
    score: Callable[[Any, Any, Any], Array],
    start: Swept,
    tuning: Tuning,
) -> Swept:
    """Add one step for each item, scoring the running sum after each.

    Args:
        items: a pytree of arrays, to be taken along their first axis.
        fetch: gives an item's step, in the form of `start.left`.
        score: takes the item, and the sums before and after its step; gives `[*lanes]`.
    """
    if not tuning.scans(start.best.size, len(jax.tree.leaves(items)[0])):
        steps = jax.vmap(fetch)(items)
        after = jax.tree.map(lambda left, step: left[None] + running_sum(step, tuning), start.left, steps)
        scores = jax.vmap(score)(items, jax.tree.map(lax.sub, after, steps), after)
        return Swept(jax.tree.map(lambda sums: sums[-1], after), jnp.maximum(start.best, scores.max(0)))

    def advance(swept: Swept, item: Any) -> tuple[Swept, None]:
        step = fetch(item)
        after = jax.tree.map(lax.add, swept.left, step)
        # Given the old sums, XLA would have to keep them beside the new ones.
        found = score(item, jax.tree.map(lax.sub, after, step), after)
        if tuning.is_cpu:  # cheaper than `maximum`, but where the loop is unrolled XLA would store every step
            return Swept(after, jnp.where(found > swept.best, found, swept.best)), None
        return Swept(after, jnp.maximum(found, swept.best)), None

    return lax.scan(advance, start, items, unroll=tuning.unroll)[0]


def _members(group: Array, groups: int) -> Array:
    return group[None] == jnp.arange(groups, dtype=group.dtype)[:, None]


def group_max(values: Array, group: Array, groups: int) -> Array:
    """The largest of `[rows]` floats in each group, or -inf. Rows in group `groups` are ignored."""
    if groups <= _MAX_MASKED_GROUPS:
        return jnp.where(_members(group, groups), values[None], -jnp.inf).max(1)
    return jax.ops.segment_max(values, group, groups)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def group_sum(values: Array, group: Array, groups: int, tuning: Tuning) -> Array:
    """Add `[rows, k]` floats into `[groups, k]`, repeatably. Rows in group `groups` are ignored."""
    rows, columns = values.shape
    if groups > _BLOCK:
        return _fixed_point_sum(values, group, groups)
    if not tuning.is_cpu or groups * columns <= _MAX_MASKED_GROUPS:
        return jnp.where(_members(group, groups)[:, None], values.T[None], 0).sum(2)
    # A CPU scatters in order, and short runs of additions do not drift.
    block = jnp.arange(rows, dtype=group.dtype) // _BLOCK
    sums = jnp.zeros((ceil_div(rows, _BLOCK) * (groups + 1), columns), values.dtype)
    sums = sums.at[block * (groups + 1) + group].add(values, **UNCHECKED)
    return sums.reshape(-1, groups + 1, columns).sum(0)[:groups]


@group_sum.defjvp
def _group_sum_jvp(groups: int, tuning: Tuning, primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, group = primals
    return group_sum(values, group, groups, tuning), jax.ops.segment_sum(tangents[0], group, groups)


def _fixed_point_sum(values: Array, group: Array, groups: int) -> Array:
    """A float scatter adds in a different order on each GPU run, and drifts over many rows on a CPU."""
    largest = jnp.maximum(jax.ops.segment_max(jnp.abs(values), group, groups), jnp.finfo(values.dtype).tiny)

    def add(digits: list[Array]) -> list[Array]:
        return list(jnp.moveaxis(jax.ops.segment_sum(jnp.stack(digits, axis=-1), group, groups), -1, 0))

    return largest * _by_digits(values / largest.at[group].get(mode="clip"), add)


@jax.custom_jvp
def steady_sum(terms: Array) -> Array:
    """The sum of terms whose largest is about 1, with the same bits however XLA orders the additions."""
    return _by_digits(terms.ravel(), functools.partial(sum_together, axis=0))


steady_sum.defjvps(lambda tangent, _, __: tangent.sum())


def _by_digits(values: Array, add: Callable[[list[Array]], list[Array]]) -> Array:
    """Cut values of size at most 2 into whole-number digits, short enough that `add` sums them exactly."""
    precision, length = jnp.finfo(values.dtype).nmant, len(values).bit_length()
    bits = max(min(jnp.iinfo(jnp.result_type(int)).bits - 2 - length, precision - 2), 1)
    digits = []
    for _ in range(math.ceil((precision + 1 + length // 2) / bits)):
        values = values * 2.0**bits
        digits.append(_nearest_integer(values))
        values -= digits[-1].astype(values.dtype)
    sums = add([digit.astype(int) for digit in digits])
    places = [total.astype(values.dtype) * 2.0 ** (-bits * i) for i, total in enumerate(sums, 1)]
    return functools.reduce(lax.add, reversed(places))


def _nearest_integer(values: Array) -> Array:
    """Round floats of size up to `2**(nmant - 1)`. A CPU's own conversion checks the range, and is slower."""
    shift = np.array(1.5 * 2.0 ** jnp.finfo(values.dtype).nmant, values.dtype)  # its last bit is worth 1
    whole = np.dtype(f"i{shift.itemsize}")
    return lax.bitcast_convert_type(values + shift, whole) - shift.view(whole)


def exclusive_sum(values: Array) -> Array:
    """The sum of all earlier entries along the first axis, in the form for the platform that compiles it."""

    def shifted(values: Array) -> Array:
        # On a CPU the shift joins the operation before it, where a subtraction would be another pass.
        return running_sum(jnp.pad(values[:-1], [(1, 0)] + [(0, 0)] * (values.ndim - 1)), CPU)

    return lax.platform_dependent(values, cpu=shifted, default=lambda values: lax.cumsum(values) - values)
