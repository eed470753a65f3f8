"""Running a cascade's stages over many windows, doing less work as they are rejected.

The unit of work is a strip of 16 adjacent windows, for which one corner of one rectangle is a single
vector read. After each stage, the strips that still hold a live window are packed together.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import Tuning, ceil_div, default_device, jit, next_power_of_two, scan_sizes, tuning_for
from jaxboost._backend.sums import running_sum
from jaxboost._core import PyTree, static
from jaxboost.vision import integral
from jaxboost.vision.arrays import CascadeArrays, validated
from jaxboost.vision.pyramid import Canvas, window_starts

STRIP = 16
LANE_BITS = 1 << np.arange(STRIP, dtype=np.int32)[None, :]
# OpenCV lowers every stage threshold by this much as it loads a cascade.
_THRESHOLD_SLACK = np.float32(1e-5)
# Enough for every classic feature, so that all cascades of stumps share one compilation.
_MIN_TERMS, _MIN_TREES = 9, 4096


class HaarSplits(NamedTuple):
    """The splits of trees, `[groups, trees of a group, nodes, ...]`. A feature is a sum of corner terms."""

    y: Array
    x: Array
    weight: Array
    tilted: Array
    threshold: Array
    children: Array
    votes: Array


class PackedCascade(PyTree):
    """A cascade laid out for scanning, padded to one of a few shapes with trees that vote 0.

    Stage `s` is made of groups `first_group[s]` to `first_group[s + 1]`.
    """

    nodes: HaarSplits
    first_group: Any
    stage_thresholds: Any
    has_tilted: bool = static()
    blocks: tuple[int, ...] = static()
    tuning: Tuning = static()


class Windows(NamedTuple):
    """Windows whose entry `(y, x)` of the integral image is `table[window + y_offsets[y] + x_offsets[x]]`.

    A tilted integral, if any, is the second half of `table`. `scales` is `[strips, STRIP]`: each
    window's normalising factor, or 0 if it is not to be scanned.
    """

    table: Array
    y_offsets: Array
    x_offsets: Array
    scales: Array


def packed(cascade: CascadeArrays) -> PackedCascade:
    """The cascade, validated and laid out on the default device. The result is cached on the cascade."""
    kept, device = vars(cascade).setdefault("_packed", {}), default_device()
    if device not in kept:
        kept[device] = jax.device_put(_lay_out(validated(cascade), tuning_for(device)))
    return kept[device]


def _lay_out(cascade: CascadeArrays, tuning: Tuning) -> PackedCascade:
    """Group and pad a cascade's trees, on the host."""
    group, sizes = scan_sizes(tuning).trees, np.array(cascade.stage_sizes, int)
    first_group = np.cumsum([0, *ceil_div(sizes, group)], dtype=np.int32)
    groups = next_power_of_two(max(int(first_group[-1]), _MIN_TREES // group))
    slots = np.arange(sizes.sum()) + np.repeat(first_group[:-1] * group - (sizes.cumsum() - sizes), sizes)

    def grouped(values: np.ndarray) -> Any:
        padded = np.zeros((groups * group, *values.shape[1:]), values.dtype)
        padded[slots] = values
        return padded.reshape(groups, group, *values.shape[1:])

    terms = _merge_terms(*integral.corner_terms(cascade.rects, cascade.tilted))
    fields = *terms, cascade.tilted, cascade.thresholds, cascade.children, cascade.votes
    padding = 0, groups - len(sizes)
    return PackedCascade(
        nodes=HaarSplits(*map(grouped, fields)),
        first_group=np.pad(first_group, padding, "edge"),
        stage_thresholds=np.pad(cascade.stage_thresholds - _THRESHOLD_SLACK, padding),
        has_tilted=bool(cascade.tilted.any()),
        blocks=scan_sizes(tuning).blocks,
        tuning=tuning,
    )


def _merge_terms(y: np.ndarray, x: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """Add up the terms of corners that rectangles share, which leaves at most 9 of a classic feature's 12."""
    same = (y[..., None] == y[..., None, :]) & (x[..., None] == x[..., None, :])
    is_first = same.argmax(-1) == np.arange(y.shape[-1])
    weight = np.einsum("...ij,...j->...i", same, weight) * is_first
    count = np.count_nonzero(weight, axis=-1).max(initial=_MIN_TERMS)
    order = np.argsort(weight == 0, axis=-1, kind="stable")[..., :count]
    return [np.take_along_axis(part * (weight != 0), order, axis=-1) for part in (y, x, weight)]


@functools.partial(jit, static_argnames=("window", "step", "tilted"))
def canvas_windows(
    pixels: Array, canvas: Canvas, window: tuple[int, int], step: int, tilted: bool
) -> Windows:
    """The windows at every `step`-th row and column of a canvas, numbered row by row."""
    rows, columns = pixels.shape[0] // step, pixels.shape[1] // step
    tables = _integrals(pixels, tilted)
    scales = integral.window_scales(pixels, tables[0], window, integral.MIN_DEVIATION, step)
    scales = jnp.pad(scales, ((0, rows - scales.shape[0]), (0, columns - scales.shape[1])))
    scales = jnp.where(window_starts(canvas, window[1])[::step, ::step], scales, 0).ravel()
    # Sorting rows and columns by their remainder modulo the step makes adjacent windows adjacent in memory.
    table = tables.reshape(-1, rows, step, columns, step).transpose(0, 2, 4, 1, 3).ravel()
    whole, phase = np.divmod(np.arange(integral.MAX_WINDOW_SIDE + 1, dtype=np.int32), step)
    return Windows(
        table=table,
        y_offsets=jnp.asarray(whole * columns + phase * step * rows * columns),
        x_offsets=jnp.asarray(whole + phase * rows * columns),
        # Padded so that both steps share one compilation of the scan.
        scales=jnp.pad(scales, (0, pixels.size - scales.size)).reshape(-1, STRIP),
    )


@functools.partial(jit, static_argnames="tilted")
def patch_windows(patches: Array, tilted: bool) -> Windows:
    """One window for each of `[patches, height, width]`, whose number is a multiple of `STRIP`."""
    count, height, width = patches.shape
    pixels = integral.patch_pixels(patches)
    tables = _integrals(pixels, tilted)
    scales = integral.window_scales(pixels, tables[0], (height, width), integral.MIN_DEVIATION)
    y, x = jnp.arange(height + 1, dtype=jnp.int32), jnp.arange(width + 1, dtype=jnp.int32)
    return Windows(tables.ravel(), y * (width + 1) * count, x * count, scales.reshape(-1, STRIP))


def _integrals(pixels: Array, tilted: bool) -> Array:
    upright = integral.upright_integral(pixels)
    return jnp.stack([upright, integral.tilted_integral(pixels)]) if tilted else upright[None]


class _Queue(NamedTuple):
    """Every window's margin, and the strips that hold a live one.

    A stage reads `strips[read:length]`, and writes its survivors over `strips[:kept]`, already read.
    """

    margins: Array
    strips: Array
    length: Array
    read: Array | int = 0
    kept: Array | int = 0


@jit
def run_stages(cascade: PackedCascade, windows: Windows, first: int, stop: int) -> Array:
    """Run stages `first` to `stop`, and give each window's margin over the last one's threshold.

    The result is `[strips, STRIP]`, and is negative for windows that were rejected or not scanned.
    """
    total = len(windows.scales)

    def run_block(stage: Array, block: int, queue: _Queue) -> _Queue:
        in_queue = queue.read + jnp.arange(block) < queue.length
        members = jnp.where(in_queue, lax.dynamic_slice_in_dim(queue.strips, queue.read, block), total)
        # Places past the queue's end read strip 0, which is in the table, and their results are dropped.
        sums = _stage_sums(cascade, windows, jnp.where(in_queue, members, 0), stage)
        margins = sums - cascade.stage_thresholds[stage]
        margins = jnp.where(queue.margins.at[members].get(mode="fill", fill_value=-1) >= 0, margins, -1)
        survivors, count = _compact(members, (margins >= 0).any(axis=1), cascade.tuning)
        return queue._replace(
            margins=queue.margins.at[members].set(margins, mode="drop"),
            strips=lax.dynamic_update_slice_in_dim(queue.strips, survivors, queue.kept, axis=0),
            read=queue.read + block,
            kept=queue.kept + count,
        )

    def run_stage(stage: Array, queue: _Queue) -> _Queue:
        for block, smaller in itertools.pairwise((*cascade.blocks, 0)):
            # A remainder that a few smaller blocks can cover is left to them.
            has_more = functools.partial(_is_longer, 4 * smaller)
            queue = lax.while_loop(has_more, functools.partial(run_block, stage, block), queue)
        return _Queue(queue.margins, queue.strips, jnp.asarray(queue.kept))

    scanned = windows.scales > 0
    strips, length = _compact(jnp.arange(total, dtype=jnp.int32), scanned.any(axis=1), cascade.tuning)
    start = _Queue(scanned.astype(jnp.float32) - 1, jnp.pad(strips, (0, cascade.blocks[0])), length)
    return lax.fori_loop(first, stop, run_stage, start).margins


def _is_longer(length: int, queue: _Queue) -> Array:
    return queue.length - queue.read > length


def _compact(values: Array, keep: Array, tuning: Tuning) -> tuple[Array, Array]:
    """The kept values moved to the front, and how many they are."""
    ranks = running_sum(keep.astype(jnp.int32), tuning)
    # Writing the others to a spare place, as the histogram search does, slows a CPU's scan.
    places = jnp.where(keep, ranks - 1, len(values))
    return jnp.zeros_like(values).at[places].set(values, mode="drop"), ranks[-1]


def _stage_sums(cascade: PackedCascade, windows: Windows, strips: Array, stage: Array) -> Array:
    """The sum of a stage's votes for some strips, `[strips, STRIP]`."""
    scales = windows.scales.at[strips].get(mode="clip")

    def add_group(group: Array, sums: Array) -> Array:
        trees = HaarSplits(*(field[group] for field in cascade.nodes))
        nodes = [HaarSplits(*(field[:, index] for field in trees)) for index in range(trees.votes.shape[1])]
        # Lanes cannot branch, so every node is evaluated, children before their parents.
        outcomes: dict[int, Array] = {}
        for index, node in reversed(list(enumerate(nodes))):
            values = _rectangle_sums(windows, strips, node).astype(jnp.float32) * scales[:, None]
            left, right = node.votes.T[:, None, :, None]
            # Fused with its children, a node would not be vectorised.
            for child, outcome in lax.optimization_barrier(outcomes).items():
                left = jnp.where(node.children[None, :, :1] == child, outcome, left)
                right = jnp.where(node.children[None, :, 1:] == child, outcome, right)
            outcomes[index] = jnp.where(values < node.threshold[None, :, None], left, right)
        return sums + outcomes[0]

    # Adding across the group only once, at the end, keeps the loop's body a single elementwise pass.
    zeros = jnp.zeros((len(strips), cascade.nodes.votes.shape[1], STRIP), jnp.float32)
    first, stop = cascade.first_group[stage], cascade.first_group[stage + 1]
    return lax.fori_loop(first, stop, add_group, zeros).sum(axis=1)


def _rectangle_sums(windows: Windows, strips: Array, node: HaarSplits) -> Array:
    """The weighted rectangle sums of one node from each tree of a group, `[strips, trees, STRIP]`.

    The reads are not checked, so each strip must be strip 0 or hold a window to be scanned. Its other
    lanes then stay in the table too: patches fill whole strips, and a canvas has spare rows and columns.
    """
    offsets = windows.y_offsets[node.y] + windows.x_offsets[node.x]
    offsets += node.tilted[:, None] * (len(windows.table) // 2)
    # Without the barrier, these are looked up again for every strip.
    offsets, weights, firsts = lax.optimization_barrier((offsets, node.weight, STRIP * strips))
    whole_strips = lax.GatherDimensionNumbers((2,), collapsed_slice_dims=(), start_index_map=(0,))
    terms = []
    for offset, weight in zip(offsets.T, weights.T, strict=True):
        starts = (firsts[:, None, None] + offset[None, :, None]).astype(jnp.uint32)
        corners = lax.gather(windows.table, starts, whole_strips, (STRIP,), mode="promise_in_bounds")
        terms.append(corners * weight[None, :, None])
    return functools.reduce(jnp.add, terms)


def accepted(margins: Array) -> np.ndarray:
    """The numbers of the windows that `run_stages` accepted. One bit a window leaves the device."""
    bits = np.asarray(_accepted_bits(margins))
    strips = np.flatnonzero(bits != 0)
    is_accepted = np.unpackbits(bits[strips].astype("<u2").view(np.uint8), bitorder="little")
    strip, lane = np.divmod(np.flatnonzero(is_accepted.view(bool)), STRIP)
    return strips[strip] * STRIP + lane


@jit
def _accepted_bits(margins: Array) -> Array:
    return to_bits(margins >= 0).astype(jnp.uint16)


def to_bits(flags: Array) -> Array:
    """`[strips, STRIP]` booleans as one integer for each strip."""
    return jnp.where(flags, LANE_BITS, 0).sum(axis=1, dtype=jnp.int32)
