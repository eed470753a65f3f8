"""Integral images, which give the sum of any rectangle from four of their entries.

Tables are int32 and may wrap around. Only differences of nearby entries are used, and those stay exact.
"""

from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost._backend.sums import exclusive_sum

# Up to this size a window's sum of squares fits in 32 bits.
MAX_WINDOW_SIDE = 256
# OpenCV's detector rejects a window unless its standard deviation exceeds this many grey levels.
MIN_DEVIATION = 10

AnyArray = TypeVar("AnyArray", np.ndarray, Array)


def check_window(window: tuple[int, int]) -> None:
    """Raise `ValueError` unless this is a usable `(height, width)`."""
    if np.shape(window) != (2,) or not all(
        isinstance(side, int | np.integer) and 3 <= side <= MAX_WINDOW_SIDE for side in window
    ):
        raise ValueError(f"A window is (height, width), each from 3 to {MAX_WINDOW_SIDE}, not {window}.")


def _sum_to_left(pixels: Array) -> Array:
    return exclusive_sum(pixels.swapaxes(0, 1).astype(jnp.int32)).swapaxes(0, 1)


def upright_integral(pixels: Array) -> Array:
    """`table[y, x] = sum(pixels[:y, :x])`, in the shape of `pixels`: `[height, width, ...]`."""
    return exclusive_sum(_sum_to_left(pixels))


def tilted_integral(pixels: Array) -> Array:
    """The table for rectangles turned by 45 degrees (Lienhart and Maydt, 2002), shaped like `pixels`.

    `table[y, x]` sums the triangle that widens upwards from pixel `(y - 1, x - 1)`, apart from terms
    that cancel in every rectangle. Each row of the triangle is a difference of two sums along that
    row, and their end points run along the two diagonals.
    """
    width, rest = pixels.shape[1], pixels.shape[2:]
    flat = _sum_to_left(pixels).reshape(-1, *rest)

    def along_diagonal(period: int) -> Array:
        # Folding the flat table one entry short or long turns its diagonals into columns.
        padded = jnp.pad(flat, [(0, -len(flat) % period)] + [(0, 0)] * len(rest))
        return exclusive_sum(padded.reshape(-1, period, *rest)).reshape(-1, *rest)[: len(flat)]

    # The rising edge ends one column further left than the diagonal through (y, x).
    rising = jnp.roll(along_diagonal(width - 1), 1, axis=0)
    return (rising - along_diagonal(width + 1)).reshape(pixels.shape)


def corner_terms(rects: AnyArray, tilted: AnyArray | bool = False) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Write features as `sum(weight * table[y, x])`.

    `rects` is `[..., 3, 5]` (x, y, width, height, weight) and `tilted` is `[...]`.
    Returns `y`, `x` and `weight`, each `[..., 12]`.
    """
    xp = rects.__array_namespace__()
    x, y, width, height, weight = (rects[..., field] for field in range(5))
    turn = xp.broadcast_to(xp.asarray(tilted, dtype=rects.dtype)[..., None], x.shape)
    across, down = (turn * width, width), (height, -turn * height)
    ys = [y, y + across[0], y + down[0], y + across[0] + down[0]]
    xs = [x, x + across[1], x + down[1], x + across[1] + down[1]]
    weights = [weight, -weight, -weight, weight]
    return xp.concat(ys, axis=-1), xp.concat(xs, axis=-1), xp.concat(weights, axis=-1)


def window_scales(
    pixels: Array, table: Array, window: tuple[int, int], min_deviation: float, step: int = 1
) -> Array:
    """The factor that normalises feature values, for the window at every `step`-th position.

    It is `1 / (area * standard deviation)` over the window less a one-pixel border, as in OpenCV,
    and 0 where the deviation is at most `min_deviation`. `table` is the upright integral of `pixels`.
    """
    height, width = window
    rows, columns = table.shape[0] - height, table.shape[1] - width
    area = (height - 2) * (width - 2)

    def inner_sum(table: Array) -> Array:
        def at(y: int, x: int) -> Array:
            return table[y : y + rows : step, x : x + columns : step]

        return at(1, 1) - at(1, width - 1) - at(height - 1, 1) + at(height - 1, width - 1)

    total = inner_sum(table)
    squares = inner_sum(upright_integral(jnp.square(pixels.astype(jnp.uint16))))
    # area * squares - total**2 overflows int32 and cancels in float32. Taking a whole number
    # near the mean off every pixel leaves it unchanged and makes both terms small.
    mean = jnp.round(total.astype(jnp.float32) / area).astype(jnp.int32)
    residue = total - mean * area
    centred = squares - mean * (total + residue)
    spread = area * centred.astype(jnp.float32) - jnp.square(residue.astype(jnp.float32))
    return jnp.where(spread > float(min_deviation * area) ** 2, 1 / jnp.sqrt(spread), 0)


def patch_pixels(patches: Array) -> Array:
    """`[patches, height, width]` as `[height + 1, width + 1, patches]`, ready for integration.

    With the patches last, one corner of all of them is one contiguous read.
    """
    return jnp.pad(patches, ((0, 0), (0, 1), (0, 1))).transpose(1, 2, 0)
